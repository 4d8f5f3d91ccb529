"""Choosing the transaction in which goals and events are stored.

In order: the `connection=` given, the handler or `app.transaction` that is running, the
connection provider's, and otherwise a short one of the engine's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from clearway.assets import emitting, lineage
from clearway.assets.model import Event, EventRow, NewEvent
from clearway.db import guests
from clearway.db.replay import replaying
from clearway.db.transaction import Transaction
from clearway.errors import InvalidInputError
from clearway.goals import scheduling, shortcuts
from clearway.goals.model import Goal
from clearway.goals.plans import Plan
from clearway.goals.scheduling import Draft, draft
from clearway.worker.runtime import Runtime, run_callbacks
from clearway.worker.units import Unit

_T = TypeVar("_T")

ALONE = object()
"""As a connection: the provider has been asked already, and had none."""


def where(runtime: Runtime, connection: Any) -> tuple[Unit | None, Any]:
    """The unit to join, or else the connection, or else neither."""
    if connection is ALONE:
        return None, None
    unit = runtime.unit()
    if unit is not None and (connection is None or (unit.hosted and unit.hosted.owns(connection))):
        return unit, None
    provider = runtime.settings.connection_provider
    return None, provider() if connection is None and provider is not None else connection


def owned(runtime: Runtime, work: Callable[[Transaction], _T]) -> _T:
    """Do `work` in a transaction of the engine's own, again if that is a deadlock's victim."""

    def attempt() -> _T:
        with runtime.database.transaction() as tx:
            return work(tx)

    return replaying(runtime.database, attempt)


def check_all(items: Sequence[object], kind: type, advice: str) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise InvalidInputError(f"{advice}, not {type(item).__name__}")


def schedule(runtime: Runtime, plans: Sequence[Plan], connection: Any) -> list[Goal]:
    if not plans:
        return []
    if len(plans) > 1 and len(set(plans)) < len(plans):
        raise InvalidInputError("the same plan is given twice")
    if not runtime.settings.schedule_middleware:
        return [stored.snapshot() for stored in _schedule(runtime, plans, connection)]
    with ExitStack() as stack:
        for middleware in runtime.settings.schedule_middleware:
            stack.enter_context(middleware(plans))
        return [stored.snapshot() for stored in _schedule(runtime, plans, connection)]


def _schedule(runtime: Runtime, plans: Sequence[Plan], connection: Any) -> list[Draft]:
    running = runtime.unit()
    inherited = None if running is None else running.deadline
    deadline = runtime.settings.default_deadline if inherited is None else inherited
    unit, connection = where(runtime, connection)
    if unit is not None:
        drafts = draft(plans, unit.now(), deadline)
        unit.schedule(drafts)
        return drafts

    database = runtime.database
    short = len(plans) == 1 and shortcuts.is_plain(plans[0]) and shortcuts.apply_to(database)

    def store(tx: Transaction) -> list[Draft]:
        if short and (now := scheduling.store_plain(tx, plans[0], deadline)) is not None:
            return draft(plans, now, deadline)
        drafts = draft(plans, tx.now, deadline)
        lineage.store(tx, drafts)
        return drafts

    if connection is None and not short:
        return owned(runtime, store)
    with database.statement() if connection is None else guests.joining(database, connection) as tx:
        return store(tx)


def emit(runtime: Runtime, events: Sequence[NewEvent], connection: Any) -> list[Event]:
    if not events:
        return []

    unit, connection = where(runtime, connection)
    if unit is not None:
        rows = _rows(events, unit.now())
        unit.emit(rows)
    elif connection is not None:
        with guests.joining(runtime.database, connection) as tx:
            rows = _rows(events, tx.now)
            emitting.append(tx, rows, announce=True)
    else:
        rows = emit_alone(runtime, events, lambda tx, stored: stored)
    return [row.snapshot() for row in rows]


def emit_alone(
    runtime: Runtime,
    events: Sequence[NewEvent],
    read: Callable[[Transaction, list[EventRow]], _T],
) -> _T:
    """Emit and attach in a transaction of the engine's own, in which `read` makes the answer."""

    def attach(tx: Transaction) -> tuple[list[EventRow], _T]:
        rows = _rows(events, tx.now)
        return emitting.append(tx, rows, attach_with=runtime.consumers), read(tx, rows)

    new, answer = owned(runtime, attach)
    runtime.announce(new)
    return answer


def _rows(events: Sequence[NewEvent], now: int) -> list[EventRow]:
    return [EventRow.of(event, now) for event in events]


def transaction(runtime: Runtime, function: Callable[[Any], _T]) -> _T:
    if (outer := runtime.unit()) is not None:
        return function(outer.transaction().connection(writing=True))  # Its owner replays it.

    def attempt() -> tuple[_T, Unit]:
        unit = Unit(runtime)
        hosted, reset = unit.transaction(), runtime.current.set(unit)
        try:
            result = function(hosted.connection(writing=True))
            with runtime.database.explaining():
                hosted.reclaim()
                hosted.commit()
            return result, unit
        finally:
            unit.ended = True
            runtime.current.reset(reset)
            hosted.close()

    result, unit = replaying(runtime.database, attempt)
    run_callbacks(unit.callbacks)
    return result
