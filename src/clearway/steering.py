"""Acting on one goal from outside, waiting for one, and checking the whole database."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from clearway.assets import checking as asset_checking
from clearway.assets import emitting, lineage, overlap
from clearway.assets import why as asset_why
from clearway.assets.model import EventRow
from clearway.db.transaction import Transaction
from clearway.errors import (
    DatabaseUnavailableError,
    GoalFailedError,
    GoalNotFoundError,
    GoalStateError,
    TransactionError,
    WaitTimeoutError,
)
from clearway.goals import checking, reading, why
from clearway.goals.model import Goal, GoalState
from clearway.goals.operating import Operation
from clearway.goals.rules import FAILED
from clearway.storing import owned
from clearway.worker.runtime import Runtime

FIRST_POLL, LONGEST_POLL = 0.002, 0.1
logger = logging.getLogger("clearway")


def operate(runtime: Runtime, goal_id: str, action: Callable[[Operation], object]) -> Goal:
    """Run an operator action in a short transaction of its own."""
    database, unit = runtime.database, runtime.unit()
    holds_the_lock = unit is not None and unit.begun and database.dialect.single_writer
    if holds_the_lock and not database.is_borrowed:
        raise TransactionError(
            "this action needs a transaction of its own, and SQLite has one writer: "
            "call it from app.on_commit"
        )

    def act(tx: Transaction) -> tuple[Goal, str | None]:
        operation = Operation(tx, goal_id)
        action(operation)
        operation.save()
        return reading.get(tx, goal_id), operation.revoked

    goal, revoked = owned(runtime, act)
    if revoked is not None:
        try:
            with database.autocommit() as tx:
                tx.dialect.end_sessions(tx, [revoked])
        except DatabaseUnavailableError as error:
            logger.warning("A revoked attempt keeps its locks until it returns: %s", error)
    return goal


def retry(operation: Operation) -> None:
    overlap.guard_retry(operation.tx, operation.goal.id)
    operation.retry()


def retry_each(runtime: Runtime, goals: Iterable[Goal]) -> Iterator[Goal]:
    """Retry those of the goals that have not got anywhere else meanwhile, and yield them."""
    for goal in goals:

        def unless_moved(operation: Operation, seen: GoalState = goal.state) -> None:
            if operation.goal.state != seen:
                raise GoalStateError("it has moved on")
            retry(operation)

        try:
            yield operate(runtime, goal.id.hex, unless_moved)
        except (GoalNotFoundError, GoalStateError):
            continue


def achieve(runtime: Runtime, goal_id: str, result: str | None) -> Goal:
    emitted: list[EventRow] = []

    def action(operation: Operation) -> None:
        tx = operation.tx
        outlets = operation.outlets() if operation.achieve(result) else None
        rows = lineage.outlet_events(outlets, tx.now)
        emitted[:] = emitting.append(tx, rows, attach_with=runtime.consumers)

    goal = operate(runtime, goal_id, action)
    runtime.announce(emitted)
    return goal


def get(runtime: Runtime, goal_id: str) -> Goal:
    """Inside a handler or `app.transaction`, it also finds what that has scheduled."""
    if (unit := runtime.unit()) is not None:
        for draft in unit.drafts:
            if draft.id == goal_id:
                return draft.snapshot()
        if unit.begun and unit.wrote:
            return reading.get(unit.transaction().statements(), goal_id)
    with runtime.database.autocommit() as tx:
        return reading.get(tx, goal_id)


def explain(runtime: Runtime, goal_id: str, *, sample: bool = False) -> why.Explanation:
    describe = partial(asset_why.describe, runtime.consumers)
    with runtime.database.autocommit() as tx:
        return why.explain(tx, goal_id, describe, sample=sample)


def explain_each(runtime: Runtime, goals: Iterable[Goal]) -> list[why.Explanation]:
    """By samples, and without the goals that have been purged meanwhile."""
    found = []
    for goal in goals:
        with suppress(GoalNotFoundError):
            found.append(explain(runtime, goal.id.hex, sample=True))
    return [explanation for explanation in found if explanation.chain]


def outcome(runtime: Runtime, goal_id: str) -> Goal | None:
    """The goal once it is achieved, None while it may yet be, or GoalFailedError."""
    with runtime.database.autocommit() as tx:
        goal = reading.get(tx, goal_id)
    if goal.state not in FAILED:
        return goal if goal.state == GoalState.ACHIEVED else None
    # The root cause may have been retried a moment ago, and settling not have come by yet.
    for cause in explain(runtime, goal_id).root_causes:
        if cause.goal.state in FAILED - {GoalState.NOT_GOING_TO_HAPPEN_SOON}:
            whose = "it" if cause.depth == 0 else f"its precondition {cause.goal.id}"
            reason = " ".join(cause.reason.split())
            raise GoalFailedError(f"goal {goal.id} will not be achieved: {whose} {reason}", goal)
    return None


def wait(runtime: Runtime, goal_id: str, timeout: timedelta | None) -> Goal:
    give_up_at = time.monotonic() + (float("inf") if timeout is None else timeout.total_seconds())
    pause = FIRST_POLL
    if (unit := runtime.unit()) is not None and unit.wrote:
        with runtime.database.autocommit() as tx:
            if not reading.get_many(tx, [goal_id]):
                raise TransactionError(
                    "cannot wait for a goal that has not been committed; in a handler, return "
                    "RetryMeLater(precondition_goals=[...])"
                )
    while (goal := outcome(runtime, goal_id)) is None:
        left = give_up_at - time.monotonic()
        if left <= 0:
            asked = explain(runtime, goal_id).chain[0]
            raise WaitTimeoutError(f"not achieved within {timeout}: {asked}")
        time.sleep(min(pause, left))
        pause = min(1.5 * pause, LONGEST_POLL)
    return goal


def check(runtime: Runtime, *, repair: bool) -> list[checking.Problem]:
    with runtime.database.autocommit() as tx:
        problems = [*checking.check(tx), *asset_checking.check(tx, runtime.consumers)]
    for problem in problems if repair else ():
        with runtime.database.transaction() as tx:
            problem._repair(tx)
            tx.notify()
    return problems
