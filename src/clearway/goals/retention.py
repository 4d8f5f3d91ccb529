"""Purging achieved goals, the oldest first, in small batches. Failed goals stay."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import sqlalchemy as sa

from clearway.db.schema import attempts, dependencies, goals, idempotency_keys, now
from clearway.db.settling import After, Due
from clearway.db.sql import Select, Statement, among, any_row, by_id, locking, param
from clearway.db.transaction import Transaction
from clearway.goals.model import GoalState
from clearway.goals.scheduling import key_id
from clearway.values import SECOND

DEPENDENCIES_A_BATCH = 2000
ASK_AGAIN_AFTER = 60 * SECOND
"""The least time between two looks at a row, or a short retention would keep it due for ever."""
Sparing = Callable[[Transaction, Collection[str]], set[str]]
"""Given goals that are about to be purged, it returns those that the application still needs."""
_g, _d = goals.c, dependencies.c


def past_retention(table: sa.Table, *unseen: sa.ColumnElement[bool]) -> Due:
    """Rows whose time is up. One that is still needed starts its time again.

    `unseen` tells the rows for which that has never happened.
    """
    retained_at = table.c.retained_at
    return Due(
        lambda: (
            sa.select(table.c.id)
            .where(retained_at.is_not(None), retained_at <= now() - param("retention"))
            .where(sa.or_(retained_at <= now() - ASK_AGAIN_AFTER, *unseen))
            .order_by(retained_at)
        )
    )


old_goals = past_retention(goals, _g.retained_at == _g.finished_at)


def unachieved(goal_id: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Whether this goal exists and is not achieved."""
    other = goals.alias("other")
    query = sa.select(other.c.id).where(other.c.id == goal_id)
    return any_row(query.where(other.c.state != GoalState.ACHIEVED.value).correlate_except(other))


@Statement
def _lock_goals() -> sa.ClauseElement:
    return locking(goals, _g.idempotency_key, _g.marked_at, _g.retained_at, lock="delete")


@Statement
def _needed() -> sa.ClauseElement:
    """A dependent that is not achieved may yet ask for the result."""
    waiting = sa.select(_d.id).where(_d.precondition_id == _g.id, unachieved(_d.dependent_id))
    return by_id(goals, any_row(waiting.order_by(_d.version)).label("needed"))


def _own_dependencies() -> Select:
    query = sa.select(_d.id, _d.dependent_id).where(among(_d.dependent_id, "ids"))
    return query.order_by(_d.dependent_id).limit(param("limit"))


_dependencies = Statement(_own_dependencies)


@Statement
def _with_dependencies() -> sa.ClauseElement:
    own = sa.select(_d.id).where(_d.dependent_id == _g.id).order_by(_d.dependent_id)
    return by_id(goals, any_row(own).label("some"))


@Statement
def _attempts() -> sa.ClauseElement:
    return sa.select(attempts.c.id).where(among(attempts.c.goal_id, "ids"))


def purge(sparing: Sparing | None, tx: Transaction, ids: list[str], after: After) -> int:
    """Delete goals with their rows. One with many dependencies takes several batches."""
    rows = {row.id: row for row in tx.among(_lock_goals, ids) if row.marked_at is None}
    needed = {id_ for id_, is_needed in tx.among(_needed, rows) if is_needed}
    if sparing is not None:
        needed |= sparing(tx, rows.keys() - needed)
    tx.update_all(goals, needed, retained_at=tx.now)
    doomed = rows.keys() - needed

    if own := tx.among(_dependencies, doomed, limit=DEPENDENCIES_A_BATCH):
        tx.delete(dependencies, tx.lock(dependencies, [row.id for row in own]))
        doomed = {id_ for id_, some in tx.among(_with_dependencies, doomed) if not some}
    keys = {id_: key_id(key) for id_ in doomed if (key := rows[id_].idempotency_key) is not None}
    doomed -= release_keys(tx, keys)
    tx.delete(attempts, [row.id for row in tx.among(_attempts, doomed)])
    tx.delete(goals, doomed)
    return len(needed) + len(doomed)


def release_keys(tx: Transaction, keys: dict[str, str]) -> set[str]:
    """Delete the idempotency key of each target. Return the targets whose key a caller holds."""
    free = set(tx.lock(idempotency_keys, keys.values()))
    tx.delete(idempotency_keys, free)
    return {target for target, key in keys.items() if key not in free}
