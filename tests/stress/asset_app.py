"""Two releases of the app that the workers of the asset stress test run."""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

from clearway import App
from clearway.assets import (
    AllowedKeyMapper,
    Asset,
    DayWindow,
    FixedKeyMapper,
    PartitionMapper,
    RollupMapper,
    SegmentWindow,
    StartOfDayMapper,
)

hot, hourly, pulse = Asset("hot"), Asset("hourly"), Asset("pulse")
HOT_KEYS = [f"k{n}" for n in range(5)]
ALLOWED = {"old": HOT_KEYS[:3], "new": HOT_KEYS[1:]}
ZONES = {"old": "UTC", "new": "Asia/Tokyo"}


class AndTotal(PartitionMapper):
    """Every event goes to two keys, one of which all events share."""

    def to_downstream(self, key):
        return [key, "total"]


def note(goal, run):
    """Outside the database, so that an attempt shows whether or not it commits."""
    began = time.monotonic_ns()
    time.sleep(0.03)
    entry = {
        "goal": goal.id.hex,
        "slot": [run.consumer, run.partition_key],
        "events": [event.id.hex for event in run.events],
        "span": [began, time.monotonic_ns()],
    }
    with Path(f"{goal.id.hex}-{goal.attempt}-{os.getpid()}.run").open("w") as file:
        json.dump(entry, file)


def build(release, url=None):
    app = App(url, lease_timeout=timedelta(seconds=10))
    by_day = RollupMapper(
        upstream_mapper=StartOfDayMapper(timezone=ZONES[release]), window=DayWindow()
    )
    both = RollupMapper(
        upstream_mapper=FixedKeyMapper("both"), window=SegmentWindow(["steady", "last"])
    )
    app.consumer(hot, name="fanned", mapper=AndTotal())(note)
    app.consumer(hot, name="once", on_late="ignore")(note)
    app.consumer(hot, name="allowed", mapper=AllowedKeyMapper(ALLOWED[release]))(note)
    app.consumer(hourly, name="daily", mapper=by_day)(note)
    app.consumer(pulse, name="pulsed", mapper=both, on_late="wait", deadline=timedelta(0))(note)
    return app


old, new = build("old"), build("new")
