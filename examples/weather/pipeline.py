"""Hourly readings -> a summary for each station and New York day -> a report for each month.

This is the whole pipeline. `demo.py` feeds it, and `clearway --app pipeline:app worker` runs it.
"""

from datetime import timedelta
from statistics import fmean

from sqlalchemy import Double, String, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from clearway import App, Context
from clearway.assets import (
    Asset,
    DayWindow,
    IdentityMapper,
    MonthWindow,
    ProductMapper,
    RollupMapper,
    Run,
    StartOfDayMapper,
    StartOfMonthMapper,
)

app = App()  # $CLEARWAY_DATABASE_URL, or clearway.db


# Your own tables, in the same database as Clearway's.


class Summary(DeclarativeBase):
    station: Mapped[str] = mapped_column(String(250), primary_key=True)
    period: Mapped[str] = mapped_column(String(10), primary_key=True)
    readings: Mapped[int]
    mean_temp: Mapped[float | None] = mapped_column(Double)
    precipitation: Mapped[float] = mapped_column(Double)
    complete: Mapped[bool]


class Day(Summary):
    __tablename__ = "weather_days"


class Month(Summary):
    __tablename__ = "weather_months"


# Readings have keys like "JFK|2013-03-10T06:00:00Z". The station passes through, and the hour
# rolls up into its New York day. That day has 23 or 25 hours when the clocks change.

readings, days = Asset("weather.readings"), Asset("weather.days")
by_day = RollupMapper(
    upstream_mapper=StartOfDayMapper(timezone="America/New_York"), window=DayWindow()
)
by_month = RollupMapper(
    upstream_mapper=StartOfMonthMapper(timezone="America/New_York"), window=MonthWindow()
)
WAIT_FOR_HOURS, WAIT_FOR_DAYS = timedelta(hours=6), timedelta(days=35)


@app.consumer(
    readings,
    mapper=ProductMapper(IdentityMapper(), by_day),
    max_wait=WAIT_FOR_HOURS,  # Then the day runs with what it has, and again if more comes.
    outlets=[days],  # Once this has committed, `days` has an event with the same key.
)
def summarise_day(goal: Context, run: Run) -> None:
    station, day = str(run.partition_key).split("|")
    hours = [event.extra for event in run.inputs]  # The latest reading for each hour.
    temps = [hour["temp"] for hour in hours if hour["temp"] is not None]
    goal.session.merge(  # This commits together with the goal, so it happens once.
        Day(
            station=station,
            period=day,
            readings=len(hours),
            mean_temp=fmean(temps) if temps else None,
            precipitation=round(sum(hour["precip"] or 0 for hour in hours), 6),
            complete=not run.missing,
        )
    )


@app.consumer(days, mapper=ProductMapper(IdentityMapper(), by_month), max_wait=WAIT_FOR_DAYS)
def report_month(goal: Context, run: Run) -> None:
    station, month = str(run.partition_key).split("|")
    query = select(Day).where(Day.station == station, Day.period.startswith(month))
    summaries = goal.session.scalars(query).all()
    temps = [day.mean_temp for day in summaries if day.mean_temp is not None]
    goal.session.merge(
        Month(
            station=station,
            period=month,
            readings=sum(day.readings for day in summaries),
            mean_temp=fmean(temps) if temps else None,
            precipitation=round(sum(day.precipitation for day in summaries), 6),
            complete=not run.missing and all(day.complete for day in summaries),
        )
    )
