"""Partition mappers, windows and wait policies: pure logic, with no database in sight."""

from clearway.assets.mappers.base import PartitionMapper
from clearway.assets.mappers.chain import ChainMapper
from clearway.assets.mappers.fanout import FanOutMapper
from clearway.assets.mappers.plain import AllowedKeyMapper, FixedKeyMapper, IdentityMapper
from clearway.assets.mappers.policies import MinimumCount, WaitForAll, WaitPolicy
from clearway.assets.mappers.product import ProductMapper
from clearway.assets.mappers.rollup import RollupMapper
from clearway.assets.mappers.temporal import (
    StartOfDayMapper,
    StartOfHourMapper,
    StartOfMonthMapper,
    StartOfQuarterMapper,
    StartOfWeekMapper,
    StartOfYearMapper,
)
from clearway.assets.mappers.windows import (
    DayWindow,
    HourWindow,
    MonthWindow,
    QuarterWindow,
    SegmentWindow,
    WeekWindow,
    Window,
    YearWindow,
)

__all__ = [
    "AllowedKeyMapper",
    "ChainMapper",
    "DayWindow",
    "FanOutMapper",
    "FixedKeyMapper",
    "HourWindow",
    "IdentityMapper",
    "MinimumCount",
    "MonthWindow",
    "PartitionMapper",
    "ProductMapper",
    "QuarterWindow",
    "RollupMapper",
    "SegmentWindow",
    "StartOfDayMapper",
    "StartOfHourMapper",
    "StartOfMonthMapper",
    "StartOfQuarterMapper",
    "StartOfWeekMapper",
    "StartOfYearMapper",
    "WaitForAll",
    "WaitPolicy",
    "WeekWindow",
    "Window",
    "YearWindow",
]
