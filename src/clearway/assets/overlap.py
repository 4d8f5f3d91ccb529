"""Runs for one key never overlap: a run fires, or is retried, only under its slot's lock."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from clearway.db.schema import goals, runs, slots
from clearway.db.sql import Statement, among, any_row, locking, param
from clearway.db.transaction import Transaction
from clearway.errors import GoalStateError
from clearway.goals.retention import unachieved
from clearway.goals.rules import FINISHED

_r = runs.c


def _is_live() -> sa.ColumnElement[bool]:
    """Whether a run's goal may be running, or may start without an operator's retry."""
    unfinished = goals.c.state.not_in(sorted(state.value for state in FINISHED))
    live = sa.or_(unfinished, goals.c.leased == sa.true())
    return any_row(sa.select(goals.c.id).where(goals.c.id == _r.goal_id, live))


def has_live_run(slot: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    query = sa.select(_r.id).where(_r.slot_id == slot, _r.open == sa.true(), _is_live())
    return any_row(query.order_by(_r.slot_id))


@Statement
def _open_runs() -> sa.ClauseElement:
    return sa.select(
        *_r["id", "slot_id", "goal_id"],
        _is_live().label("live"),
        unachieved(_r.goal_id).label("unachieved"),
    ).where(among(_r.slot_id, "ids"), _r.open == sa.true())


def live_or_close(tx: Transaction, slot_ids: Collection[str]) -> set[str]:
    """The locked slots that have a live run. Achieved runs are not looked at again."""
    rows = tx.among(_open_runs, slot_ids)
    tx.update_all(runs, tx.lock(runs, [row.id for row in rows if not row.unachieved]), open=False)
    return {row.slot_id for row in rows if row.live}


@Statement
def _slot_of_goal() -> sa.ClauseElement:
    return sa.select(_r.slot_id).where(_r.goal_id == param("goal", _r.goal_id))


@Statement
def _lock_slot() -> sa.ClauseElement:
    return locking(slots, wait=True)


def guard_retry(tx: Transaction, goal_id: str) -> None:
    """Refuse to revive a run beside another one for its key.

    This waits for the slot while it holds the goal. Nobody who holds a slot waits for a goal.
    """
    slot_ids = tx.column(_slot_of_goal, goal=goal_id)
    tx.among(_lock_slot, slot_ids)
    for row in tx.among(_open_runs, slot_ids):
        if row.live and row.goal_id != goal_id:
            raise GoalStateError(
                f"cannot retry goal {UUID(goal_id)} now: goal {UUID(row.goal_id)} is a run for "
                "the same key, and has not ended"
            )
