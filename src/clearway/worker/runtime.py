"""What an app has declared, in the form that workers need."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from clearway.assets.consumers import Consumer
from clearway.assets.model import Event, EventRow
from clearway.db.database import Database
from clearway.db.hosted import HostedTransaction
from clearway.errors import DefinitionError, InvalidInputError
from clearway.goals.claiming import Appetite
from clearway.goals.finishing import Limits
from clearway.goals.model import Retry
from clearway.goals.plans import Plan
from clearway.goals.retention import Sparing
from clearway.limits import MAX_LEASE_TIMEOUT
from clearway.values import brief, check_count, check_duration

if TYPE_CHECKING:
    from clearway.worker.context import Context
    from clearway.worker.periodic import Periodic
    from clearway.worker.units import Unit

Middleware = Callable[["Context"], AbstractContextManager[Any]]
"""Entered around each attempt, of sync and async handlers alike."""
ScheduleMiddleware = Callable[[Sequence[Plan]], AbstractContextManager[Any]]
"""Entered around each call that schedules, before the plans are stored."""

LEAST_PATIENCE = 10.0
logger = logging.getLogger("clearway")


@dataclass(frozen=True)
class Settings:
    default_deadline: timedelta
    retention: timedelta
    max_progress_count: int
    max_pickups: int
    retry: Retry
    timeout: timedelta | None
    lease_timeout: timedelta
    middleware: Sequence[Middleware]
    schedule_middleware: Sequence[ScheduleMiddleware]
    connection_provider: Callable[[], Any] | None

    def __post_init__(self) -> None:
        check_duration(self.default_deadline, "default_deadline", zero=True)
        check_duration(self.retention, "retention", zero=True)
        check_duration(self.lease_timeout, "lease_timeout", most=MAX_LEASE_TIMEOUT)
        check_count(self.max_progress_count, "max_progress_count")
        check_count(self.max_pickups, "max_pickups")
        check_attempt_options(self.retry, self.timeout)

    @property
    def patience(self) -> float:
        """Seconds for which the engine waits for the database."""
        return max(LEAST_PATIENCE, self.lease_timeout.total_seconds())


def check_attempt_options(retry: object, timeout: object) -> None:
    if not isinstance(retry, Retry):
        raise InvalidInputError(f"retry must be a Retry, not {type(retry).__name__}")
    if timeout is not None:
        check_duration(timeout, "timeout")


@dataclass(frozen=True)
class Registration:
    name: str
    function: Callable[..., Any]
    is_async: bool
    queue: str
    retry: Retry
    timeout: float | None
    """In seconds."""
    load: Callable[..., Any] | None = None
    """Makes the handler's one argument, a run or a tick, from the goal's stored arguments."""


@dataclass
class Runtime:
    database: Database
    settings: Settings
    handlers: dict[str, Registration] = field(default_factory=dict)
    """By name, and by each alias."""
    consumers: dict[str, Consumer] = field(default_factory=dict)
    periodics: dict[str, Periodic] = field(default_factory=dict)
    listeners: list[Callable[[Event], object]] = field(default_factory=list)
    current: ContextVar[Unit | None] = field(
        default_factory=lambda: ContextVar("clearway_unit", default=None)
    )
    """The handler or `app.transaction` that this thread or task is in."""
    takes_any_name: ClassVar[bool] = False
    """Whether `resolve` may find handlers that were never declared."""
    unknown: list[str] = field(default_factory=list)
    """Names that `resolve` has not found."""
    _resolved: set[str] = field(default_factory=set)

    def resolve(self, name: str) -> Registration | None:
        return None

    def find(self, name: str) -> Registration | None:
        if name not in self.handlers and name not in self.unknown:
            if registration := self._look_up(name):
                self.handlers[name] = registration
                self._resolved.add(name)
            else:
                self.unknown.append(name)
        return self.handlers.get(name)

    def _look_up(self, name: str) -> Registration | None:
        try:
            return self.resolve(name)
        except SystemExit:  # As a script does when it is imported.
            logger.warning("Goals of %s are left to other workers: its module exits", brief(name))
            return None

    def aliases(self, name: str) -> list[str]:
        return [key for key, found in list(self.handlers.items()) if key != name == found.name]

    def is_declared(self, name: str) -> bool:
        return name in self.handlers and name not in self._resolved

    def forget_resolved(self) -> None:
        self.unknown.clear()
        while self._resolved:
            del self.handlers[self._resolved.pop()]

    def appetite(
        self, names: Sequence[str], queues: Sequence[str] | None, horizon: int
    ) -> Appetite:
        """For the handlers `names`; or for all that are not known to be unknown, as that grows."""
        if self.takes_any_name:
            return Appetite(self.unknown, queues, horizon, excluding=True)
        return Appetite(names, queues, horizon)

    def host(self, unit: Unit) -> HostedTransaction:
        return HostedTransaction(self.database, unit.tag(), unit.flush)

    def sparing(self) -> Sparing | None:
        return None

    @property
    def limits(self) -> Limits:
        return Limits(self.settings.max_progress_count, self.settings.max_pickups)

    def register(self, registration: Registration, aliases: Iterable[str]) -> None:
        names = dict.fromkeys([registration.name, *aliases], registration)
        if taken := names.keys() & self.handlers.keys():
            raise DefinitionError(f"a handler named {min(taken)} exists; give this one a name=")
        self.handlers |= names

    def unit(self) -> Unit | None:
        """A task that has outlived its handler has none, and nor has a process forked from one."""
        unit = self.current.get()
        return None if unit is None or unit.ended or unit.pid != os.getpid() else unit

    def announce(self, rows: Sequence[EventRow]) -> None:
        """Call the listeners for events that have committed."""
        if self.listeners:
            events = [row.snapshot() for row in rows]
            run_callbacks(partial(call, event) for event in events for call in self.listeners)


def run_callbacks(callbacks: Iterable[Callable[[], object]]) -> None:
    """The commit has happened, so a failure is logged, and stops neither the others nor us."""
    for callback in callbacks:
        try:
            callback()
        except BaseException as error:
            on_main_thread = threading.current_thread() is threading.main_thread()
            if isinstance(error, KeyboardInterrupt) and on_main_thread:
                raise  # Only there can it be a Ctrl-C.
            logger.exception("A callback failed after the commit, which stands")
