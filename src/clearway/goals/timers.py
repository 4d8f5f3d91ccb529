"""Waking the goals whose date has come."""

from __future__ import annotations

import sqlalchemy as sa

from clearway.db.schema import goals, now
from clearway.db.settling import After, Due
from clearway.db.sql import Select, Statement
from clearway.db.transaction import Transaction
from clearway.goals.locked import LockedGoals
from clearway.goals.model import GoalState


def _dated(*columns: sa.ColumnElement[int]) -> Select:
    return (
        sa.select(*columns)
        .where(goals.c.state == GoalState.WAITING_FOR_DATE.value)
        .order_by(goals.c.precondition_date)
    )


@Due
def dates_passed() -> Select:
    return _dated(goals.c.id).where(goals.c.precondition_date <= now())


@Statement
def until_next_date() -> sa.ClauseElement:
    """How long an idle worker may sleep."""
    wait = (goals.c.precondition_date - now()).label("wait")
    return _dated(wait).where(goals.c.precondition_date > now()).limit(1)


def wake(tx: Transaction, ids: list[str], after: After) -> int:
    locked = LockedGoals(tx)
    locked.lock(ids)
    locked.evaluate(locked.values())
    locked.save()
    return len(locked)
