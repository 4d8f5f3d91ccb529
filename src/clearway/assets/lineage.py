"""Goals that wait for partitions, and deadlines that flow to the goals that produce them.

A wanted partition is one goal without a handler, achieved on arrival. It depends on every goal
that helps to produce it, which is all that `goals` needs to move deadlines there. Those
dependencies never hold it back: it proceeds on failure, and its arrival achieves it regardless.

Producers are found by following each outlet *forward* through the consumers' mappers, so any
mapper works, and so does any spelling of a key.

Callers only insert. A wait, an event and a producer are each looked at after their own commit,
so of any two that race, the later look sees both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import sqlalchemy as sa

from clearway.assets.catalog import of_subscriber, subscribers, subscriptions_behind
from clearway.assets.consumers import Consumer
from clearway.assets.emitting import delivery
from clearway.assets.model import Asset, EventRow, NewEvent, Partition, partition_id
from clearway.db import schema
from clearway.db.dialect import Values
from clearway.db.schema import arrivals, deliveries, events, goals, mutexes, producers, waits
from clearway.db.settling import After, Due
from clearway.db.sql import Select, Statement, among, by_id, locking
from clearway.db.transaction import Transaction
from clearway.errors import InvalidInputError, UnmappableKeyError
from clearway.goals import scheduling
from clearway.goals.finishing import add_dependencies
from clearway.goals.locked import LockedGoals
from clearway.goals.model import PARTITION_QUEUE, GoalState
from clearway.goals.plans import Plan, listed
from clearway.goals.retention import unachieved
from clearway.limits import (
    MAX_DEADLINE_HOPS,
    MAX_OUTLET_BYTES,
    MAX_OUTLETS,
    MAX_PRECONDITIONS,
    PRECONDITION_BYTES,
)
from clearway.values import LATEST, SECOND, new_id, pack, past_limit, unpack

NO_DEADLINE = LATEST - 365 * 86_400 * SECOND
_p, _w = producers.c, waits.c


def partitions(given: Iterable[object] | None) -> list[Partition]:
    found = listed(given, "precondition_assets", MAX_PRECONDITIONS)
    for item in found:
        if not isinstance(item, Partition):
            raise InvalidInputError(
                f"precondition_assets takes asset.partition(key), not {type(item).__name__}"
            )
    return list(dict.fromkeys(found))


def _as_outlet(outlet: object) -> NewEvent:
    if isinstance(outlet, Partition):
        return outlet.asset.event(outlet.key)
    if isinstance(outlet, Asset):
        return outlet.event()
    if isinstance(outlet, NewEvent) and outlet._idempotency_key is None:
        return outlet
    raise InvalidInputError(
        "outlets takes an Asset, asset.partition(key), or asset.event(...) without an "
        f"idempotency_key, not {type(outlet).__name__}"
    )


def declare_outlets(plan: Plan, given: Iterable[object]) -> None:
    """Check the outlets that a caller names, and set them."""
    outlets = listed(given, "outlets", MAX_OUTLETS, most_bytes=MAX_OUTLET_BYTES)
    set_outlets(plan, [_as_outlet(outlet) for outlet in outlets])
    size = len(plan._packed_outlets or "")
    if size > MAX_OUTLET_BYTES:
        raise past_limit("outlets", MAX_OUTLET_BYTES, "bytes in all")
    plan._size += size + PRECONDITION_BYTES * len(outlets)


def set_outlets(plan: Plan, outlets: Sequence[NewEvent]) -> None:
    if outlets:
        plan._outlets, plan._has_options = outlets, True
        plan._packed_outlets = pack([[e._asset, e._key, e._date, e._extra] for e in outlets])


def outlet_events(packed: str | None, now: int) -> list[EventRow]:
    """What a goal emits when it is achieved."""
    return [EventRow.of(NewEvent(*entry), now) for entry in unpack(packed, [])]


def store(tx: Transaction, drafts: Sequence[scheduling.Draft]) -> None:
    """Store goals, with what they wait for and what they produce. Inserts only."""
    wanted: list[Partition] = []
    produced = []
    for draft in scheduling.store(tx, drafts):
        wanted += draft.plan._partitions
        for outlet in draft.plan._outlets:
            if outlet._key is not None:
                produced.append(_producer(tx, draft.id, outlet._asset, outlet._key))
    want(tx, wanted)
    tx.insert(producers, produced)


def want(tx: Transaction, wanted: Iterable[Any]) -> None:
    tx.insert(waits, [_wait(tx, p.asset.name, p.key, wanted=True) for p in set(wanted)])


def _wait(tx: Transaction, asset: str, key: str | None, *, wanted: bool) -> Values:
    return {
        "id": new_id(),
        "asset": asset,
        "partition_key": key,
        "wanted": wanted,
        "marked_at": tx.now,
    }


def _producer(tx: Transaction, goal_id: str, asset: str, key: str, source: Any = None) -> Values:
    return {
        "id": new_id(),
        "goal_id": goal_id,
        "asset": asset,
        "partition_key": key,
        "partition_id": partition_id(asset, key),
        "depth": source.depth + 1 if source else 0,
        "source_asset": source.asset if source else None,
        "source_key": source.partition_key if source else None,
        "epoch": 0,
        "marked_at": tx.now,
        "retained_at": tx.now,
    }


@Statement
def _unachieved() -> sa.ClauseElement:
    return by_id(goals).where(goals.c.state != GoalState.ACHIEVED.value)


def note_arrivals(tx: Transaction, rows: Iterable[EventRow]) -> None:
    arrived = {
        partition_id(r.asset, r.partition_key): r for r in rows if r.partition_key is not None
    }
    awaited = [arrived[id_] for id_ in tx.by_id(_unachieved, arrived)]
    tx.insert(waits, [_wait(tx, row.asset, row.partition_key, wanted=False) for row in awaited])


@Due
def marked_waits() -> Select:
    return sa.select(_w.id).order_by(_w.marked_at)


@Statement
def _lock_waits() -> sa.ClauseElement:
    return locking(waits, *_w["asset", "partition_key", "wanted"])


@cache
def present(table: sa.Table) -> Statement:
    """Which of some partitions have a row in `table`."""
    query = sa.select(table.c.partition_id).where(among(table.c.partition_id, "ids")).distinct()
    return Statement(lambda: query)


def arrived_among(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Events are read first, because retention turns one into an arrival, and never back."""
    return {row[0] for table in (events, arrivals) for row in tx.among(present(table), ids)}


@Statement
def producers_of() -> sa.ClauseElement:
    """The goals that are yet to contribute to these partitions."""
    columns = _p["partition_id", "goal_id", "source_asset", "source_key"]
    return sa.select(*columns).where(among(_p.partition_id, "ids"), unachieved(_p.goal_id))


def resolve_waits(tx: Transaction, ids: list[str], after: After) -> int:
    """Give each wanted partition its goal, and achieve those that have arrived.

    One process at a time does this, so that no insert of such a goal waits for another.
    """
    if not tx.lock(mutexes, ["waits"]):
        return 0
    by_goal = defaultdict(list)
    for row in tx.among(_lock_waits, ids):
        by_goal[partition_id(row.asset, row.partition_key)].append(row)
    locked = LockedGoals(tx)
    locked.lock(by_goal)
    held = locked.held_elsewhere(by_goal)
    new = {
        id_: rows[0]
        for id_, rows in by_goal.items()
        if id_ not in locked and id_ not in held and any(row.wanted for row in rows)
    }
    tx.insert(goals, [_partition_goal(tx, id_, r.asset, r.partition_key) for id_, r in new.items()])
    # Events and producers that were looked at before this commit could not see the new goal.
    tx.insert(waits, [_wait(tx, r.asset, r.partition_key, wanted=False) for r in new.values()])

    open_ids = {id_ for id_, goal in locked.items() if goal.state != GoalState.ACHIEVED}
    arrived = arrived_among(tx, open_ids)
    for id_, goal in locked.items():
        locked.mark(goal)  # It has a new dependent to find.
        if id_ in arrived:
            locked.achieve(goal, None)
    _depend(locked, tx.among(producers_of, open_ids - arrived))
    locked.save()
    done = [row.id for id_, rows in by_goal.items() if id_ not in held for row in rows]
    tx.delete(waits, done)
    return len(done)


def _partition_goal(tx: Transaction, id_: str, asset: str, key: str) -> Values:
    """Retention purges it once nobody waits for it, even if it never arrives."""
    return {
        "id": id_,
        "queue": PARTITION_QUEUE,
        "kwargs": pack({"asset": asset, "partition_key": key}),
        "state": GoalState.WAITING_FOR_PRECONDITIONS.value,
        "deadline": NO_DEADLINE,
        "created_at": tx.now,
        "proceeds": True,
        "has_dependents": True,
        "marked_at": tx.now,
        "retained_at": tx.now,
    }


def _depend(locked: LockedGoals, rows: Iterable[Any]) -> None:
    by_partition = defaultdict(list)
    for row in rows:
        by_partition[row.partition_id].append(row.goal_id)
    for id_, goal_ids in by_partition.items():
        add_dependencies(locked, locked[id_], goal_ids, ())


def subscriber_version() -> sa.ColumnElement[int]:
    """Producers are followed again for each new definition, and not only for a new subscriber."""
    return of_subscriber(schema.consumers.c.version)


@Due
def marked_producers() -> Select:
    return sa.select(_p.id).where(_p.marked_at.is_not(None)).order_by(_p.marked_at)


@Due
def subscriptions_lacking_producers() -> Select:
    return subscriptions_behind(producers, subscriber_version())


_PRODUCER = _p["goal_id", "asset", "partition_key", "partition_id", "depth", "epoch", "marked_at"]


@Statement
def _lock_producers() -> sa.ClauseElement:
    return locking(producers, *_PRODUCER)


def trace_producers(tx: Transaction, ids: list[str], after: After) -> int:
    """Hand producers to the goals of their partitions, and to the consumers downstream."""
    rows = tx.among(_lock_producers, ids)
    working = tx.by_id(_unachieved, {row.goal_id for row in rows})
    spent = [row.id for row in rows if row.goal_id not in working]
    rows = [row for row in rows if row.goal_id in working]

    awaited = tx.by_id(_unachieved, {row.partition_id for row in rows})
    locked = LockedGoals(tx)
    locked.lock(awaited)
    rows = [row for row in rows if row.partition_id in locked or row.partition_id not in awaited]
    _depend(locked, [row for row in rows if row.partition_id in locked])

    by_asset = subscribers(tx, {}, {row.asset for row in rows})
    owed, updates = [], []
    for row in rows:
        newer = [s for s in by_asset[row.asset] if s.version > row.epoch]
        if row.depth < MAX_DEADLINE_HOPS:
            owed += [delivery(s.consumer, NO_DEADLINE, producer_id=row.id) for s in newer]
        if newer or row.marked_at is not None:
            epoch = max((s.version for s in newer), default=row.epoch)
            updates.append({"id": row.id, "epoch": epoch, "marked_at": None})
    tx.insert(deliveries, owed)
    tx.update(producers, updates)
    tx.delete(producers, spent)
    return len(rows) + len(spent)


@Statement
def _producers() -> sa.ClauseElement:
    return by_id(producers, *_PRODUCER)


def follow(tx: Transaction, work: Sequence[tuple[Consumer, str]]) -> None:
    """A goal that produces a consumer's input also helps to produce that consumer's outlets."""
    sources = tx.by_id(_producers, {id_ for consumer, id_ in work if consumer.outlets})
    found = {}
    for consumer, producer_id in work:
        if (source := sources.get(producer_id)) and source.asset in consumer.mappers:
            with suppress(UnmappableKeyError):  # The event will be rejected, with the reason.
                for key in consumer.keys_for(source.asset, source.partition_key):
                    for outlet in consumer.outlets:
                        row = _producer(tx, source.goal_id, outlet, str(key), source)
                        found[row["partition_id"], source.goal_id, *source[2:4]] = row
    known = set(map(tuple, tx.among(producers_of, {entry[0] for entry in found})))
    tx.insert(producers, [row for entry, row in found.items() if entry not in known])
