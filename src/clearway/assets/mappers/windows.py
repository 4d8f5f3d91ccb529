"""Windows: the members that one period, or one set of segments, consists of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from itertools import takewhile
from typing import Any, ClassVar

from clearway.assets.mappers.base import Definition, PartitionMapper, require
from clearway.assets.mappers.keys import declared_keys, quoted
from clearway.assets.mappers.periods import Unit, shift, to_instant, walk
from clearway.assets.mappers.temporal import TemporalMapper
from clearway.errors import DefinitionError, UnmappableKeyError


class Window(Definition, ABC):
    """Lists the members that a rollup waits for, or that a fan-out starts runs for.

    A subclass needs only `to_upstream`, and need not call this `__init__`.
    """

    class Direction(StrEnum):
        """Whether the anchor is the window's first member or its last."""

        FORWARD = "forward"
        BACKWARD = "backward"

        def __repr__(self) -> str:
            return repr(self.value)

    direction: Direction = Direction.FORWARD

    def __init__(self, *, direction: Direction | str = Direction.FORWARD) -> None:
        try:
            self.direction = Window.Direction(direction)
        except ValueError:
            raise DefinitionError(
                f"direction must be 'forward' or 'backward', not {quoted(direction)}"
            ) from None

    @abstractmethod
    def to_upstream(self, anchor: Any, /) -> Iterable[Any]:
        """Return the members for an anchor, which the mapper's `decode_downstream` made.

        With a temporal mapper, the anchor is an aware datetime in the mapper's zone and the
        members are datetimes. With other built-in mappers, both are strings.
        """


class CalendarWindow(Window):
    """One period of the anchor's time zone, cut into steps."""

    _span: ClassVar[Unit]
    _step: ClassVar[Unit]

    def to_upstream(self, anchor: datetime, /) -> Iterable[datetime]:
        """Return the start of each step, earliest first, in the anchor's zone."""
        if not isinstance(anchor, datetime):
            raise UnmappableKeyError(
                f"{type(self).__name__} needs a datetime as its anchor, not {quoted(anchor)}"
            )
        zone = anchor.tzinfo or UTC
        start = to_instant(anchor, zone)
        try:
            if self.direction == Window.Direction.FORWARD:
                end = shift(start, self._span, 1, zone)
                steps = list(takewhile(lambda step: step < end, walk(start, self._step, zone)))
            else:
                end = shift(start, self._span, -1, zone)
                steps = sorted(takewhile(lambda s: s > end, walk(start, self._step, zone, -1)))
        except (ValueError, OverflowError):
            raise UnmappableKeyError(f"the window at {anchor} leaves the calendar") from None
        return [step.astimezone(zone).replace(tzinfo=anchor.tzinfo) for step in steps]


class HourWindow(CalendarWindow):
    """The minutes of an hour."""

    _span, _step = Unit.HOUR, Unit.MINUTE


class DayWindow(CalendarWindow):
    """The hours of a day: 24, or 23 or 25 when the clocks change."""

    _span, _step = Unit.DAY, Unit.HOUR


class WeekWindow(CalendarWindow):
    """The seven days of a week."""

    _span, _step = Unit.WEEK, Unit.DAY


class MonthWindow(CalendarWindow):
    """The days of a month."""

    _span, _step = Unit.MONTH, Unit.DAY


class QuarterWindow(CalendarWindow):
    """The three months of a quarter."""

    _span, _step = Unit.QUARTER, Unit.MONTH


class YearWindow(CalendarWindow):
    """The twelve months of a year."""

    _span, _step = Unit.YEAR, Unit.MONTH


class SegmentWindow(Window):
    """A fixed set of keys, such as regions or tenants."""

    def __init__(self, segments: Iterable[str]) -> None:
        self.segments = declared_keys(segments, "segments")

    def to_upstream(self, anchor: object, /) -> Iterable[str]:
        """Return the segments in sorted order, whatever the anchor."""
        return list(self.segments)


def step_of(window: Window) -> Unit | None:
    """How long each member lasts, where the window says so."""
    return window._step if isinstance(window, CalendarWindow) else None


def require_anchor(mapper: PartitionMapper, window: Window) -> None:
    """Refuse a mapper whose keys cannot anchor the window."""
    require(mapper, PartitionMapper, "upstream_mapper")
    require(window, Window, "window")
    if mapper._is_rollup:
        raise DefinitionError("upstream_mapper cannot be a rollup; give it a consumer of its own")
    if isinstance(window, SegmentWindow):
        return
    decode = type(mapper).decode_downstream
    if isinstance(window, CalendarWindow) and decode is PartitionMapper.decode_downstream:
        raise DefinitionError(
            f"{type(window).__name__} needs a time, but {type(mapper).__name__} has no "
            "decode_downstream that finds one in a key"
        )
    if (
        isinstance(mapper, TemporalMapper)
        and decode is TemporalMapper.decode_downstream
        and not mapper._timeline.is_reversible()
    ):
        raise DefinitionError(
            f"output_format {mapper.output_format!r} does not tell which "
            f"{mapper._unit.name.lower()} a key names, so its window cannot be found"
        )
