"""`app.aio`: the app's own calls, run in threads so that the event loop goes on meanwhile."""

from __future__ import annotations

import asyncio
import math
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from clearway import steering, storing
from clearway.assets.model import Asset, Event, NewEvent, as_asset
from clearway.db import guests, relay
from clearway.errors import WaitTimeoutError
from clearway.goals.model import Goal
from clearway.goals.plans import GoalLike, Plan, ScheduleOptions, goal_id, listed
from clearway.handlers import HandlerLike
from clearway.values import check_duration
from clearway.worker.attempt import Attempt
from clearway.worker.units import Unit

if TYPE_CHECKING:
    from clearway.app import App

_T = TypeVar("_T")
_turns: weakref.WeakKeyDictionary[Unit, asyncio.Lock] = weakref.WeakKeyDictionary()
"""A handler's tasks share one transaction, and take turns in it."""


class AsyncCalls:
    """Each call takes and returns what the `App` method of its name does.

    `connection=` also takes psycopg's `AsyncConnection`, and SQLAlchemy's `AsyncSession`,
    `async_scoped_session` and `AsyncConnection`.
    """

    def __init__(self, app: App) -> None:
        self._app = app

    async def schedule(
        self,
        handler: HandlerLike | None,
        *,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        connection: Any = None,
        **options: Unpack[ScheduleOptions],
    ) -> Goal:
        """Store a goal. It joins a transaction as `App.schedule` does."""
        plan = self._app.plan(handler, args=args, kwargs=kwargs, **options)
        return (await self.schedule_many([plan], connection=connection))[0]

    async def schedule_many(self, plans: Iterable[Plan], *, connection: Any = None) -> list[Goal]:
        """Store all of the plans or none, and return their goals in that order."""
        plans = listed(plans, "plans")
        keyed = any(isinstance(plan, Plan) and plan._key is not None for plan in plans)
        return await self._store(
            lambda where: self._app.schedule_many(plans, connection=where), connection, keyed
        )

    async def emit(
        self,
        asset: Asset | str,
        *,
        partition_key: str | None = None,
        partition_date: datetime | None = None,
        extra: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        connection: Any = None,
    ) -> Event:
        """Record that an asset was updated. It joins a transaction as `schedule` does."""
        event = as_asset(asset).event(
            partition_key,
            partition_date=partition_date,
            extra=extra,
            idempotency_key=idempotency_key,
        )
        return (await self.emit_many([event], connection=connection))[0]

    async def emit_many(self, events: Iterable[NewEvent], *, connection: Any = None) -> list[Event]:
        """Record all of these `asset.event(...)`s or none."""
        events = listed(events, "events")
        keyed = any(isinstance(e, NewEvent) and e._idempotency_key is not None for e in events)
        return await self._store(
            lambda where: self._app.emit_many(events, connection=where), connection, keyed
        )

    async def get(self, goal: GoalLike) -> Goal:
        """Read a goal as it is now."""
        read = partial(self._app.get, goal)
        if (unit := self._app._runtime.unit()) is not None:
            return await _in_unit(unit, read)
        return await asyncio.to_thread(read)

    async def wait(self, goal: GoalLike, *, timeout: timedelta | None = None) -> Goal:
        """Return the goal once it is achieved; raise GoalFailedError or TimeoutError.

        Between its looks at the database it holds neither a thread nor a connection.
        """
        if timeout is not None:
            check_duration(timeout, "timeout", zero=True)
        runtime, id_ = self._app._runtime, goal_id(goal)
        give_up_at = time.monotonic() + (math.inf if timeout is None else timeout.total_seconds())
        if runtime.unit() is not None:
            with suppress(WaitTimeoutError):  # This refuses a goal that the handler has scheduled.
                return await asyncio.to_thread(steering.wait, runtime, id_, timedelta(0))
        pause = steering.FIRST_POLL
        while (achieved := await asyncio.to_thread(steering.outcome, runtime, id_)) is None:
            if (left := give_up_at - time.monotonic()) <= 0:
                why = await asyncio.to_thread(steering.explain, runtime, id_)
                raise WaitTimeoutError(f"not achieved within {timeout}: {why.chain[0]}")
            await asyncio.sleep(min(pause, left))
            pause = min(1.5 * pause, steering.LONGEST_POLL)
        return achieved

    async def _store(self, work: Callable[[Any], _T], connection: Any, keyed: bool) -> _T:
        """The transaction is chosen here, since an ambient one may belong to the calling task."""
        runtime = self._app._runtime
        if connection is not None and connection is _async_view(runtime.unit()):
            connection = None
        unit, connection = storing.where(runtime, connection)
        if unit is not None:
            if keyed and isinstance(unit, Attempt) and not unit.begun:
                await unit.wait_for_connection()  # A key is claimed in the database at once.
            return await _in_unit(unit, partial(work, None))
        if connection is None:
            return await asyncio.to_thread(work, storing.ALONE)
        if guests.is_async(connection):
            return await relay.on_connection(connection, work)
        if guests.is_instance(connection, "sqlalchemy.orm", "scoped_session"):
            connection = connection()  # In another thread it would stand for another session.
        return await relay.in_thread(partial(work, connection))


def _async_view(unit: Unit | None) -> Any:
    return None if unit is None or unit.hosted is None else unit.hosted.async_view


async def _in_unit(unit: Unit, work: Callable[[], _T]) -> _T:
    async with _turns.setdefault(unit, asyncio.Lock()):
        # The view shares its socket with the connection that the thread uses, but not its lock.
        view = _async_view(unit)
        async with nullcontext() if view is None else view.lock:
            return await relay.in_thread(work)
