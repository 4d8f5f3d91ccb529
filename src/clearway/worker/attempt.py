"""One attempt at a goal: calling its handler, and turning whatever comes of it into a report."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import CoroutineType
from typing import Any, NoReturn

from clearway.assets import emitting, lineage
from clearway.assets.model import EventRow
from clearway.db.hosted import HostedTransaction
from clearway.db.transaction import Transaction
from clearway.errors import DatabaseUnavailableError, GiveUp, InvalidInputError
from clearway.goals import claiming, shortcuts
from clearway.goals.claiming import Appetite, Lease
from clearway.goals.finishing import Finished, Report, Yield, finish
from clearway.goals.locked import session_tag
from clearway.goals.model import AllDone, AttemptOutcome, RetryMeLater, RetryMeLaterException
from clearway.goals.plans import PartitionLike, goal_ids
from clearway.goals.scheduling import Draft
from clearway.limits import MAX_MESSAGE, MAX_TRACEBACK
from clearway.values import SECOND, check_moment, storable, to_json, unpack
from clearway.worker.context import Context
from clearway.worker.messages import describe, time_limit_message
from clearway.worker.runtime import Runtime
from clearway.worker.units import Unit

REVOKED_CHECK_SECONDS = 0.05
SUCCESSES = (AttemptOutcome.ACHIEVED, AttemptOutcome.YIELDED)


class Attempt(Unit):
    report: Report
    """Set once the handler has ended."""
    started = 0.0
    """On the monotonic clock; 0 while it waits for a thread."""
    committed: Finished | None = None
    """Set if the attempt's own transaction has recorded it."""
    revoked = False
    cut_off = False
    """Whether its session may live on at the server, with its locks."""
    thread: int | None = None
    connections: asyncio.Semaphore | None = None
    holds_connection = False
    _checked_at = 0.0

    def __init__(self, runtime: Runtime, lease: Lease, claimed_at: float) -> None:
        super().__init__(runtime)
        self.lease, self.claimed_at = lease, claimed_at
        self.registration = runtime.handlers[lease.handler]
        self.deadline = lease.deadline

    def tag(self) -> str:
        return session_tag(self.lease.id, self.lease.token)

    def now(self) -> int:
        """The database's clock at the claim, plus the time since. It needs no connection."""
        return self.lease.started_at + int((time.monotonic() - self.claimed_at) * SECOND)

    def _append(self, tx: Transaction, rows: Sequence[EventRow]) -> None:
        emitting.append(tx, rows, announce=True)

    def run(self) -> None:
        self.started = time.monotonic()
        registration, context = self.registration, Context(self)
        reset = self.runtime.current.set(self)
        try:
            if self.runtime.settings.middleware:
                with self._middleware(context):
                    value = self._call(context)
            else:
                value = self._call(context)
            self.report = self._returned(value)
        except BaseException as error:
            self.report = self.raised(error)
        finally:
            self.runtime.current.reset(reset)
        if registration.timeout is not None:
            self._enforce_limit(registration.timeout)

    def _call(self, context: Context) -> Any:
        lease, registration = self.lease, self.registration
        try:
            if lease.args is None and lease.kwargs is None and registration.load is None:
                return registration.function(context)
            args, kwargs = self._arguments()
            return registration.function(context, *args, **kwargs)
        except RetryMeLaterException as yielded:
            return yielded.request

    def _arguments(self) -> tuple[Sequence[Any], dict[str, Any]]:
        args, kwargs = unpack(self.lease.args, ()), unpack(self.lease.kwargs, {})
        load = self.registration.load
        return (args, kwargs) if load is None else ([load(*args, **kwargs)], {})

    async def run_async(self) -> None:
        self.started = time.monotonic()
        registration, context = self.registration, Context(self)
        self.runtime.current.set(self)  # For this task alone.
        try:
            with self._middleware(context):
                async with asyncio.timeout(registration.timeout):
                    if registration.load is None:
                        args, kwargs = self._arguments()
                    else:
                        args, kwargs = await asyncio.to_thread(self._arguments)
                    try:
                        value = await registration.function(context, *args, **kwargs)
                    except RetryMeLaterException as yielded:
                        value = yielded.request
            self.report = self._returned(value)
        except BaseException as error:
            self.report = self.raised(error)
        if registration.timeout is not None:
            self._enforce_limit(registration.timeout)

    @contextmanager
    def _middleware(self, context: Context) -> Iterator[None]:
        """Middleware sees the handler's error, but cannot turn it into a success."""
        failure = None
        with ExitStack() as stack:
            for middleware in self.runtime.settings.middleware:
                stack.enter_context(middleware(context))
            try:
                yield
            except BaseException as error:
                failure = error
                raise
        if failure is not None:
            raise failure

    def _report(self, outcome: AttemptOutcome) -> Report:
        duration = int((time.monotonic() - self.started) * SECOND)
        return Report(self.lease.id, self.lease.token, outcome, duration)

    def _returned(self, value: Any) -> Report:
        if self.pid != os.getpid():
            _end_fork(None)
        if value is None:
            return self._report(AttemptOutcome.ACHIEVED)
        if isinstance(value, RetryMeLater):
            report = self._report(AttemptOutcome.YIELDED)
            report.message = storable(str(value.message), MAX_MESSAGE)
            report.request = Yield(
                check_moment(value.precondition_date, "precondition_date"),
                None if value.precondition_goals is None else goal_ids(value.precondition_goals),
                lineage.partitions(value.precondition_assets),
            )
            return report
        if value is RetryMeLater or value is AllDone:
            raise InvalidInputError(f"return {value.__name__}(), with its parentheses")
        if isinstance(value, CoroutineType):
            value.close()
            raise InvalidInputError("the handler returned a coroutine: declare it with async def")
        result = value.result if isinstance(value, AllDone) else value
        report = self._report(AttemptOutcome.ACHIEVED)
        report.result = None if result is None else to_json(result, "the handler's result")
        return report

    def raised(self, error: BaseException) -> Report:
        """A deadlock or a lost connection is not the handler's failure."""
        if self.pid != os.getpid():
            _end_fork(error)
        dialect = self.runtime.database.dialect
        self.cut_off = self.hosted is not None and self.hosted.lost
        unavailable = (
            isinstance(error, DatabaseUnavailableError)
            or dialect.is_busy(error)
            or (self.cut_off and dialect.is_unavailable(error))
        )
        interrupted = unavailable or dialect.is_deadlock(error)
        report = self._report(AttemptOutcome.INTERRUPTED if interrupted else AttemptOutcome.FAILED)
        report.retry = None if isinstance(error, GiveUp) else self.registration.retry
        report.backs_off = unavailable
        report.message, report.traceback = describe(error, caller=__file__)
        return report

    def hand_back(self) -> None:
        """Report nothing but that the lease is free. The attempt does not count."""
        self.report = Report(self.lease.id, self.lease.token)

    def timed_out(self, stack: str | None) -> Report:
        report = self._report(AttemptOutcome.FAILED)
        report.message = time_limit_message(self.registration.timeout)
        report.traceback = stack and storable(stack, MAX_TRACEBACK)
        report.retry = self.registration.retry
        return report

    def _enforce_limit(self, limit: float) -> None:
        if time.monotonic() - self.started >= limit:
            self.report = self.timed_out(self.report.traceback)

    @property
    def is_plain(self) -> bool:
        """Whether all that is left to write is that the goal is achieved."""
        leads_to_more = self.drafts or self.events or self.lease.outlets
        return self.report.outcome is AttemptOutcome.ACHIEVED and not leads_to_more

    def conclude(self, following: Attempt | None = None) -> None:
        """Commit the handler's writes, if it has any, with the goal's new state or not at all."""
        hosted = self.hosted
        try:
            if hosted is not None and self.report.outcome in SUCCESSES:
                hosted.reclaim()
                # An outage from here on, such as a full disk, is not the handler's failure.
                with self.runtime.database.explaining():
                    self._commit(hosted, following)
            elif hosted is not None:
                hosted.look_for_escape()
        except BaseException as error:
            # If the commit did go through, the fence discards this second report.
            self.report = self.raised(error)
        finally:
            self.ended = True
            if hosted is not None:
                hosted.close()
        if hosted is not None and hosted.escaped:
            self.report.retry = None  # Running it again would repeat what it has committed.
        if self.begun and self.committed is None and self.report.outcome in SUCCESSES:
            self.hand_back()  # Only the lease is left.

    def _commit(self, hosted: HostedTransaction, following: Attempt | None) -> None:
        is_short = hosted.takes_shortcuts and shortcuts.apply_to(hosted.database)
        if hosted.begun and self.is_plain and is_short:
            # Another goal of the same handler will most likely want a transaction too.
            alike = following is not None and following.registration is self.registration
            ahead = following.transaction() if following and alike and hosted.can_pass_on else None
            marked = shortcuts.achieve_and_commit(hosted, self.report, ahead)
            if marked is not None:
                self.committed = Finished.of({self.lease.id: marked})
                self.committed.unsettled = self.wrote
        elif hosted.begun:
            hosted.database.dialect.run_deferred(hosted.connection())
            finished = record(hosted.statements(), self.runtime, [self], wait=True)
            if finished.accepted:
                hosted.commit()
                self.committed = finished

    def is_revoked(self) -> bool:
        if not self.revoked and time.monotonic() - self._checked_at > REVOKED_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            if self.registration.is_async and self.thread == threading.get_ident():
                asyncio.get_running_loop().run_in_executor(None, self._check_lease)
            else:
                self._check_lease()
        return self.revoked

    def _check_lease(self) -> None:
        with suppress(DatabaseUnavailableError), self.runtime.database.autocommit() as tx:
            self.revoked |= not claiming.holds(tx, self.lease)

    async def wait_for_connection(self) -> None:
        """Hundreds of async handlers must not open hundreds of connections."""
        if self.connections is not None and not self.holds_connection:
            await self.connections.acquire()
            if self.holds_connection:  # Another of the handler's tasks was waiting too.
                self.connections.release()
            self.holds_connection = True


def _end_fork(error: BaseException | None) -> NoReturn:
    """A process that the handler forked has come back out of it, as `sys.exit` makes it do.

    Going on, it would end its parent's transaction on the socket that they share.
    """
    status = 1
    try:
        if not isinstance(error, SystemExit | None):
            traceback.print_exception(error)
        elif isinstance(code := error and error.code, int | None):
            status = code or 0
        sys.stdout.flush()
    finally:
        os._exit(status & 0xFF)


def record(
    tx: Transaction, runtime: Runtime, attempts: Sequence[Attempt], *, wait: bool
) -> Finished:
    """Finish the goals, and for each success that passes the fence, insert what it leads to."""
    finished = finish(tx, [attempt.report for attempt in attempts], runtime.limits, wait=wait)
    drafts: list[Draft] = []
    events: list[EventRow] = []
    wanted: list[PartitionLike] = []
    for attempt in attempts:
        report = attempt.report
        if report.outcome not in SUCCESSES or report.id not in finished.accepted:
            continue
        finished.unsettled |= attempt.wrote
        drafts += attempt.drafts
        events += attempt.events
        if report.request is not None:
            wanted += report.request.partitions
        elif attempt.lease.outlets is not None:
            events += lineage.outlet_events(attempt.lease.outlets, tx.now)
    if drafts:
        lineage.store(tx, drafts)
    if events:
        emitting.append(tx, events, announce=True)
        finished.unsettled = True
    lineage.want(tx, wanted)
    return finished


def take(
    runtime: Runtime, appetite: Appetite, limit: int, worker: str, token: int
) -> list[Attempt]:
    """Claim goals. Any whose handler then turns out not to be found go back at once."""
    while True:
        found = claiming.claim(runtime.database, appetite, limit, worker, os.getpid(), token)
        claimed_at = time.monotonic()
        strangers = [
            lease for lease in found if appetite.excluding and not runtime.find(lease.handler)
        ]
        if not strangers:
            return [Attempt(runtime, lease, claimed_at) for lease in found]
        with runtime.database.transaction() as tx:
            finish(tx, [Report(lease.id, token) for lease in found], runtime.limits, wait=True)
