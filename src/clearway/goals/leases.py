"""Workers' leases, and taking goals back from workers that have lost theirs.

A goal is leased for as long as its worker's row exists. Reclaiming is a sweep over stored state,
so whatever interrupts it, the next sweep goes on.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from clearway.db.database import Database
from clearway.db.schema import goals, meta, now, workers
from clearway.db.settling import After, Due
from clearway.db.sql import Row, Select, Statement, any_row, by_id, locking, param
from clearway.db.transaction import Transaction
from clearway.goals.finishing import Limits, Report, finish
from clearway.goals.locked import session_tag
from clearway.goals.logs import log_failure
from clearway.goals.model import AttemptOutcome
from clearway.values import pack, to_datetime, unpack

ANY_HANDLER = ""
"""Among a worker's handlers: it looks names up as it meets them. No real name is empty."""
_w, _g = workers.c, goals.c


@dataclass(frozen=True)
class Worker:
    """A running `clearway worker`."""

    name: str
    host: str
    pid: int
    queues: list[str] | None
    handlers: list[str]
    fingerprints: dict[str, str]
    started_at: datetime

    def has(self, handler: str) -> bool:
        return handler in self.handlers or ANY_HANDLER in self.handlers

    def serves(self, handler: str, queue: str) -> bool:
        return self.has(handler) and (self.queues is None or queue in self.queues)


def register(
    database: Database,
    name: str,
    *,
    host: str,
    pid: int,
    queues: Sequence[str] | None,
    handlers: Sequence[str],
    fingerprints: Mapping[str, str],
    lease: int,
) -> None:
    with database.transaction() as tx:
        row = {
            "id": name,
            "host": host,
            "pid": pid,
            "queues": None if queues is None else pack(queues),
            "handlers": pack(handlers),
            "fingerprints": pack(fingerprints),
            "started_at": tx.now,
            "expires_at": tx.now + lease,
        }
        tx.insert_missing(workers, [row])


@Statement
def _extend() -> sa.ClauseElement:
    later = sa.case((_w.expires_at > param("until"), _w.expires_at), else_=param("until"))
    return sa.update(workers).where(_w.id == param("name", _w.id)).values(expires_at=later)


def note(database: Database, name: str, lease: int) -> None:
    """On SQLite, show that the worker lives while somebody's write keeps `renew` waiting."""
    with database.autocommit() as tx:
        tx.dialect.note_lease(name, tx.now + lease)


def renew(database: Database, name: str, lease: int) -> bool:
    """False if the lease is lost for good. It locks only the worker's own row."""
    with database.autocommit() as tx:
        return tx.run(_extend, name=name, until=tx.now + lease) > 0


@Statement
def _move_clock() -> sa.ClauseElement:
    moved = meta.c.clock_offset + param("by")
    return sa.update(meta).where(meta.c.id == 1).values(clock_offset=moved)


def advance_clock(tx: Transaction, by: int, keeping: Sequence[str]) -> None:
    """Move the engine's clock on, and with it the leases of the workers in `keeping`."""
    for row in tx.rows(_workers):
        if row.id in keeping:
            until = max(row.expires_at, tx.dialect.noted_lease(row.id)) + by
            tx.run(_extend, name=row.id, until=until)
    tx.run(_move_clock, by=by)
    tx.notify()


def unregister(database: Database, name: str) -> None:
    database.dialect.note_lease(name, None)
    with database.transaction() as tx:
        tx.delete(workers, [name])


@Statement
def _workers() -> sa.ClauseElement:
    return sa.select(workers).order_by(_w.id)


def _is_live(tx: Transaction, row: Row) -> bool:
    return bool(row.expires_at > tx.now or tx.dialect.noted_lease(row.id) > tx.now)


def live_workers(tx: Transaction) -> list[Worker]:
    return [
        Worker(
            row.id,
            row.host,
            row.pid,
            unpack(row.queues),
            unpack(row.handlers),
            unpack(row.fingerprints),
            to_datetime(row.started_at),
        )
        for row in tx.rows(_workers)
        if _is_live(tx, row)
    ]


@Due
def expired_workers() -> Select:
    return sa.select(_w.id).where(_w.expires_at <= now()).order_by(_w.id)


@Statement
def _lock_workers() -> sa.ClauseElement:
    return locking(workers, _w.expires_at, lock="delete")


def expire(tx: Transaction, names: list[str], after: After) -> int:
    dead = [row.id for row in tx.among(_lock_workers, names) if not _is_live(tx, row)]
    tx.delete(workers, dead)
    for name in dead:
        tx.dialect.note_lease(name, None)
    return len(dead)


def _leased(*conditions: sa.ColumnElement[bool]) -> Select:
    return sa.select(_g.id).where(_g.leased == sa.true(), *conditions).order_by(_g.worker)


def _is_orphan() -> sa.ColumnElement[bool]:
    return sa.not_(any_row(sa.select(_w.id).where(_w.id == _g.worker)))


@Due
def orphans() -> Select:
    return _leased(_is_orphan())


@Statement
def _orphan_leases() -> sa.ClauseElement:
    columns = _g["token", "handler", "attempts", "worker", "crashes", "leased"]
    return by_id(goals, *columns, _is_orphan().label("orphan"))


def reclaim(limits: Limits, tx: Transaction, ids: list[str], after: After) -> int:
    """Take goals back from workers that are gone.

    Such a worker may only be stopped or cut off, with a transaction open. Its session is ended
    first, since it may hold the application's rows, and even the goal's.
    """
    rows = [row for row in tx.among(_orphan_leases, ids) if row.leased and row.orphan]
    if not rows:
        return len(ids)
    end_sessions(tx, rows)
    return len(ids) - take_back(tx, rows, _lease_lost, limits, after)


def _lease_lost(row: Row) -> Report:
    message = f"worker {row.worker} lost its lease"
    return Report(row.id, row.token, AttemptOutcome.CRASHED, message=message, alone=row.crashes > 0)


def end_sessions(tx: Transaction, rows: Sequence[Row]) -> None:
    """End the open transactions of these goals' attempts."""
    tx.dialect.end_sessions(tx, [session_tag(row.id, row.token) for row in rows])


def take_back(
    tx: Transaction,
    rows: Sequence[Row],
    judge: Callable[[Row], Report],
    limits: Limits,
    after: After,
) -> int:
    """Report on attempts that cannot do so themselves. Return how many were locked, and remain."""
    reports = [judge(row) for row in rows]
    finished = finish(tx, reports, limits, wait=False)
    after += [
        partial(log_failure, report, row.handler, row.attempts)
        for row, report in zip(rows, reports, strict=True)
        if report.outcome is not None and row.id in finished.accepted
    ]
    return len(finished.skipped)


@Statement
def _leased_by() -> sa.ClauseElement:
    query = _leased(_g.worker == param("worker", _g.worker), _g.pid == param("pid", _g.pid))
    return query.add_columns(_g.token, _g.handler, _g.attempts)


def leased_by(tx: Transaction, worker: str, pid: int) -> list[Row]:
    """The id, token, handler and attempts of each goal that one process has leased."""
    return tx.rows(_leased_by, worker=worker, pid=pid)
