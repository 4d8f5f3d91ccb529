"""Where readings come from: a CSV file, or a made-up sample."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clearway import InvalidInputError
from clearway.files import read_rows


class Reading(NamedTuple):
    station: str
    hour: datetime
    temp: float | None
    precip: float | None


def from_file(path: str) -> list[Reading]:
    """Read the columns origin, time_hour, temp (°F) and precip (inches)."""
    found: dict[tuple[str, datetime], Reading] = {}
    for line, row in read_rows(path, ["origin", "time_hour", "temp", "precip"]):
        try:
            reading = Reading(
                station(row["origin"]),
                hour(row["time_hour"]),
                number(row["temp"]),
                number(row["precip"]),
            )
            if found.setdefault(reading[:2], reading) != reading:
                raise ValueError("an earlier line has other values for this station and hour")
        except ValueError as error:
            raise InvalidInputError(f"{path}: line {line}: {error}") from None
    if not found:
        raise InvalidInputError(f"{path} has no readings")
    return list(found.values())


def station(value: object) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,99}", str(value)):
        raise ValueError(f"{value!r} is not a station's name")
    return str(value).upper()


def hour(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).upper().replace(" UTC", "Z"))
    except ValueError:
        moment = datetime.min
    if moment.tzinfo is None:
        raise ValueError(f"{value!r} is not a time with its zone, such as 2013-01-01T06:00:00Z")
    return moment.astimezone(UTC)


def number(value: object) -> float | None:
    text = "" if value is None else str(value).replace("\N{MINUS SIGN}", "-")
    if text.lower() in ("", "na", "n/a", "#n/a", "nan", "null", "none", "-"):
        return None
    # No temperature and no hour's rain runs into the thousands, so a comma is a decimal one.
    if not re.fullmatch(r"[+-]?(\d{1,3}([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d?)?", text):
        raise ValueError(f"{value!r} is not a temperature or an amount of rain")
    return float(text.replace(",", "."))


def sample() -> Iterator[Reading]:
    """March 2013 at two stations, with the 23-hour day. The second one misses three hours."""
    start = datetime(2013, 3, 1, 5, tzinfo=UTC)  # Midnight in New York.
    for name, warmth, gaps in (("HARBOR", 41, ()), ("HILLTOP", 36, (99, 113, 500))):
        for n in range(31 * 24 - 1):
            if n not in gaps:
                temp = warmth + n / 100 - 7 * math.cos((n - 3) * math.tau / 24)
                rain = 0.04 if n % 131 < 9 else 0.0
                yield Reading(name, start + timedelta(hours=n), round(temp, 2), rain)
