"""Running the settling steps. Every worker process does, on a thread that runs no handler."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from clearway.assets import catalog
from clearway.assets.steps import asset_steps
from clearway.db.database import Database
from clearway.db.settling import Step, Steps
from clearway.db.sql import Select
from clearway.errors import DatabaseUnavailableError, SchemaError
from clearway.goals import schedules, timers
from clearway.goals.steps import EXPIRE_WORKERS, goal_steps
from clearway.values import MICROSECOND, SECOND
from clearway.worker import ticking
from clearway.worker.runtime import Runtime

POLL_SECONDS = 1.0
GATHER_SECONDS = 0.005
"""After a bell, so that a burst is settled in one batch, and the claim that it woke goes first."""
FAILED_STEP_PAUSE = 2.0

logger = logging.getLogger("clearway")


def activate(runtime: Runtime, database: Database, *, starting: bool = True) -> None:
    """Store the app's consumers and schedules as the active ones."""
    catalog.activate(database, runtime.consumers, revive=starting)
    ticking.activate(runtime, database, starting=starting)


class Settler:
    """`others` are further queries for `probe` to answer in the same snapshot."""

    def __init__(self, runtime: Runtime, *others: Callable[[], Select]) -> None:
        self.runtime = runtime
        self.steps = Steps(
            [
                *goal_steps(runtime.limits, runtime.sparing()),
                Step("tick", schedules.ticks_due, partial(ticking.tick, runtime)),
                *asset_steps(
                    runtime.consumers, runtime.settings.default_deadline, runtime.announce
                ),
            ],
            *others,
        )
        self.params: dict[str, Any] = catalog.params(runtime.consumers) | {
            "retention": runtime.settings.retention // MICROSECOND,
            "periodics": list(runtime.periodics),
            "schedules": [p.fingerprint for p in runtime.periodics.values()],
        }
        self._paused_until: dict[str, float] = {}

    def settle(self) -> None:
        """Go on until nothing changes. Rows that others have locked are left as they are."""
        database = self.runtime.database
        while [
            s for s in self.steps.probe(database, self.params)[0] if s.run(database, self.params)
        ]:
            pass

    def run(
        self, bell: threading.Event, stop: threading.Event, on_change: Callable[[], None]
    ) -> None:
        lease = self.runtime.settings.lease_timeout.total_seconds()
        poll = min(POLL_SECONDS, lease / 4)
        reached_at, backoff = time.monotonic(), GATHER_SECONDS
        while not stop.is_set():
            bell.clear()
            try:
                due, _ = self.steps.probe(self.runtime.database, self.params)
                if time.monotonic() - reached_at > max(lease / 2, 2 * POLL_SECONDS):
                    # The database may have been away for everybody: let them renew first.
                    self._paused_until[EXPIRE_WORKERS] = time.monotonic() + lease / 2
                reached_at = time.monotonic()
                if [step for step in due if self._run(step, on_change)]:
                    backoff = GATHER_SECONDS
                    continue
                # What is still due is locked by somebody: come back to it, but do not spin.
                backoff = min(2 * backoff, poll / 4) if due else GATHER_SECONDS
                pause = backoff if due else self._until_next_date(poll)
            except Exception as error:
                log_trouble("Settling", error)
                pause = poll
            if bell.wait(pause):
                stop.wait(GATHER_SECONDS)

    def _run(self, step: Step, on_change: Callable[[], None]) -> bool:
        if time.monotonic() < self._paused_until.get(step.name, 0):
            return False
        try:
            changed = step.run(self.runtime.database, self.params)
        except (DatabaseUnavailableError, SchemaError):
            raise
        except BaseException as error:  # Steps call users' mappers, which may even exit.
            log_trouble(f"The step {step.name!r}", error)
            self._paused_until[step.name] = time.monotonic() + FAILED_STEP_PAUSE
            return False
        if changed:
            on_change()
        return changed

    def _until_next_date(self, longest: float) -> float:
        with self.runtime.database.autocommit() as tx:
            return float(min([longest, *(w / SECOND for w in tx.column(timers.until_next_date))]))


def log_trouble(what: str, error: BaseException) -> None:
    """One line for an outage, and a traceback for anything else."""
    if isinstance(error, DatabaseUnavailableError | SchemaError):
        logger.warning("%s will be tried again: %s", what, error)
    else:
        logger.error("%s failed, and will be tried again", what, exc_info=error)
