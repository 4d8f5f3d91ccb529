"""Committing the outcomes of attempts that have no transaction of their own, many at a time."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from clearway.db.replay import replaying
from clearway.errors import DatabaseUnavailableError, SchemaError
from clearway.goals import dependencies, logs, shortcuts
from clearway.goals.finishing import Finished
from clearway.worker.attempt import SUCCESSES, Attempt, record
from clearway.worker.runtime import Runtime, run_callbacks

logger = logging.getLogger("clearway")


class Reporter:
    """`ring` tells this process that there may be new work. `later` runs users' callbacks."""

    def __init__(
        self,
        runtime: Runtime,
        ring: Callable[[], None] = lambda: None,
        later: Callable[..., object] = lambda call, *args: call(*args),
    ) -> None:
        self.runtime, self.ring, self.later = runtime, ring, later

    def commit(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return the attempts whose goals somebody had locked, to be given again.

        DatabaseUnavailableError means that all are to be given again. That is safe even if the
        commit went through, because of the fence.
        """
        by_claim = defaultdict(list)
        for attempt in attempts if shortcuts.apply_to(self.runtime.database) else ():
            if attempt.is_plain and len(attempt.report.result or "") < shortcuts.LONGEST_RESULT:
                by_claim[attempt.lease.token].append(attempt)
        done: set[str] = set()
        for token, plain in by_claim.items():
            achieved = shortcuts.achieve(self.runtime.database, token, [a.report for a in plain])
            self.follow_up(plain, Finished.of(achieved))
            done.update(achieved)
        attempts = [attempt for attempt in attempts if attempt.report.id not in done]
        return self._commit(attempts) if attempts else []

    def _commit(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        try:
            finished = replaying(self.runtime.database, lambda: self._record(attempts))
        except (DatabaseUnavailableError, SchemaError):
            raise
        except Exception as error:
            # Whatever one handler has scheduled must not take the others' outcomes with it.
            if len(attempts) > 1:
                return [left for attempt in attempts for left in self._commit([attempt])]
            if attempts[0].report.outcome not in SUCCESSES:
                raise
            attempts[0].report = attempts[0].raised(error)
            return self._commit(attempts)
        # Before dependents are woken: one of them may take the process down.
        for attempt in attempts:
            report = attempt.report
            if report.outcome not in (None, *SUCCESSES) and report.id in finished.accepted:
                logs.log_failure(report, attempt.lease.handler, attempt.lease.attempt)
        self.follow_up(attempts, finished)
        return [attempt for attempt in attempts if attempt.report.id in finished.skipped]

    def _record(self, attempts: Sequence[Attempt]) -> Finished:
        database = self.runtime.database
        if tags := [attempt.tag() for attempt in attempts if attempt.cut_off]:
            with database.autocommit() as tx:
                tx.dialect.end_sessions(tx, tags)
        with database.transaction() as tx:
            return record(tx, self.runtime, attempts, wait=False)

    def _wake(self, marked: list[str]) -> None:
        database = self.runtime.database
        is_short = len(marked) <= shortcuts.MOST_WOKEN and shortcuts.apply_to(database)
        if not (is_short and shortcuts.wake(database, marked)):
            with database.transaction() as tx:
                dependencies.spread(tx, marked, [])

    def follow_up(self, attempts: Sequence[Attempt], finished: Finished) -> None:
        """After the commit: wake the dependents that can be locked, and run the callbacks."""
        if finished.marked:
            try:
                self._wake(finished.marked)
            except Exception as error:
                logger.warning("Dependents are left for settling to wake: %s", error)
        if finished.marked or finished.unsettled:
            self.ring()
        for attempt in attempts:
            report = attempt.report
            if attempt.callbacks and report.outcome in SUCCESSES and report.id in finished.accepted:
                self.later(run_callbacks, attempt.callbacks)


def running_fields(runtime: Runtime) -> dict[str, object]:
    """The fields of a log line, for the attempt that this thread or task is in."""
    unit = runtime.unit()
    if not isinstance(unit, Attempt):
        return {}
    return logs.fields(unit.lease.id, unit.lease.handler, unit.lease.attempt)
