"""Looking at pending runs: firing those that are complete, and undoing those that are stale.

Both always claim the slot, exclusively and with SKIP LOCKED. That is what makes the links that
are read here all of the run's links; see `attaching`. Only slots with a mark, an expired wait or
an ended predecessor are looked at, so runs that never complete cost nothing.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from clearway.assets import lineage
from clearway.assets.attaching import STARVED, mark_row
from clearway.assets.catalog import Catalog, active, served
from clearway.assets.consumers import Input
from clearway.assets.model import NewEvent, OnLate
from clearway.assets.overlap import has_live_run, live_or_close
from clearway.assets.pending import (
    Pending,
    as_input,
    counts_earlier_inputs,
    links_of_runs,
    packed_inputs,
    packed_missing,
    run_date,
    stored_inputs,
)
from clearway.assets.redefining import catching_up, is_behind, outdated_slots, undo_stale
from clearway.db import schema
from clearway.db.schema import links, runs, slot_marks, slots
from clearway.db.settling import BATCH, After, Due
from clearway.db.sql import Row, Select, Statement, among, locking
from clearway.db.transaction import Transaction
from clearway.goals.plans import Plan
from clearway.goals.scheduling import Draft
from clearway.values import SECOND, to_micros, unpack

JUDGE_AGAIN_AFTER = 60 * SECOND
"""How long a run rests after its window or wait policy has raised."""
STARVED_AFTER = 150_000
"""Microseconds for which producers may keep a marked slot locked before they are asked to wait."""
BACKFILL, BACKFILL_ALONE = "backfill", "backfill alone"
logger = logging.getLogger("clearway")
_s, _m, _l = slots.c, slot_marks.c, links.c


@Due
def marked_slots() -> Select:
    return sa.select(_m.slot_id).where(served(_m.consumer)).order_by(_m.consumer, _m.marked_at)


@Due
def expired_waits() -> Select:
    expired = (_s.wait_until.is_not(None), _s.wait_until <= schema.now())
    caught_up = sa.not_(is_behind(_s.consumer, _s.wait_until))
    return sa.select(_s.id).where(*expired, served(_s.consumer), caught_up).order_by(_s.wait_until)


@Due
def released_slots() -> Select:
    released = (_s.held_at.is_not(None), sa.not_(has_live_run(_s.id)))
    return sa.select(_s.id).where(*released, served(_s.consumer)).order_by(_s.held_at)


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


class Firing:
    def __init__(self, catalog: Catalog, default_deadline: timedelta) -> None:
        self.catalog, self.default_deadline = catalog, default_deadline

    def refresh(self, tx: Transaction, names: list[str], after: After) -> int:
        """Bring a batch of slots over to their consumer's new definition."""
        ids: list[str] = []
        for name, (_, version) in active(tx, self.catalog, names).items():
            if len(ids) < BATCH:
                ids += tx.column(outdated_slots, consumer=name, version=version)
        self.look(tx, ids, after)
        return 0

    def look(self, tx: Transaction, ids: list[str], after: After) -> int:
        locked = tx.by_id(_lock_slots, set(ids))
        # Read after the locks: no link can then be newer than the definition that is found here.
        mine = active(tx, self.catalog, {slot.consumer for slot in locked.values()})
        pending = {
            id_: Pending(slot, mine[slot.consumer], stored_inputs(slot.inputs), slot.backfill)
            for id_, slot in locked.items()
            if slot.consumer in mine
        }
        marks = tx.among(_marks, set(ids))
        _ask_for_room(tx, [mark for mark in marks if mark.slot_id not in locked])
        _take_marks(tx, [mark for mark in marks if mark.slot_id in pending], pending)
        by_run = {run.slot.run_id: run for run in pending.values()}
        for row in tx.among(_arrived, by_run):
            by_run[row.run_id].arrived.append(row)

        undo_stale(tx, pending.values())
        ready = _ready(tx, pending.values())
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

    def _fire(self, tx: Transaction, ready: list[Pending]) -> None:
        consumed = defaultdict(list)
        for link in tx.among(links_of_runs, [run.slot.run_id for run in ready]):
            consumed[link.run_id].append(as_input(link))
        drafts, rows = [], []
        for run in ready:
            slot, consumer, key = run.slot, run.active.consumer, run.slot.partition_key
            own = consumed[slot.run_id]
            every = [*run.inputs, *own]
            run.inputs = consumer.latest(every)
            counted = every if run.backfill or counts_earlier_inputs(consumer, slot) else own
            missing = consumer.missing(key, counted)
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
                    "inputs": packed_inputs(run.inputs),
                    "missing": packed_missing(missing),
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
    rows = [mark_row(id_, c, tx.now, STARVED) for id_, c in waiting.items() if id_ not in asked]
    tx.insert(slot_marks, rows)


def _take_marks(tx: Transaction, marks: list[Row], pending: dict[str, Pending]) -> None:
    for mark in marks:
        run = pending[mark.slot_id]
        if mark.carried is not None:
            version, carried = unpack(mark.carried)
            run.inputs = run.active.consumer.latest([*run.inputs, *map(Input._make, carried)])
            # The version tells whether to map them again. Asking the mapper might never end.
            run.slot = run.slot._replace(version=min(version, run.slot.version))
        if mark.reason in (BACKFILL, BACKFILL_ALONE) and run.backfill != BACKFILL:
            run.backfill = mark.reason
    tx.delete(slot_marks, [mark.id for mark in marks])


def _ready(tx: Transaction, pending: Collection[Pending]) -> list[Pending]:
    """The runs to fire: those that are complete, and those that are to go with what they have.

    What came in time belongs in the latter, also when the engine is behind with it.
    """
    complete, overdue = [], defaultdict(list)
    for run in pending:
        is_complete, until = _judge(tx, run)
        run.set(held_at=None, wait_until=until)
        if is_complete:
            complete.append(run)
        elif until is not None and until <= tx.now:
            overdue[run.slot.consumer, until].append(run)
    caught_up = {
        run.slot.id: run
        for (name, until), group in overdue.items()
        if not tx.column(catching_up, consumer=name, until=until)[0]
        for run in group
    }
    # Inputs are carried to a slot without its lock, so more may have come meanwhile.
    late = {mark.slot_id for mark in tx.among(_marks, caught_up) if mark.carried is not None}
    return complete + [run for id_, run in caught_up.items() if id_ not in late]


def _judge(tx: Transaction, run: Pending) -> tuple[bool, int | None]:
    """Whether the run is complete. If not, until when it may wait."""
    slot, consumer = run.slot, run.active.consumer
    if run.backfill:
        return False, min(slot.wait_until or tx.now, tx.now)
    if not run.arrived:
        return False, None
    if slot.has_fired and consumer.late_rule(slot.partition_key) is not OnLate.WAIT:
        return True, None
    arrived = [(row.asset, row.upstream_key) for row in run.arrived]
    if counts_earlier_inputs(consumer, slot):
        arrived += [(entry.asset, entry.key) for entry in run.inputs]
    verdict = consumer.judge(slot.partition_key, arrived)
    if verdict.complete:
        return True, None
    limits = []
    if verdict.failure:
        logger.warning("%s cannot judge %r: %s", consumer.name, slot.partition_key, verdict.failure)
        limits.append(tx.now + JUDGE_AGAIN_AFTER)
    if consumer.max_wait is not None:
        limits.append(min(row.first for row in run.arrived) + consumer.max_wait)
    return False, min(limits, default=None)
