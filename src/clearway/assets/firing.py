"""Looking at pending runs: firing those that are complete, and undoing those that are stale.

Both always claim the slot, exclusively and with SKIP LOCKED. That is what makes the links that
are read here all of the run's links; see `attaching`. Only slots with a mark, an expired wait or
an ended predecessor are looked at, so runs that never complete cost nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from clearway.assets import lineage
from clearway.assets.attaching import STARVED, mark_row
from clearway.assets.catalog import Active, Catalog, active, is_mine, served
from clearway.assets.consumers import Consumer, Input
from clearway.assets.emitting import delivery
from clearway.assets.model import NewEvent, OnLate
from clearway.assets.overlap import has_live_run, live_or_close
from clearway.db import schema
from clearway.db.dialect import Values
from clearway.db.schema import consumers, deliveries, events, links, runs, slot_marks, slots
from clearway.db.settling import BATCH, After, Due
from clearway.db.sql import Row, Select, Statement, among, any_row, by_id, locking, param
from clearway.db.transaction import Transaction
from clearway.goals.plans import Plan
from clearway.goals.scheduling import Draft
from clearway.values import new_id, pack, to_micros, unpack

STARVED_AFTER = 150_000
"""Microseconds for which producers may keep a marked slot locked before they are asked to wait."""
BACKFILL, BACKFILL_ALONE = "backfill", "backfill alone"
_s, _m, _l = slots.c, slot_marks.c, links.c


@Due
def marked_slots() -> Select:
    return sa.select(_m.slot_id).where(served(_m.consumer)).order_by(_m.consumer, _m.marked_at)


@Due
def expired_waits() -> Select:
    expired = (_s.wait_until.is_not(None), _s.wait_until <= schema.now())
    return sa.select(_s.id).where(*expired, served(_s.consumer)).order_by(_s.wait_until)


@Due
def released_slots() -> Select:
    released = (_s.held_at.is_not(None), sa.not_(has_live_run(_s.id)))
    return sa.select(_s.id).where(*released, served(_s.consumer)).order_by(_s.held_at)


def _outdated(consumer: sa.ColumnElement[Any], version: sa.ColumnElement[Any]) -> Select:
    query = sa.select(_s.id).where(_s.consumer == consumer, _s.version < version)
    return query.order_by(_s.version)


@Due
def changed_consumers() -> Select:
    behind = any_row(_outdated(consumers.c.id, consumers.c.version))
    return sa.select(consumers.c.id).where(is_mine(), behind).order_by(consumers.c.id)


@Statement
def _outdated_slots() -> sa.ClauseElement:
    return _outdated(param("consumer", _s.consumer), param("version")).limit(BATCH)


@Statement
def _lock_slots() -> sa.ClauseElement:
    return locking(slots, *(column for column in _s if column.name != "id"))


@Statement
def _marks() -> sa.ClauseElement:
    return sa.select(slot_marks).where(among(_m.slot_id, "ids"))


@Statement
def _arrived() -> sa.ClauseElement:
    """Enough of the links to judge a run, however often each key was emitted."""
    summary = (sa.func.min(_l.version).label("version"), sa.func.min(_l.created_at).label("first"))
    keys = (_l.run_id, _l.asset, _l.upstream_key)
    return sa.select(*keys, *summary).where(among(_l.run_id, "ids")).group_by(*keys)


@Statement
def links_of_runs() -> sa.ClauseElement:
    columns = _l["id", "run_id", "created_at", "event_id", "asset", "upstream_key"]
    return sa.select(*columns).where(among(_l.run_id, "ids"))


@Statement
def _catching_up() -> sa.ClauseElement:
    """Whether anything from before `until` is still on its way to the consumer."""
    name, until, s = consumers.c.id, param("until"), schema.subscriptions.c
    unoffered = sa.select(events.c.id).where(
        events.c.asset == s.asset, events.c.epoch < s.epoch, events.c.created_at <= until
    )
    owed = sa.select(deliveries.c.id).where(
        deliveries.c.consumer == name, deliveries.c.created_at <= until
    )
    return by_id(
        consumers,
        any_row(_outdated(name, consumers.c.version)),
        any_row(
            sa.select(s.id).where(s.consumer == name, any_row(unoffered.order_by(events.c.epoch)))
        ),
        any_row(owed.order_by(deliveries.c.created_at)),
    )


def as_input(link: Row) -> Input:
    return Input(link.created_at, link.event_id, link.asset, link.upstream_key)


def stored_inputs(text: str | None) -> list[Input]:
    return [Input(*entry) for entry in unpack(text, [])]


def run_date(slot: Row) -> int | None:
    date: int | None = slot.key_date
    return date if date is not None or slot.dates_conflict else slot.event_date


def counts_earlier_inputs(consumer: Consumer, slot: Row) -> bool:
    return not (slot.has_fired and consumer.late_rule(slot.partition_key) is OnLate.WAIT)


@dataclass
class _Pending:
    """A locked slot, and what is to become of it."""

    slot: Row
    active: Active
    inputs: list[Input]
    backfill: str | None
    arrived: list[Row] = field(default_factory=list)
    changes: Values = field(default_factory=dict)

    def set(self, **values: Any) -> None:
        self.changes |= values

    def start_anew(self) -> None:
        self.set(run_id=new_id(), event_date=None, dates_conflict=False)
        self.set(wait_until=None, held_at=None)

    def update(self) -> Values:
        self.set(backfill=self.backfill, inputs=pack(self.inputs) if self.inputs else None)
        return {k: v for k, v in self.changes.items() if v != getattr(self.slot, k)}


class Firing:
    def __init__(self, catalog: Catalog, default_deadline: timedelta) -> None:
        self.catalog, self.default_deadline = catalog, default_deadline

    def refresh(self, tx: Transaction, names: list[str], after: After) -> int:
        """Bring a batch of slots over to their consumer's new definition."""
        ids: list[str] = []
        for name, (_, version) in active(tx, self.catalog, names).items():
            if len(ids) < BATCH:
                ids += tx.column(_outdated_slots, consumer=name, version=version)
        self.look(tx, ids, after)
        return 0

    def look(self, tx: Transaction, ids: list[str], after: After) -> int:
        locked = tx.by_id(_lock_slots, set(ids))
        # Read after the locks: no link can then be newer than the definition that is found here.
        mine = active(tx, self.catalog, {slot.consumer for slot in locked.values()})
        pending = {
            id_: _Pending(slot, mine[slot.consumer], stored_inputs(slot.inputs), slot.backfill)
            for id_, slot in locked.items()
            if slot.consumer in mine
        }
        marks = tx.among(_marks, set(ids))
        _ask_for_room(tx, [mark for mark in marks if mark.slot_id not in locked])
        _take_marks(tx, [mark for mark in marks if mark.slot_id in pending], pending)
        by_run = {run.slot.run_id: run for run in pending.values()}
        for row in tx.among(_arrived, by_run):
            by_run[row.run_id].arrived.append(row)

        _undo_stale(tx, pending.values())
        ready = [run for run in pending.values() if _is_ready(tx, run)]
        live = live_or_close(tx, [run.slot.id for run in ready if run.slot.has_fired])
        for run in ready:
            if run.slot.id in live:
                run.set(held_at=run.slot.held_at or tx.now, wait_until=None)
        self._fire(tx, [run for run in ready if run.slot.id not in live])
        updates = [
            {"id": id_, **changes} for id_, run in pending.items() if (changes := run.update())
        ]
        tx.update(slots, updates)
        return sum(id_ in pending for id_ in ids) if tx.changed else 0

    def _fire(self, tx: Transaction, ready: list[_Pending]) -> None:
        consumed = defaultdict(list)
        for link in tx.among(links_of_runs, [run.slot.run_id for run in ready]):
            consumed[link.run_id].append(as_input(link))
        drafts, rows = [], []
        for run in ready:
            slot, consumer, key = run.slot, run.active.consumer, run.slot.partition_key
            own = consumed[slot.run_id]
            run.inputs = consumer.latest([*run.inputs, *own])
            counted = run.inputs if run.backfill or counts_earlier_inputs(consumer, slot) else own
            missing = consumer.judge(key, ((entry.asset, entry.key) for entry in counted)).missing
            date = run_date(slot._replace(**run.changes))
            kwargs = {"run_id": slot.run_id, "partition_key": key}
            plan = Plan(consumer.name, consumer.queue, kwargs=kwargs)
            # Events that came on their own are passed on, whatever a backfill asked for.
            if run.backfill != BACKFILL_ALONE or own:
                lineage.set_outlets(plan, [NewEvent(a, key, date) for a in consumer.outlets])
            due_in = self.default_deadline if consumer.deadline is None else consumer.deadline
            drafts.append(Draft(plan, tx.now, to_micros(due_in, tx.now)))
            rows.append(
                {
                    "id": slot.run_id,
                    "slot_id": slot.id,
                    "consumer": consumer.name,
                    "partition_key": key,
                    "partition_date": date,
                    "goal_id": plan._id,
                    "inputs": pack(run.inputs),
                    "missing": pack(missing),
                    "open": True,
                    "fired_at": tx.now,
                    "retained_at": tx.now,
                }
            )
            run.start_anew()
            run.set(has_fired=True)
            run.backfill = None
        lineage.store(tx, drafts)
        tx.insert(runs, rows)


def _ask_for_room(tx: Transaction, marks: list[Row]) -> None:
    """Shared locks that overlap without end would never let a firing in."""
    asked = {mark.slot_id for mark in marks if mark.reason == STARVED}
    waiting = {m.slot_id: m.consumer for m in marks if m.marked_at < tx.now - STARVED_AFTER}
    rows = [mark_row(id_, c, tx.now, STARVED, ()) for id_, c in waiting.items() if id_ not in asked]
    tx.insert(slot_marks, rows)


def _take_marks(tx: Transaction, marks: list[Row], pending: dict[str, _Pending]) -> None:
    for mark in marks:
        run = pending[mark.slot_id]
        if mark.carried is not None:
            consumer, key = run.active.consumer, run.slot.partition_key
            carried = stored_inputs(mark.carried)
            run.inputs = consumer.latest([*run.inputs, *carried])
            if not all(consumer.maps_to(entry, key) for entry in carried):
                run.slot = run.slot._replace(version=0)  # The definition has changed again.
        if mark.reason in (BACKFILL, BACKFILL_ALONE) and run.backfill != BACKFILL:
            run.backfill = mark.reason
    tx.delete(slot_marks, [mark.id for mark in marks])


def _undo_stale(tx: Transaction, pending: Collection[_Pending]) -> None:
    """Hand what an earlier definition gathered to the active one, to be mapped again."""
    owed, stale = [], {}
    for run in pending:
        (consumer, version), key = run.active, run.slot.partition_key
        if run.slot.version < version:
            run.set(version=version, key_date=consumer.date_for(key))
            if run.inputs:
                owed.append(delivery(consumer.name, 0, carried=pack(run.inputs)))
                run.inputs = [entry for entry in run.inputs if consumer.maps_to(entry, key)]
        if any(row.version < version for row in run.arrived):
            stale[run.slot.run_id] = consumer.name
            run.arrived = []
            run.start_anew()
    undone = tx.among(links_of_runs, stale)
    owed += [delivery(stale[row.run_id], row.created_at, event_id=row.event_id) for row in undone]
    tx.delete(links, [row.id for row in undone])
    tx.insert(deliveries, owed)


def _is_ready(tx: Transaction, run: _Pending) -> bool:
    """Whether to fire. If not, note until when the run may wait."""
    slot, consumer = run.slot, run.active.consumer
    if run.backfill:
        return True
    run.set(held_at=None, wait_until=None)
    if not run.arrived:
        return False
    if slot.has_fired and consumer.late_rule(slot.partition_key) is not OnLate.WAIT:
        return True
    arrived = [(row.asset, row.upstream_key) for row in run.arrived]
    if counts_earlier_inputs(consumer, slot):
        arrived += [(entry.asset, entry.key) for entry in run.inputs]
    if consumer.judge(slot.partition_key, arrived).complete:
        return True
    if consumer.max_wait is None:
        return False
    until = min(row.first for row in run.arrived) + consumer.max_wait
    run.set(wait_until=until)
    # Events that came in time belong in this run, also when the engine is behind with them.
    return until <= tx.now and not any(
        tx.rows(_catching_up, ids=[consumer.name], until=until)[0][1:]
    )
