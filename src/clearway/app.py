"""`App`, the front door. It checks what comes in, and delegates."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Concatenate, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from clearway import declaring, handlers, steering, storing
from clearway.aio import AsyncCalls
from clearway.assets import catalog
from clearway.assets import operating as asset_operating
from clearway.assets import reading as asset_reading
from clearway.assets.consumers import Mappers
from clearway.assets.model import (
    Asset,
    Condition,
    Event,
    NewEvent,
    OnLate,
    Rejection,
    Run,
    as_asset,
)
from clearway.db.database import Database
from clearway.errors import InvalidInputError, TransactionError
from clearway.goals import reading
from clearway.goals.checking import Problem
from clearway.goals.model import Attempt, Goal, GoalState, Retry
from clearway.goals.operating import Operation
from clearway.goals.plans import GoalLike, Plan, ScheduleOptions, goal_id, listed
from clearway.goals.why import Explanation
from clearway.handlers import Handler, HandlerLike, HandlerOptions, P, R
from clearway.values import (
    brief,
    check_callback,
    check_choice,
    check_count,
    check_duration,
    check_moment,
    check_name,
    to_json,
)
from clearway.worker import settler
from clearway.worker.context import Context
from clearway.worker.runtime import Middleware, Runtime, ScheduleMiddleware, Settings

DEFAULT_URL = "sqlite:///clearway.db"
_T = TypeVar("_T")
_Listener = TypeVar("_Listener", bound=Callable[[Event], object])


class App:
    """Your handlers and consumers, and the database in which their work lives.

    The URL is `url`, else `$CLEARWAY_DATABASE_URL`, else `sqlite:///clearway.db`. It connects on
    first use, and is safe to share between threads and across a fork.
    """

    def __init__(
        self,
        url: str | sa.URL | None = None,
        *,
        default_deadline: timedelta = timedelta(weeks=1),
        retention: timedelta = timedelta(weeks=1),
        max_progress_count: int = 100,
        max_pickups: int = 3,
        retry: Retry = Retry(),  # noqa: B008 (it is frozen)
        timeout: timedelta | None = None,
        lease_timeout: timedelta = timedelta(seconds=30),
        middleware: Iterable[Middleware] = (),
        schedule_middleware: Iterable[ScheduleMiddleware] = (),
        connection_provider: Callable[[], Any] | None = None,
    ) -> None:
        settings = Settings(
            default_deadline=default_deadline,
            retention=retention,
            max_progress_count=max_progress_count,
            max_pickups=max_pickups,
            retry=retry,
            timeout=timeout,
            lease_timeout=lease_timeout,
            middleware=listed(middleware, "middleware"),
            schedule_middleware=listed(schedule_middleware, "schedule_middleware"),
            connection_provider=connection_provider,
        )
        if hasattr(connection_provider, "cursor") or not (
            connection_provider is None or callable(connection_provider)
        ):
            raise InvalidInputError("connection_provider is a function that returns a connection")
        if url is None:
            url = os.environ.get("CLEARWAY_DATABASE_URL") or DEFAULT_URL
        self._database = Database(url, patience=settings.patience)
        self._runtime = Runtime(self._database, settings)

    def __repr__(self) -> str:
        return f"<App {self._database}>"

    @cached_property
    def aio(self) -> AsyncCalls:
        """`schedule`, `schedule_many`, `emit`, `emit_many`, `get` and `wait`, for asyncio."""
        return AsyncCalls(self)

    def migrate(self) -> list[int]:
        """Create or upgrade the tables, and return the numbers of the migrations applied."""
        return self._database.migrate()

    def close(self) -> None:
        """Close the idle connections. The app stays usable."""
        self._database.close()

    # Declaring

    @overload
    def handler(self, function: Callable[Concatenate[Context, P], R], /) -> Handler[P, R]: ...

    @overload
    def handler(
        self, /, **options: Unpack[HandlerOptions]
    ) -> Callable[[Callable[Concatenate[Context, P], R]], Handler[P, R]]: ...

    def handler(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Declare a `def` or `async def` handler. Its name defaults to `module.function`."""
        declare = declaring.handler(self._runtime, options)
        return declare if function is None else declare(function)

    def consumer(
        self,
        condition: Condition,
        *,
        mapper: Mappers | None = None,
        outlets: Iterable[Asset] = (),
        deadline: timedelta | None = None,
        max_wait: timedelta | None = None,
        on_late: OnLate | str = OnLate.RERUN,
        since: datetime | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Callable[[Context, Run], R]], Handler[[Run], R]]:
        """Declare a handler `(goal, run)` that runs for each key whose events are complete."""
        return declaring.consumer(
            self._runtime,
            options,
            condition,
            mapper=mapper,
            outlets=outlets,
            deadline=deadline,
            max_wait=max_wait,
            on_late=on_late,
            since=since,
        )

    def periodic(
        self,
        cron: str,
        *,
        timezone: str | ZoneInfo = "UTC",
        outlets: Iterable[Asset] = (),
        catchup: bool = False,
        deadline: timedelta | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Callable[[Context, datetime], R]], Handler[[datetime], R]]:
        """Declare a handler `(goal, tick)` that gets one goal for each tick of a cron schedule.

        Of the ticks missed while no worker ran, only the latest runs; with `catchup`, all do.
        """
        return declaring.periodic(
            self._runtime,
            options,
            cron,
            timezone=timezone,
            outlets=outlets,
            catchup=catchup,
            deadline=self._runtime.settings.default_deadline if deadline is None else deadline,
        )

    def on_event(self, listener: _Listener) -> _Listener:
        """Call `listener(event)` after each event's commit. A crash may lose the call."""
        self._runtime.listeners.append(check_callback(listener, "a listener"))
        return listener

    def activate(self) -> None:
        """Store this app's consumers and schedules as the active ones, as a worker does."""
        settler.activate(self._runtime, self._database)

    def deactivate(self, name: HandlerLike) -> None:
        """Retire a consumer: it gets no more events, and its pending runs never fire."""
        catalog.deactivate(self._database, self._consumer_name(name))

    # Scheduling

    def plan(
        self,
        handler: HandlerLike | None,
        *,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> Plan:
        """Check a goal and give it an id, without storing it. It takes `schedule`'s options."""
        return handlers.make_plan(self._runtime, handler, args, kwargs, options)

    def schedule(
        self,
        handler: HandlerLike | None,
        *,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        connection: Any = None,
        **options: Unpack[ScheduleOptions],
    ) -> Goal:
        """Store a goal. With `handler=None` it waits for `achieve`.

        It joins the transaction of `connection`, of the running handler or of `app.transaction`,
        and otherwise commits at once. It never waits for a running handler.
        """
        plan = handlers.make_plan(self._runtime, handler, args, kwargs, options)
        return storing.schedule(self._runtime, [plan], connection)[0]

    def schedule_many(self, plans: Iterable[Plan], *, connection: Any = None) -> list[Goal]:
        """Store all of the plans or none, in any order, and return their goals in that order."""
        plans = listed(plans, "plans")
        storing.check_all(plans, Plan, "schedule_many takes what app.plan returns")
        return storing.schedule(self._runtime, plans, connection)

    def emit(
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
        return storing.emit(self._runtime, [event], connection)[0]

    def emit_many(self, events: Iterable[NewEvent], *, connection: Any = None) -> list[Event]:
        """Record all of these `asset.event(...)`s or none."""
        events = listed(events, "events")
        storing.check_all(events, NewEvent, "emit_many takes what asset.event returns")
        return storing.emit(self._runtime, events, connection)

    def transaction(self, function: Callable[[Any], _T]) -> _T:
        """Run `function(connection)` and commit. A deadlock's victim runs up to three times."""
        return storing.transaction(self._runtime, check_callback(function, "a transaction"))

    def on_commit(self, callback: Callable[[], object]) -> None:
        """In a handler or `app.transaction`: call `callback()` once, after the commit."""
        if (unit := self._runtime.unit()) is None:
            raise TransactionError("on_commit works only in a handler or in app.transaction")
        unit.on_commit(check_callback(callback, "an on_commit callback"))

    # Reading

    def get(self, goal: GoalLike) -> Goal:
        """Read a goal as it is now."""
        return steering.get(self._runtime, goal_id(goal))

    def wait(self, goal: GoalLike, *, timeout: timedelta | None = None) -> Goal:
        """Return the goal once it is achieved; raise GoalFailedError or TimeoutError."""
        if timeout is not None:
            check_duration(timeout, "timeout", zero=True)
        return steering.wait(self._runtime, goal_id(goal), timeout)

    def goals(
        self,
        *,
        state: GoalState | str | None = None,
        handler: HandlerLike | None = None,
        limit: int | None = 100,
    ) -> list[Goal]:
        """List goals, the newest first. `limit=None` means all."""
        chosen = None if state is None else check_choice(state, GoalState, "state")
        name = None if handler is None else handlers.handler_name(self._runtime, handler)
        with self._database.autocommit() as tx:
            return reading.listing(tx, chosen, name, _limit(limit))

    def counts(self) -> dict[GoalState, int]:
        """The number of goals in each state."""
        with self._database.autocommit() as tx:
            return reading.counts(tx)

    def progress(self, goal: GoalLike) -> list[Attempt]:
        """The goal's attempts that have ended, the first one first."""
        with self._database.autocommit() as tx:
            return reading.progress(tx, goal_id(goal))

    def why(self, goal: GoalLike) -> Explanation:
        """What the goal waits for, down to the root causes."""
        return steering.explain(self._runtime, goal_id(goal))

    def runs(
        self,
        *,
        consumer: HandlerLike | None = None,
        partition_key: str | None = None,
        pending: bool | None = None,
        limit: int | None = 100,
    ) -> list[Run]:
        """List pending runs and then fired ones, the newest first."""
        name = None if consumer is None else self._consumer_name(consumer)
        known, key = self._runtime.consumers, _key(partition_key)
        with self._database.autocommit() as tx:
            return asset_reading.list_runs(tx, known, name, key, pending, _limit(limit))

    def events(
        self,
        *,
        asset: Asset | str | None = None,
        partition_key: str | None = None,
        limit: int | None = 100,
    ) -> list[Event]:
        """List events, the newest first."""
        name = None if asset is None else as_asset(asset).name
        with self._database.autocommit() as tx:
            return asset_reading.list_events(tx, name, _key(partition_key), _limit(limit))

    def rejections(
        self, *, consumer: HandlerLike | None = None, limit: int | None = 100
    ) -> list[Rejection]:
        """List the events that consumers did not take, the newest first."""
        name = None if consumer is None else self._consumer_name(consumer)
        with self._database.autocommit() as tx:
            return asset_reading.list_rejections(tx, name, _limit(limit))

    def check(self, *, repair: bool = False) -> list[Problem]:
        """List broken invariants. With `repair`, also hand them to settling to be put right."""
        return steering.check(self._runtime, repair=repair)

    # Operating

    def block(self, goal: GoalLike) -> Goal:
        """Hold a goal back until `unblock`. A running attempt's writes never commit."""
        return steering.operate(self._runtime, goal_id(goal), Operation.block)

    def unblock(self, goal: GoalLike) -> Goal:
        """Let a blocked goal go on."""
        return steering.operate(self._runtime, goal_id(goal), Operation.unblock)

    def cancel(self, goal: GoalLike) -> Goal:
        """Stop a goal until a `retry`. A running attempt's writes never commit."""
        return steering.operate(self._runtime, goal_id(goal), Operation.cancel)

    def retry(self, goal: GoalLike) -> Goal:
        """Give a goal a full new set of attempts, starting now."""
        return steering.operate(self._runtime, goal_id(goal), steering.retry)

    def expedite(self, goal: GoalLike, *, deadline: datetime | timedelta = timedelta(0)) -> Goal:
        """Bring a goal's deadline forward, by default to now. Its preconditions follow."""
        moment = check_moment(deadline, "deadline") or timedelta(0)
        return steering.operate(self._runtime, goal_id(goal), lambda one: one.expedite(moment))

    def achieve(self, goal: GoalLike, *, result: Any = None) -> Goal:
        """Achieve a goal that has no handler, and emit its outlets. A repeat changes nothing."""
        packed = None if result is None else to_json(result, "result")
        return steering.achieve(self._runtime, goal_id(goal), packed)

    def backfill(
        self,
        consumer: HandlerLike,
        *,
        start: str | datetime,
        end: str | datetime,
        downstream: bool = True,
    ) -> list[str]:
        """Have a consumer run for each key from `start` to `end`, complete or not; return the keys.

        With `downstream=False` the runs do not emit their outlets.
        """
        known = self._runtime.consumers.get(self._consumer_name(consumer))
        if known is None:
            raise InvalidInputError(f"this app has no consumer {brief(consumer)}")
        return asset_operating.backfill(self._database, known, start, end, downstream=downstream)

    def retry_rejections(self, *, consumer: HandlerLike | None = None) -> int:
        """Offer rejected events to their consumers again, and return how many."""
        name = None if consumer is None else self._consumer_name(consumer)
        return asset_operating.retry_rejections(self._database, name)

    def _consumer_name(self, consumer: HandlerLike) -> str:
        return declaring.consumer_name(self._runtime, consumer)


def _limit(limit: int | None) -> int | None:
    return None if limit is None else min(check_count(limit, "limit", least=0), reading.NO_LIMIT)


def _key(key: str | None) -> str | None:
    return None if key is None else check_name(key, "partition_key")
