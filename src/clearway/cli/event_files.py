"""Turning the rows of a file into events."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any
from zoneinfo import ZoneInfo

from clearway.assets.model import Asset, NewEvent
from clearway.cli import parsing
from clearway.errors import InvalidInputError
from clearway.files import likeness, read_rows
from clearway.goals.plans import listed
from clearway.values import brief

OPTIONAL = ("partition_date", "extra", "idempotency_key")
Row = Mapping[str, Any]


class KeyTemplate:
    """A column's name, or text with names in braces."""

    def __init__(self, text: str) -> None:
        try:
            parsed = list(Formatter().parse(text)) if "{" in text else [("", text, "", None)]
        except ValueError:
            parsed = []
        names = [name for _, name, _, _ in parsed if name is not None]
        if not names or not all(map(str.strip, names)) or any(p[2] or p[3] for p in parsed):
            raise InvalidInputError(
                "--key-from takes a column's name, or a template such as '{origin}|{time_hour}', "
                f"not {brief(text)}"
            )
        spelled = {likeness(name): name for name in (*names, *OPTIONAL)}
        self._parts = [
            (literal, name and spelled[likeness(name)]) for literal, name, _, _ in parsed
        ]
        self.columns = list(dict.fromkeys(name for _, name in self._parts if name))

    def fill(self, row: Row) -> str:
        return "".join(text + (_key(row[name], name) if name else "") for text, name in self._parts)


def _key(value: object, column: str) -> str:
    """A fraction is refused, since 1.0 and 1.00 would be one number and two keys."""
    if value is None or value == "":
        raise InvalidInputError(f"{column} is empty")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InvalidInputError(f"{column} must be text or a whole number, not {brief(value)}")
    return str(value)


@dataclass(frozen=True)
class EventFile:
    path: str
    asset: Asset
    key: KeyTemplate
    timezone: ZoneInfo | None

    def rows(self) -> list[tuple[int, dict[str, Any]]]:
        return read_rows(self.path, self.key.columns, optional=OPTIONAL)

    def events(self, rows: Iterable[tuple[int, Row]]) -> dict[int, NewEvent]:
        """Each row's event by its line, or InvalidInputError for the first row that is wrong."""
        events: dict[int, NewEvent] = {}
        first_with: dict[str, tuple[int, Row]] = {}
        for line, row in rows:
            try:
                events[line] = event = self._event(row)
                if (key := event._idempotency_key) is not None:
                    earlier, other = first_with.setdefault(key, (line, row))
                    if other != row:
                        raise InvalidInputError(
                            f"line {earlier} has the idempotency_key {brief(key)} too, "
                            "with other values"
                        )
            except InvalidInputError as error:
                raise InvalidInputError(f"{self.path}: line {line}: {error}") from None
        listed(events.values(), f"{self.path}: its events")  # They must fit one batch.
        return events

    def _event(self, row: Row) -> NewEvent:
        date, extra, once = (None if row.get(name) == "" else row.get(name) for name in OPTIONAL)
        if isinstance(date, str):
            date = parsing.time(date, "partition_date", self.timezone)
        elif date is not None:
            raise InvalidInputError(f"partition_date must be ISO 8601 text, not {brief(date)}")
        if isinstance(extra, str):
            extra = parsing.json_of(dict, extra, "extra")
        elif extra is not None and not isinstance(extra, dict):
            raise InvalidInputError(f"extra must be a JSON object, not {brief(extra)}")
        taken = (*OPTIONAL, *self.key.columns)
        others = {name: value for name, value in row.items() if name not in taken}
        for name, value in (extra or {}).items():
            if others.get(name, "") not in ("", value):
                raise InvalidInputError(f"{brief(name)} is both a column and a key of extra")
        return self.asset.event(
            self.key.fill(row),
            partition_date=date,
            extra=others | (extra or {}),
            idempotency_key=None if once is None else _key(once, "idempotency_key"),
        )
