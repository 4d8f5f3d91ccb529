"""Purging events, runs and producers. What completeness needs stays, in slots and arrivals."""

from __future__ import annotations

import sqlalchemy as sa

from clearway.assets.emitting import key_id, of_events
from clearway.assets.lineage import present
from clearway.db.schema import (
    arrivals,
    consumers,
    deliveries,
    events,
    links,
    producers,
    rejections,
    runs,
    slots,
    subscriptions,
)
from clearway.db.settling import After
from clearway.db.sql import Select, Statement, among, any_row, by_id, locking
from clearway.db.transaction import Transaction
from clearway.goals.retention import past_retention, release_keys, unachieved
from clearway.values import new_id

_e, _l, _s = events.c, links.c, slots.c


old_events = past_retention(events, _e.retained_at == _e.created_at)
old_runs = past_retention(runs, runs.c.retained_at == runs.c.fired_at)
old_producers = past_retention(producers)


def _is_active(consumer: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    query = sa.select(consumers.c.id).where(consumers.c.id == consumer)
    return any_row(query.where(consumers.c.active == sa.true()))


def is_unoffered() -> sa.ColumnElement[bool]:
    """Whether an event is still owed to a subscription."""
    newer = sa.select(subscriptions.c.id).where(
        subscriptions.c.asset == _e.asset, subscriptions.c.epoch > _e.epoch
    )
    return sa.or_(_e.marked_at.is_not(None), any_row(newer))


@Statement
def _lock_events() -> sa.ClauseElement:
    return locking(events, *_e["asset", "partition_key", "partition_id", "idempotency_key"])


def _pending(*conditions: sa.ColumnElement[bool]) -> Select:
    """A link's slot, if its run is pending."""
    return sa.select(_s.id).where(_s.id == _l.slot_id, _s.run_id == _l.run_id, *conditions)


@Statement
def _retired_slots() -> sa.ClauseElement:
    """Where these events are in the pending runs of retired consumers."""
    retired = _pending(sa.not_(_is_active(_s.consumer)))
    return sa.select(_l.slot_id).where(among(_l.event_id, "ids"), any_row(retired))


@Statement
def _emptied_slots() -> sa.ClauseElement:
    linked = sa.select(_l.id).where(_l.run_id == _s.run_id).order_by(_l.run_id)
    return by_id(slots).where(sa.not_(any_row(linked)))


@Statement
def _still_needed() -> sa.ClauseElement:
    """One snapshot, since firing and undoing move an event between these without locking it.

    A pending run gives its events up only under the claim of its slot: one that began to fire
    before its consumer was retired may be about to commit.
    """
    pending = _pending(sa.or_(_is_active(_s.consumer), sa.not_(among(_s.id, "claimed"))))
    unfinished = sa.select(runs.c.id).where(runs.c.id == _l.run_id, unachieved(runs.c.goal_id))
    in_use = sa.select(_l.id).where(
        _l.event_id == _e.id, sa.or_(any_row(pending), any_row(unfinished))
    )
    owed = sa.select(deliveries.c.id).where(
        deliveries.c.event_id == _e.id, _is_active(deliveries.c.consumer)
    )
    return by_id(events).where(sa.or_(is_unoffered(), any_row(in_use), any_row(owed)))


def purge_events(tx: Transaction, ids: list[str], after: After) -> int:
    rows = tx.by_id(_lock_events, ids)
    claimed = tx.lock(slots, {row.slot_id for row in tx.among(_retired_slots, rows)})
    needed = tx.by_id(_still_needed, rows, claimed=claimed)
    tx.update_all(events, needed, retained_at=tx.now)
    doomed = {id_: row for id_, row in rows.items() if id_ not in needed}
    keys = {i: key_id(r.asset, r.idempotency_key) for i, r in doomed.items() if r.idempotency_key}
    for id_ in release_keys(tx, keys):
        del doomed[id_]
    for table in (links, deliveries, rejections):
        rows_of_doomed = tx.among(of_events(table, "id"), doomed)
        tx.delete(table, tx.lock(table, [row.id for row in rows_of_doomed]))
    tx.update_all(slots, tx.by_id(_emptied_slots, claimed), event_date=None, dates_conflict=False)
    arrived = {row.partition_id for row in doomed.values() if row.partition_key is not None}
    arrived -= {row[0] for row in tx.among(present(arrivals), arrived)}
    tx.insert(arrivals, [{"id": new_id(), "partition_id": id_} for id_ in arrived])
    tx.delete(events, doomed)
    return len(needed) + len(doomed)


@Statement
def _needed_runs() -> sa.ClauseElement:
    linked = sa.select(_l.id).where(_l.run_id == runs.c.id).order_by(_l.run_id)
    return by_id(runs).where(sa.or_(unachieved(runs.c.goal_id), any_row(linked)))


@Statement
def _needed_producers() -> sa.ClauseElement:
    return by_id(producers).where(unachieved(producers.c.goal_id))


def _purge(table: sa.Table, still_needed: Statement, tx: Transaction, ids: list[str]) -> int:
    locked = tx.lock(table, ids)
    needed = tx.by_id(still_needed, locked)
    tx.update_all(table, needed, retained_at=tx.now)
    tx.delete(table, [id_ for id_ in locked if id_ not in needed])
    return len(locked)


def purge_runs(tx: Transaction, ids: list[str], after: After) -> int:
    return _purge(runs, _needed_runs, tx, ids)


def purge_producers(tx: Transaction, ids: list[str], after: After) -> int:
    return _purge(producers, _needed_producers, tx, ids)
