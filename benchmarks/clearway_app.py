"""The app under test, with every setting at its default unless $BENCH_RETENTION says otherwise."""

from __future__ import annotations

import json
import os
import sys
from datetime import UTC, datetime, timedelta

from clearway import App, Context
from clearway.assets import Asset, DayWindow, RollupMapper, Run, StartOfDayMapper
from probe import APP_INSERT, Probe

hourly, hot, never = Asset("hourly"), Asset("hot"), Asset("never")
_START = datetime(2020, 1, 1, tzinfo=UTC)


def hour_key(number: int) -> str:
    return (_START + timedelta(hours=number)).isoformat()


def build(url: str | None = None, probe: Probe | None = None) -> App:
    seconds = os.environ.get("BENCH_RETENTION")
    app = App(url, retention=timedelta(seconds=float(seconds))) if seconds else App(url)
    hit = probe.hit if probe else lambda: None

    @app.handler(name="noop")
    def noop(goal: Context) -> None:
        hit()

    @app.handler(name="write")
    def write(goal: Context) -> None:
        hit()
        goal.connection.cursor().execute(APP_INSERT)

    by_day = RollupMapper(upstream_mapper=StartOfDayMapper(), window=DayWindow())

    @app.consumer(hourly, mapper=by_day, name="daily")
    def daily(goal: Context, run: Run) -> None:
        hit()

    @app.consumer(hot & never, name="gather")
    def gather(goal: Context, run: Run) -> None:
        hit()

    return app


def worker_command(url: str, probe: Probe | None = None) -> tuple[list[str], dict[str, str]]:
    """`clearway worker`, and its environment."""
    command = [sys.executable, "-m", "clearway", "--app", "clearway_app:app", "worker"]
    environment = os.environ | {
        "CLEARWAY_DATABASE_URL": url,
        "PYTHONPATH": os.path.dirname(__file__),
        "BENCH_PROBE": json.dumps(probe.spec if probe else None),
    }
    return [*command, "--processes", "1", "--threads", "4"], environment


_spec = json.loads(os.environ.get("BENCH_PROBE", "null"))
app = build(probe=Probe(*_spec) if _spec else None)
