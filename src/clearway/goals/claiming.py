"""Leasing ready goals, the earliest deadline first. A claim commits before any handler starts."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from clearway.db.database import Database
from clearway.db.schema import goals, now, workers
from clearway.db.sql import Row, Select, Statement, among, any_row, locking, param
from clearway.db.transaction import Transaction
from clearway.goals import shortcuts
from clearway.goals.model import GoalState
from clearway.limits import MAX_DURATION
from clearway.values import MICROSECOND

NO_HORIZON = 10 * MAX_DURATION // MICROSECOND
_g = goals.c
_READY = _g.state == GoalState.WAITING_FOR_WORKER.value


class Lease(NamedTuple):
    """A claimed goal. `token` fences the attempt: only its holder can finish it."""

    deadline: int
    id: str
    token: int
    started_at: int
    attempt: int
    handler: str
    args: str | None
    kwargs: str | None
    outlets: str | None
    metadata: str | None


@dataclass(frozen=True)
class Appetite:
    """The goals that some threads can run."""

    handlers: Sequence[str]
    queues: Sequence[str] | None = None
    horizon: int = NO_HORIZON
    """Only goals that are due within this many microseconds."""
    suspects: bool | None = False
    """Only goals whose process has died under them, none of those, or (None) either kind."""
    excluding: bool = False
    """Whether `handlers` are the ones that they cannot run."""

    @property
    def params(self) -> dict[str, object]:
        return {
            "handlers": list(self.handlers),
            "listed": int(not self.excluding),
            "queues": self.queues,
            "horizon": self.horizon,
        }


def _has_handler() -> sa.ColumnElement[bool]:
    return sa.case((among(_g.handler, "handlers"), 1), else_=0) == param("listed")


def new_token() -> int:
    return secrets.randbits(63)


def _runnable(suspects: bool | None) -> list[sa.ColumnElement[bool]]:
    """A goal is still leased while a revoked attempt at it may be alive."""
    conditions = [
        _READY,
        _g.leased == sa.false(),
        _has_handler(),
        _g.deadline <= now() + param("horizon"),
    ]
    if suspects is not None:
        conditions.append(_g.crashes > 0 if suspects else _g.crashes == 0)
    return conditions


def _queues() -> Select:
    """Hop along the index from one queue to the next, without reading the goals in between."""

    def first(*conditions: sa.ColumnElement[bool]) -> sa.Label[str]:
        query = sa.select(_g.queue).where(_READY, *conditions).order_by(_g.queue).limit(1)
        return query.scalar_subquery().label("name")

    queues = sa.select(first(_g.queue >= sa.literal_column("''"))).cte(
        "queues", recursive=True, nesting=True
    )
    following = sa.select(first(_g.queue > queues.c.name)).where(queues.c.name.is_not(None))
    queues = queues.union_all(following)
    return sa.select(queues.c.name).where(queues.c.name.is_not(None))


@Statement
def _queue_after() -> sa.ClauseElement:
    query = sa.select(_g.queue).where(_READY, _g.queue > param("after", _g.queue))
    return _by_ready_index(query).order_by(_g.queue).limit(1)


def _ready_queues(tx: Transaction) -> Iterator[str]:
    """The same, one statement a hop, which is the only way in which MySQL does hop."""
    found = [""]
    while found := tx.column(_queue_after, after=found[0]):
        yield found[0]


def _by_ready_index(query: Select) -> Select:
    return query.with_hint(goals, "FORCE INDEX (clearway_goals_ready)", "mysql")


@cache
def _candidates(suspects: bool | None) -> Statement:
    query = sa.select(_g.deadline, _g.id, _g.handler).where(
        _g.queue == param("queue", _g.queue), *_runnable(suspects)
    )
    # Suspects are few and have an index of their own.
    if suspects:
        return Statement(lambda: _by_suspect_index(query).limit(param("limit")))
    return Statement(
        lambda: _by_ready_index(query).order_by(_g.deadline, _g.id).limit(param("limit"))
    )


def _by_suspect_index(query: Select) -> Select:
    return query.with_hint(goals, "FORCE INDEX (clearway_goals_suspect)", "mysql").order_by(
        _g.crashes
    )


@Statement
def _lock() -> sa.ClauseElement:
    return locking(
        goals,
        *_g["deadline", "state", "leased", "crashes", "attempts"],
        *_g["handler", "args", "kwargs", "outlets", "metadata"],
    )


@Statement
def _is_alive() -> sa.ClauseElement:
    return sa.select(workers.c.pid).where(workers.c.id == param("worker", workers.c.id))


@Statement
def _lease() -> sa.ClauseElement:
    return (
        sa.update(goals)
        .with_hint("FORCE INDEX (PRIMARY)", dialect_name="mysql")
        .where(among(_g.id, "ids"))
        .values(
            state=GoalState.RUNNING.value,
            leased=sa.true(),
            token=param("token"),
            worker=param("worker", _g.worker),
            pid=param("pid", _g.pid),
            started_at=param("now"),
            attempts=_g.attempts + 1,
            wake=0,
        )
    )


def claim(
    database: Database, appetite: Appetite, limit: int, worker: str, pid: int, token: int
) -> list[Lease]:
    """Lease up to `limit` goals. It locks with SKIP LOCKED, and passes over what it skips."""
    if appetite.suspects is False and shortcuts.apply_to(database):
        return sorted(
            map(Lease._make, shortcuts.claim(database, appetite, limit, worker, pid, token))
        )
    skipped: set[str] = set()
    leases: list[Lease] = []
    while True:
        with database.autocommit() as reader:
            ids = [row.id for row in _pick(reader, appetite, limit - len(leases), skipped)]
        if not ids:
            break
        with database.transaction() as tx:
            if not tx.rows(_is_alive, worker=worker):
                break
            won = {
                row.id: Lease(row.deadline, row.id, token, tx.now, row.attempts + 1, *row[-5:])
                for row in tx.among(_lock, ids)
                if row.state == GoalState.WAITING_FOR_WORKER
                and not row.leased
                and appetite.suspects in (None, row.crashes > 0)
            }
            if won:
                tx.run(_lease, ids=list(won), token=token, worker=worker, pid=pid, now=tx.now)
        leases += won.values()
        if len(won) == len(ids):
            break
        skipped.update(ids)
    return sorted(leases)


def _pick(tx: Transaction, appetite: Appetite, limit: int, skipped: set[str]) -> list[Row]:
    found = []
    for queue in appetite.queues or list(_ready_queues(tx)):
        found += tx.rows(
            _candidates(appetite.suspects),
            queue=queue,
            limit=limit + len(skipped),
            **appetite.params,
        )
    return [row for row in sorted(found) if row.id not in skipped][:limit]


def first_handler(tx: Transaction, appetite: Appetite) -> str | None:
    """The handler of the goal that a claim would take."""
    return next((row.handler for row in _pick(tx, appetite, 1, set())), None)


def _served(by_queue: bool) -> list[sa.ColumnElement[bool]]:
    return [_has_handler(), *([among(_g.queue, "queues")] if by_queue else [])]


def ready_for(by_queue: bool) -> Select:
    """Has a row if a worker with `handlers`, `queues` and `horizon` could run a ready goal.

    It asks queue by queue: only within one does the index end at the horizon.
    """
    queues = _queues()
    name = queues.selected_columns[0]
    due = _g.deadline <= now() + param("horizon")
    ready = sa.select(_g.id).where(_READY, _g.queue == name, due, _has_handler())
    queues = queues.where(any_row(ready.order_by(_g.deadline)))
    return queues.where(among(name, "queues")) if by_queue else queues


def running_for(by_queue: bool) -> Select:
    """The same for goals that are running, in any worker."""
    running = (_g.leased == sa.true(), _g.state == GoalState.RUNNING.value)
    return sa.select(_g.id).where(*running, *_served(by_queue)).order_by(_g.worker)


@cache
def _suspects(by_queue: bool) -> Statement:
    query = _by_suspect_index(sa.select(_g.id).where(*_runnable(True), *_served(by_queue)))
    return Statement(lambda: query.limit(param("limit")))


def count_suspects(tx: Transaction, appetite: Appetite, limit: int) -> int:
    """How many goals, up to `limit`, are waiting to be run alone."""
    return len(tx.rows(_suspects(appetite.queues is not None), limit=limit, **appetite.params))


@Statement
def _holds() -> sa.ClauseElement:
    mine = sa.select(_g.id).where(_g.id == param("goal", _g.id), _g.token == param("token"))
    return sa.select(any_row(mine.where(_g.state == GoalState.RUNNING.value)).label("holds"))


def holds(tx: Transaction, lease: Lease) -> bool:
    """Whether the attempt can still finish."""
    return bool(tx.column(_holds, goal=lease.id, token=lease.token)[0])
