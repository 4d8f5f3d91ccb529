"""Definitions that can never fire are refused when they are made."""

import re
from collections.abc import Callable

import pytest

from clearway.assets import mappers as m
from clearway.errors import DefinitionError

DAY, HOUR, SAME = m.StartOfDayMapper(), m.StartOfHourMapper(), m.IdentityMapper()
ALL, REGIONS = m.FixedKeyMapper("all"), m.SegmentWindow(["eu", "us"])


def rollup(mapper, window, policy=None) -> m.RollupMapper:
    return m.RollupMapper(upstream_mapper=mapper, window=window, wait_policy=policy)


def fan_out(mapper, window, downstream=None) -> m.FanOutMapper:
    return m.FanOutMapper(upstream_mapper=mapper, window=window, downstream_mapper=downstream)


BY_DAY = rollup(DAY, m.DayWindow())

REFUSALS: list[tuple[Callable[[], object], str]] = [
    (lambda: m.StartOfDayMapper(timezone="Mars/Olympus"), "unknown time zone 'Mars/Olympus'"),
    (lambda: m.StartOfDayMapper(timezone="America"), "unknown time zone"),
    (lambda: m.StartOfDayMapper(timezone=""), "unknown time zone"),
    (lambda: m.StartOfDayMapper(timezone=5), "timezone must be"),
    (lambda: m.StartOfDayMapper(input_format="%Y-%Q"), "cannot read input_format"),
    (lambda: m.StartOfDayMapper(input_format="%Y-%Y"), "cannot read input_format"),
    (lambda: m.StartOfDayMapper(output_format=""), "is empty"),
    (lambda: m.IdentityMapper(max_downstream_keys=0), "positive integer"),
    (lambda: m.AllowedKeyMapper([]), "at least one key"),
    (lambda: m.AllowedKeyMapper("eu"), "list of keys"),
    (lambda: m.FixedKeyMapper("x" * 251), "longer than 250"),
    (lambda: m.SegmentWindow([]), "at least one key"),
    (lambda: m.SegmentWindow(["eu", ""]), "is empty"),
    (lambda: m.SegmentWindow([1]), "not a string"),
    (lambda: m.DayWindow(direction="up"), "direction must be"),
    (lambda: m.MinimumCount(0), "other than 0"),
    (lambda: rollup(DAY, m.DayWindow), "instance of Window"),
    (lambda: rollup(DAY, m.DayWindow(), 3), "instance of WaitPolicy"),
    (lambda: rollup(DAY, m.DayWindow(), m.MinimumCount(25)), "at most 24"),
    (lambda: rollup(m.StartOfMonthMapper(), m.MonthWindow(), m.MinimumCount(32)), "at most 31"),
    (lambda: rollup(ALL, REGIONS, m.MinimumCount(3)), "at most 2"),
    (lambda: rollup(m.StartOfDayMapper(input_format="%Y-%m-%d"), m.DayWindow()), "too coarse"),
    (lambda: rollup(m.StartOfDayMapper(input_format="%m-%dT%H"), m.DayWindow()), "too coarse"),
    (lambda: rollup(m.StartOfDayMapper(output_format="%Y-%m"), m.DayWindow()), "which day"),
    (lambda: rollup(m.StartOfWeekMapper(output_format="%Y-W%V"), m.WeekWindow()), "which week"),
    (lambda: rollup(DAY, m.WeekWindow()), "maps to '2024-01-02'"),
    (lambda: rollup(DAY, m.DayWindow(direction="backward")), "maps to '2023-12-31'"),
    (lambda: rollup(DAY, REGIONS), "window of times"),
    (lambda: rollup(SAME, m.DayWindow()), "needs a time"),
    (lambda: rollup(SAME, REGIONS), "use FixedKeyMapper"),
    (lambda: rollup(m.ChainMapper(m.AllowedKeyMapper(["eu"]), ALL), REGIONS), "'us' is not among"),
    (lambda: rollup(BY_DAY, m.DayWindow()), "cannot be a rollup"),
    (lambda: fan_out(HOUR, m.HourWindow()), "needs a downstream_mapper"),
    (lambda: fan_out(SAME, REGIONS, DAY), "cannot name"),
    (lambda: fan_out(DAY, m.DayWindow(), BY_DAY), "cannot be a rollup"),
    (lambda: m.ChainMapper(), "at least one mapper"),
    (lambda: m.ChainMapper(HOUR, BY_DAY), "cannot be a stage"),
    (lambda: m.ChainMapper(m.ProductMapper(SAME, BY_DAY), SAME), "cannot be a stage"),
    (lambda: m.ChainMapper(DAY, SAME, m.StartOfYearMapper(input_format="%Y%m%d")), "stage 3"),
    (lambda: m.ChainMapper(m.StartOfDayMapper(output_format="%d.%m.%Y"), DAY), "ISO 8601"),
    (lambda: m.ChainMapper(ALL, DAY), "'all' is not a date"),
    (lambda: m.ChainMapper(DAY, m.AllowedKeyMapper(["eu"])), "'eu' is not a date"),
    (lambda: m.ChainMapper(DAY, m.ProductMapper(SAME, DAY)), "must have 2 parts"),
    (lambda: m.ChainMapper(m.ProductMapper(SAME, DAY), DAY), "not dates or times"),
    (lambda: m.ChainMapper(m.ProductMapper(ALL, DAY), m.ProductMapper(DAY, DAY)), "'all'"),
    (lambda: m.ProductMapper([SAME, DAY]), "instance of PartitionMapper"),
    (lambda: m.ProductMapper(SAME, DAY, delimiter=""), "is empty"),
    (lambda: m.ProductMapper(SAME, BY_DAY, delimiter="-"), "also occurs"),
    (lambda: m.ProductMapper(ALL, BY_DAY), "beside a rollup"),
    (lambda: m.ProductMapper(rollup(ALL, REGIONS, m.MinimumCount(1)), BY_DAY), "WaitForAll"),
]


@pytest.mark.parametrize(("define", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_refused_with_the_cause(define: Callable[[], object], reason: str) -> None:
    with pytest.raises(DefinitionError, match=re.escape(reason)) as caught:
        define()
    assert "\n" not in str(caught.value)


def test_a_chain_that_lets_only_some_dates_through_is_accepted() -> None:
    chain = m.ChainMapper(DAY, m.AllowedKeyMapper(["2026-12-24"]))
    assert chain.to_downstream("2026-12-24T18:00") == "2026-12-24"
