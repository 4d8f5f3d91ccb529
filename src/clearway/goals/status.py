"""Figures that tell an operator how the work as a whole stands."""

from __future__ import annotations

from typing import NamedTuple

import sqlalchemy as sa

from clearway.db.schema import goals, now
from clearway.db.sql import Replanned
from clearway.db.transaction import Transaction
from clearway.goals.leases import live_workers
from clearway.goals.model import GoalState
from clearway.goals.rules import FINISHED
from clearway.goals.why import what_workers_lack

_g = goals.c


class Unserved(NamedTuple):
    """Ready goals that no live worker will run."""

    handler: str
    queue: str
    goals: int
    reason: str


@Replanned
def _ready() -> sa.ClauseElement:
    return (
        sa.select(_g.handler, _g.queue, sa.func.count().label("number"))
        .where(_g.state == GoalState.WAITING_FOR_WORKER.value)
        .group_by(_g.handler, _g.queue)
    )


def unserved(tx: Transaction) -> list[Unserved]:
    workers = live_workers(tx)
    return [
        Unserved(handler, queue, number, lack)
        for handler, queue, number in sorted(tx.rows(_ready))
        if (lack := what_workers_lack(handler, queue, workers))
    ]


@Replanned
def _overdue() -> sa.ClauseElement:
    unfinished = _g.state.not_in(sorted(state.value for state in FINISHED))
    return sa.select(sa.func.count().label("number")).where(unfinished, _g.deadline < now())


def count_overdue(tx: Transaction) -> int:
    return int(tx.column(_overdue)[0])
