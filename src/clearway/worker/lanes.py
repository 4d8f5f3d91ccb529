"""Where claimed goals run: a tier of threads, or the event loop."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from clearway.goals.claiming import Appetite
from clearway.worker.attempt import Attempt
from clearway.worker.board import Board
from clearway.worker.limits import TimeLimits
from clearway.worker.threads import vital, vital_thread

MAX_PREFETCH = 1000
PREFETCH_SECONDS = 0.05
"""A tier claims ahead only as much as it has lately been doing in this time."""
STALE_SECONDS = 0.2
"""A prefetched goal that has not started by then goes back, for whoever is free."""
ASYNC_CONNECTIONS = 10
BLOCKED_LOOP_SECONDS = 2.0
"""How long a coroutine that is past its limit may keep the event loop from all the others."""


class Lane:
    """`done` takes each attempt that has ended, and `hungry` asks for more."""

    def __init__(
        self,
        appetite: Appetite,
        seats: range,
        board: Board,
        limits: TimeLimits,
        done: Callable[[Attempt], None],
        hungry: threading.Event,
    ) -> None:
        self.appetite, self.seats, self.board = appetite, seats, board
        self.limits, self.done, self.hungry = limits, done, hungry
        self.attempts: dict[Attempt, None] = {}
        """Claimed and not ended, the oldest first."""
        self.may_find_work = True

    def wants(self) -> int:
        return len(self.seats) - len(self.attempts)

    def start(self, attempts: Sequence[Attempt]) -> None:
        raise NotImplementedError

    def take_back(self, older_than: float) -> list[Attempt]:
        """Remove the goals that wait for a thread, if the first has waited that long."""
        return []

    def is_drained(self) -> bool:
        """Whether nothing is left that is worth waiting for."""
        return self.limits.overrun.issuperset(list(self.attempts))

    def _begin(self, seat: int, attempt: Attempt, slack: float) -> None:
        attempt.thread = threading.get_ident()
        limit = attempt.registration.timeout
        limit_at = 0.0 if limit is None else time.monotonic() + limit + slack
        self.board.sit(seat, attempt.lease.id, limit_at)
        if limit_at:
            self.limits.watch(attempt, seat, limit_at)


class ThreadLane(Lane):
    _prefetch = 0
    _busy = 0.0
    _ended = 0

    def open(self) -> None:
        self._waiting: queue.SimpleQueue[Attempt] = queue.SimpleQueue()
        for seat in self.seats:
            vital_thread(f"handler-{seat}", self._work, seat).start()

    def _is_low(self) -> bool:
        return len(self.attempts) < len(self.seats) + self._prefetch // 2

    def wants(self) -> int:
        if not self._is_low():
            return 0
        if self._ended:
            affordable = PREFETCH_SECONDS * len(self.seats) * self._ended / max(self._busy, 1e-9)
            self._prefetch = int(min(MAX_PREFETCH, affordable, 4 * self._prefetch + 2))
            self._busy, self._ended = 0.0, 0
        return len(self.seats) + self._prefetch - len(self.attempts)

    def start(self, attempts: Sequence[Attempt]) -> None:
        self.attempts |= dict.fromkeys(attempts)
        for attempt in attempts:
            self._waiting.put(attempt)

    def take_back(self, older_than: float) -> list[Attempt]:
        taken: list[Attempt] = []
        if self._waiting.empty():
            return taken
        first = next((a for a in list(self.attempts) if not a.started), None)
        if first is not None and time.monotonic() - first.claimed_at >= older_than:
            with suppress(queue.Empty):
                while True:
                    taken.append(self._waiting.get_nowait())
                    del self.attempts[taken[-1]]
            self._prefetch, self._busy, self._ended = 0, 0.0, 0
        return taken

    def _work(self, seat: int) -> None:
        following: Attempt | None = None
        while True:
            attempt, following = following or self._waiting.get(), None
            self._begin(seat, attempt, 0)
            attempt.run()
            if attempt.registration.timeout is not None:
                self.limits.release(attempt, seat)
            # Not if it has callbacks, which run here and may keep the next goal waiting.
            if attempt.hosted is not None and not attempt.callbacks:
                with suppress(queue.Empty):
                    following = self._waiting.get_nowait()
            attempt.conclude(following)
            self.done(attempt)
            self.board.leave(seat)
            # Not exact under concurrency, and it need not be: it only sizes the next claim.
            self._busy += time.monotonic() - attempt.started
            self._ended += 1
            del self.attempts[attempt]
            if self._is_low() and not self.hungry.is_set():
                self.hungry.set()


class AsyncLane(Lane):
    SLACK = 1.0
    """A coroutine is cancelled at its limit. Only if that does not end it is it given up on."""

    def open(self) -> None:
        self._free = list(self.seats)
        self._tasks: set[asyncio.Task[None]] = set()
        self._connections = asyncio.Semaphore(ASYNC_CONNECTIONS)
        self._loop = asyncio.new_event_loop()
        self._asked_at: float | None = None
        # Started on demand. A commit never queues: the threads ahead may be waiting for its locks.
        self._committers = ThreadPoolExecutor(len(self.seats), "commit")
        vital_thread("handlers-async", self._spin).start()

    def _spin(self) -> None:
        while True:
            # A task that a handler has started may raise SystemExit, which asyncio lets through.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def start(self, attempts: Sequence[Attempt]) -> None:
        self.attempts |= dict.fromkeys(attempts)
        self._loop.call_soon_threadsafe(self._spawn, attempts)

    def is_drained(self) -> bool:
        if super().is_drained():
            return True
        return not self.limits.overrun.isdisjoint(list(self.attempts)) and self._is_blocked()

    def _is_blocked(self) -> bool:
        asked_at = self._asked_at
        if asked_at is None:
            asked_at = self._asked_at = time.monotonic()
            self._loop.call_soon_threadsafe(self._answer)
        return time.monotonic() - asked_at > BLOCKED_LOOP_SECONDS

    def _answer(self) -> None:
        self._asked_at = None

    def _spawn(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            seat = self._free.pop()
            task = self._loop.create_task(self._work(seat, attempt))
            self._tasks.add(task)
            task.add_done_callback(partial(self._reap, seat, attempt))

    def _reap(self, seat: int, attempt: Attempt, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() and not attempt.started:
            # Another handler has cancelled it before its first step, where nothing can catch that.
            attempt.hand_back()
            self._conclude(seat, attempt)
        elif not task.cancelled() and task.exception():
            with vital():
                task.result()

    async def _work(self, seat: int, attempt: Attempt) -> None:
        attempt.connections = self._connections
        self._begin(seat, attempt, self.SLACK)
        await attempt.run_async()
        if attempt.registration.timeout is not None:
            self.limits.release(attempt, seat)
        # Nothing is awaited from here on, so a cancellation that is still due cannot lose it.
        if attempt.hosted is None:
            self._conclude(seat, attempt)
        else:
            self._committers.submit(vital()(self._conclude), seat, attempt)

    def _conclude(self, seat: int, attempt: Attempt) -> None:
        attempt.conclude()
        self.done(attempt)
        if attempt.holds_connection:
            self._loop.call_soon_threadsafe(self._connections.release)
        self.board.leave(seat)
        self._free.append(seat)
        del self.attempts[attempt]
        self.hungry.set()
