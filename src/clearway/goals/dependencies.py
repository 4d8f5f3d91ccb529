"""Settling dependencies: outcomes go down to dependents, and deadlines go up to preconditions.

Finishing a goal works down the graph and a new deadline works up it, so any lock that waited
here could deadlock. None does: a dependency is settled only if it and both of its goals can be
locked at once, and otherwise whatever led to it stays marked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import count, islice
from typing import Any

import sqlalchemy as sa

from clearway.db.schema import dependencies, goals
from clearway.db.settling import BATCH, After, Due
from clearway.db.sql import Select, Statement, among, by_id, first_value, locking, param
from clearway.db.transaction import Transaction
from clearway.goals import cycles
from clearway.goals.locked import LockedGoal, LockedGoals
from clearway.goals.model import GoalState
from clearway.goals.rules import Outcome, Wake, is_news, outcome_of

_d = dependencies.c


@Due
def marked_dependencies() -> Select:
    return sa.select(_d.id).where(_d.marked_at.is_not(None)).order_by(_d.marked_at)


@Due
def marked_goals() -> Select:
    return sa.select(goals.c.id).where(goals.c.marked_at.is_not(None)).order_by(goals.c.marked_at)


def _untold_dependents(of: sa.ColumnElement[bool], version: sa.ColumnElement[Any]) -> Select:
    """Dependencies that know an older outcome of the precondition."""
    return sa.select(_d.id).where(of, _d.version < version).order_by(_d.precondition_id, _d.version)


def _untold_preconditions(
    of: sa.ColumnElement[bool], deadline: sa.ColumnElement[Any], outcome: Outcome
) -> Select:
    """Dependencies that know a later deadline of the dependent."""
    return (
        sa.select(_d.id)
        .where(of, _d.outcome == outcome.value, _d.deadline > deadline)
        .order_by(_d.dependent_id, _d.outcome, _d.deadline)
    )


@Statement
def _untold() -> sa.ClauseElement:
    """For each goal, whether any dependency has yet to hear of its outcome, or its deadline."""
    oldest = sa.select(_d.version).where(_d.precondition_id == goals.c.id).order_by(_d.version)
    latest = [
        sa.select(_d.deadline)
        .where(_d.dependent_id == goals.c.id, _d.outcome == outcome.value)
        .order_by(_d.deadline.desc())
        for outcome in (Outcome.OPEN, Outcome.FAILED)
    ]
    return by_id(
        goals,
        (first_value(oldest) < goals.c.version).label("outcome"),
        *((first_value(q) > goals.c.deadline).label(f"deadline_{n}") for n, q in enumerate(latest)),
    )


def _paged(query: Select) -> Statement:
    return Statement(lambda: query.limit(param("limit")).offset(param("offset")))


_UNTOLD = (
    _paged(_untold_dependents(among(_d.precondition_id, "ids"), param("than"))),
    _paged(_untold_preconditions(among(_d.dependent_id, "ids"), param("than"), Outcome.OPEN)),
    _paged(_untold_preconditions(among(_d.dependent_id, "ids"), param("than"), Outcome.FAILED)),
)
"""The dependencies behind each column of `_untold`."""


@Statement
def _lock_dependencies() -> sa.ClauseElement:
    return locking(dependencies, _d.dependent_id, _d.precondition_id, _d.outcome)


def settle_marked_dependencies(tx: Transaction, ids: list[str], after: After) -> int:
    locked = LockedGoals(tx)
    done = _settle(locked, ids)
    locked.save()
    return done


def spread(tx: Transaction, ids: list[str], after: After) -> int:
    """Tell the neighbours of marked goals, a batch at a time and one level far.

    A mark is cleared only when, under the goal's lock, no dependency is behind. So an outcome that
    changes again while half of the dependents have been told reaches all of them.
    """
    locked = LockedGoals(tx)
    locked.lock(ids)
    marked = [goal.id for goal in locked.values() if goal.marked_at is not None]
    yielded = [locked[id_] for id_ in marked if locked[id_].unchecked is not None]
    unbroken = cycles.check(locked, yielded)
    locked.save()

    groups: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    behind = set()
    for goal_id, *untold in tx.among(_untold, marked):
        goal = locked[goal_id]
        for kind, than in enumerate((goal.version, goal.deadline, goal.deadline)):
            if untold[kind]:
                groups[kind, than].append(goal_id)
                behind.add(goal_id)
    if groups:
        # Go on past what is locked, or a batch of that would hide all that comes after it.
        stale, done = _stale(tx, groups), 0
        while done < BATCH // 2 and (batch := list(islice(stale, BATCH))):
            done += _settle(locked, batch)
        locked.save()
        behind = {goal_id for goal_id, *untold in tx.among(_untold, marked) if any(untold)}

    clear = [id_ for id_ in marked if id_ not in behind and id_ not in unbroken]
    tx.update_all(goals, clear, marked_at=None)
    return len(clear)


def _stale(tx: Transaction, groups: Mapping[tuple[int, int], list[str]]) -> Iterator[str]:
    """The dependencies that are behind. Any that a page misses keep their goal marked."""
    for (kind, than), ids in groups.items():
        for offset in count(0, BATCH):
            page = tx.column(_UNTOLD[kind], ids=ids, than=than, limit=BATCH, offset=offset)
            yield from page
            if len(page) < BATCH:
                break


def _settle(locked: LockedGoals, ids: Collection[str]) -> int:
    """Bring dependencies up to date with both of their goals, and evaluate the dependents."""
    tx = locked.tx
    rows = tx.among(_lock_dependencies, ids)
    ends = {id_ for row in rows for id_ in (row.dependent_id, row.precondition_id)}
    locked.lock(ends)
    held = locked.held_elsewhere(ends)
    updates, orphans = [], []
    told: dict[str, LockedGoal] = {}
    for row in rows:
        if row.dependent_id in held or row.precondition_id in held:
            continue
        dependent, precondition = locked.get(row.dependent_id), locked.get(row.precondition_id)
        if dependent is None:
            orphans.append(row.id)
            continue
        if precondition is None:
            outcome = Outcome.ACHIEVED if row.outcome == Outcome.ACHIEVED else Outcome.MISSING
        else:
            outcome = outcome_of(precondition.state)
            if outcome != Outcome.ACHIEVED:
                precondition.has_dependents = True
            if dependent.state != GoalState.ACHIEVED:
                locked.hasten(precondition, dependent.deadline)
        if outcome != row.outcome:
            told[dependent.id] = dependent
        if dependent.any_mode and is_news(row.outcome, outcome, proceeds=dependent.proceeds):
            dependent.wake = max(dependent.wake, Wake.NEWS.value)
        updates.append(
            {
                "id": row.id,
                "outcome": outcome.value,
                "version": precondition.version if precondition else 0,
                "deadline": dependent.deadline,
                "marked_at": None,
            }
        )
    tx.update(dependencies, updates)
    tx.delete(dependencies, orphans)
    locked.evaluate(told.values())
    return len(updates) + len(orphans)
