"""Where minutes, hours, days and longer periods begin in a time zone.

An *instant* is a datetime in UTC. Python adds and compares datetimes of one local zone by their
wall clock, which confuses the two copies of a repeated hour, so local datetimes are only ever
made for reading the clock face.
"""

from __future__ import annotations

from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from enum import IntEnum
from functools import lru_cache
from itertools import count
from zoneinfo import ZoneInfo

from clearway.assets.mappers.keys import quoted
from clearway.errors import DefinitionError

_HOUR = timedelta(hours=1)


class Unit(IntEnum):
    """The lengths of a period, shortest first."""

    MINUTE = 0
    HOUR = 1
    DAY = 2
    WEEK = 3
    MONTH = 4
    QUARTER = 5
    YEAR = 6


_DAYS = {Unit.DAY: 1, Unit.WEEK: 7}
_MONTHS = {Unit.MONTH: 1, Unit.QUARTER: 3, Unit.YEAR: 12}


def find_zone(zone: str | tzinfo) -> tzinfo:
    """Return the zone with this IANA name, a `ZoneInfo`'s own, or a fixed offset."""
    if isinstance(zone, timezone):
        return timezone(zone.utcoffset(None))
    name = zone.key if isinstance(zone, ZoneInfo) else zone
    if not isinstance(name, str):
        raise DefinitionError(f"timezone must be an IANA name or a ZoneInfo, not {quoted(zone)}")
    if name.upper() in ("UTC", "ETC/UTC"):
        return UTC
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise DefinitionError(f"unknown time zone {quoted(name)}") from None


def to_instant(moment: datetime, zone: tzinfo) -> datetime:
    """Read a naive datetime as wall time in `zone`, and keep an aware one's instant.

    A repeated wall time is its first copy. A skipped one moves forward by the clock change.
    """
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
    return moment.astimezone(UTC)


def floor(instant: datetime, unit: Unit, zone: tzinfo) -> datetime:
    """Return the start of the hour, day or longer period that holds the instant."""
    local = instant.astimezone(zone)
    if unit is Unit.HOUR:
        whole = _whole_hour(instant)
        if (local.minute, local.second) == (instant.minute, instant.second):
            return whole
        later = _hour_around(whole + _HOUR, zone)
        return later if later <= instant else _hour_around(whole, zone)
    day = local.date()
    # Clocks that go back across midnight show yesterday again, but the new day has begun.
    if local.fold and instant >= _period_start(day + timedelta(days=1), Unit.DAY, zone):
        day += timedelta(days=1)
    return _period_start(day, unit, zone)


def shift(start: datetime, unit: Unit, steps: int, zone: tzinfo) -> datetime:
    """Return the instant that many periods after `start`, or before it."""
    if unit is Unit.MINUTE:
        return start + timedelta(minutes=steps)
    if unit is Unit.HOUR:
        if floor(start, unit, zone) != start:
            return start + steps * _HOUR
        whole = _whole_hour(start)
        return _hour_around(whole + (steps + (whole < start)) * _HOUR, zone)
    wall = start.astimezone(zone).replace(tzinfo=None)
    if floor(start, Unit.DAY, zone) == start:
        # A day without a midnight starts at 01:00, but its neighbours do not.
        wall = datetime.combine(wall.date(), time())
    if unit in _DAYS:
        return to_instant(wall + timedelta(days=steps * _DAYS[unit]), zone)
    year, month = divmod(wall.year * 12 + wall.month - 1 + steps * _MONTHS[unit], 12)
    day = min(wall.day, monthrange(year, month + 1)[1])
    return to_instant(wall.replace(year=year, month=month + 1, day=day), zone)


def walk(start: datetime, unit: Unit, zone: tzinfo, stride: int = 1) -> Iterator[datetime]:
    """Yield `start` and the periods after it without end; with a stride of -1, those before."""
    yield start
    previous = start
    for steps in count(stride, stride):
        current = shift(start, unit, steps, zone)
        if current != previous:  # A zone that crossed the date line skipped a whole day.
            yield current
        previous = current


def _whole_hour(instant: datetime) -> datetime:
    return instant.replace(minute=0, second=0, microsecond=0)


def _hour_around(whole_utc_hour: datetime, zone: tzinfo) -> datetime:
    """Return the start of the local hour that holds this whole UTC hour.

    Every local hour holds exactly one, so producers of UTC hours fill any day. Where clocks move
    by 30 minutes, that makes one hour 90 minutes long in spring and adds one of 30 in autumn.
    """
    local = whole_utc_hour.astimezone(zone)
    start = whole_utc_hour - timedelta(minutes=local.minute, seconds=local.second)
    return start if start.astimezone(zone).minute == 0 else whole_utc_hour


@lru_cache(maxsize=8192)
def _period_start(day: date, unit: Unit, zone: tzinfo) -> datetime:
    if unit is Unit.WEEK:
        day -= timedelta(days=day.weekday())
    elif unit in _MONTHS:
        day = date(day.year, day.month - (day.month - 1) % _MONTHS[unit], 1)
    return to_instant(datetime.combine(day, time()), zone)
