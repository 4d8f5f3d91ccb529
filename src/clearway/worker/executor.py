"""The heart of a worker process: one thread claims, lanes run, and one thread commits outcomes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from clearway.goals import claiming, leases
from clearway.goals.claiming import Appetite
from clearway.goals.finishing import Report, finish
from clearway.worker.attempt import Attempt, take
from clearway.worker.board import Board
from clearway.worker.lanes import MAX_PREFETCH, STALE_SECONDS, AsyncLane, Lane, ThreadLane
from clearway.worker.limits import TimeLimits
from clearway.worker.options import Options
from clearway.worker.reporting import Reporter
from clearway.worker.runtime import Runtime
from clearway.worker.settler import POLL_SECONDS, log_trouble
from clearway.worker.threads import vital_thread

MAX_UNREPORTED = 2 * MAX_PREFETCH
LOCKED_PAUSE, ERROR_PAUSE = 0.01, 0.5


class Executor:
    """With `solo` it runs one goal at a time, and only those under which a process has died."""

    def __init__(
        self,
        runtime: Runtime,
        options: Options,
        worker: str,
        board: Board,
        *,
        solo: bool,
        ring: Callable[[], None],
        should_retire: Callable[[], bool],
    ) -> None:
        self.runtime, self.options, self.worker, self.solo = runtime, options, worker, solo
        self.claimed = 0
        self.retiring = False
        """Once set, nothing more is claimed."""
        self.limits = TimeLimits(board, self._done)
        self._should_retire = should_retire
        self._wake, self._has_outcomes = threading.Event(), threading.Event()
        self._outcomes: dict[Attempt, None] = {}
        """Ended and not yet committed, the oldest first."""
        self._frozen = False
        self._doubtful: dict[int, float] = {}
        self.callbacks = ThreadPoolExecutor(options.threads, "callback")
        self._reporter = Reporter(runtime, ring, self.callbacks.submit)
        self.lanes = self._open_lanes(board)
        self._claimer = vital_thread("claim", self._claim_forever)

    def start(self) -> None:
        self._claimer.start()
        vital_thread("report", self._report_forever).start()

    def _open_lanes(self, board: Board) -> list[Lane]:
        handlers, options = self.runtime.handlers, self.options
        plain = [name for name, handler in handlers.items() if not handler.is_async]
        coroutines = [name for name, handler in handlers.items() if handler.is_async]
        appetite = replace(
            self.runtime.appetite(plain, options.queues, options.horizon), suspects=self.solo
        )
        # The narrowest tier claims first, which leaves the others free for what it may not take.
        tiers = sorted(options.tiers, key=lambda tier: tier.horizon)[-1 if self.solo else 0 :]
        wanted: list[tuple[type[ThreadLane | AsyncLane], Appetite, int]] = [
            *((ThreadLane, replace(appetite, horizon=t.horizon), t.threads) for t in tiers),
            (
                AsyncLane,
                replace(appetite, handlers=coroutines, excluding=False),
                options.async_tasks,
            ),
        ]
        lanes: list[Lane] = []
        for kind, taste, size in wanted:
            if taste.handlers or taste.excluding:
                first = lanes[-1].seats.stop if lanes else 0
                seats = range(first, first + (1 if self.solo else size))
                lane = kind(taste, seats, board, self.limits, self._done, self._wake)
                lane.open()
                lanes.append(lane)
        return lanes

    def ring(self) -> None:
        """There may be new work."""
        for lane in self.lanes:
            lane.may_find_work = True
        self._wake.set()

    def retire(self) -> None:
        self.retiring = True
        self._wake.set()

    def freeze(self) -> None:
        """Handlers that fail from now on do so because the process is leaving: do not count it."""
        self._frozen = True

    def running(self) -> list[Attempt]:
        return [attempt for lane in self.lanes for attempt in list(lane.attempts)]

    def has_reported(self) -> bool:
        return not self._outcomes

    def is_drained(self) -> bool:
        """Whether only handlers that have been given up on are left."""
        return (
            not self._claimer.is_alive()
            and all(lane.is_drained() for lane in self.lanes)
            and self.has_reported()
        )

    def has_free_threads(self) -> bool:
        """A thread whose handler has been given up on counts as free."""
        busy = set(self.running()) - self.limits.overrun
        return sum(not attempt.registration.is_async for attempt in busy) < self.options.threads

    # Claiming

    def _claim_forever(self) -> None:
        polled_at = time.monotonic()
        while not self.retiring:
            self._wake.clear()
            if time.monotonic() - polled_at >= POLL_SECONDS:
                polled_at = time.monotonic()
                self.ring()
            try:
                self._hand_back(STALE_SECONDS)
                self._resolve_doubts()
                self._feed()
            except Exception as error:
                log_trouble("Claiming", error)
                time.sleep(ERROR_PAUSE)
                self.ring()
            prefetched = any(len(lane.attempts) > len(lane.seats) for lane in self.lanes)
            self._wake.wait(STALE_SECONDS / 2 if prefetched else POLL_SECONDS)
        self._hand_back(0)

    def _feed(self) -> None:
        if self.solo and (self.running() or not self.has_reported()):
            return
        for lane in self.lanes:
            if not (lane.may_find_work or self.solo) or len(self._outcomes) > MAX_UNREPORTED:
                continue
            if wanted := self._allowed(lane.wants()):
                lane.may_find_work = False  # Before the claim, so that no bell is missed.
                attempts = self._claim(lane.appetite, wanted)
                if len(attempts) == wanted:
                    lane.may_find_work = True
                if attempts:
                    lane.start(attempts)
                    if self.solo:
                        return
        if self.solo:
            self.retire()

    def _allowed(self, wanted: int) -> int:
        if self.retiring or self._should_retire():
            self.retire()
            return 0
        most = 1 if self.solo else wanted
        if self.options.max_attempts is not None:
            most = min(most, self.options.max_attempts - self.claimed)
        return max(0, most)

    def _claim(self, appetite: Appetite, limit: int) -> list[Attempt]:
        token, runtime = claiming.new_token(), self.runtime
        try:
            found = take(runtime, appetite, limit, self.worker, token)
        except BaseException:
            # It may have committed all the same, or may be about to.
            self._doubtful[token] = time.monotonic() + 2 * runtime.settings.patience
            raise
        self.claimed += len(found)
        return found

    def _resolve_doubts(self) -> None:
        """Hand back the goals of claims whose answer was lost."""
        if not self._doubtful:
            return
        with self.runtime.database.autocommit() as tx:
            mine = leases.leased_by(tx, self.worker, os.getpid())
        if reports := [Report(row.id, row.token) for row in mine if row.token in self._doubtful]:
            with self.runtime.database.transaction() as tx:
                finish(tx, reports, self.runtime.limits, wait=False)
            self.ring()
        else:
            self._doubtful = {
                t: until for t, until in self._doubtful.items() if until > time.monotonic()
            }

    def _hand_back(self, older_than: float) -> None:
        for lane in self.lanes:
            for attempt in lane.take_back(older_than):
                self.claimed -= 1
                attempt.hand_back()
                self._done(attempt)

    # Reporting

    def _done(self, attempt: Attempt) -> None:
        if attempt.committed is not None:
            self._reporter.follow_up([attempt], attempt.committed)
            return
        if self._frozen:
            attempt.hand_back()
        self._outcomes[attempt] = None
        if not self._has_outcomes.is_set():
            self._has_outcomes.set()

    def _report_forever(self) -> None:
        outcomes = self._outcomes
        while self._has_outcomes.wait():
            self._has_outcomes.clear()
            while outcomes:
                batch, pause = self._next_batch(), LOCKED_PAUSE
                try:
                    left = self._reporter.commit(batch)
                except Exception as error:
                    log_trouble("Recording outcomes", error)
                    left, pause = batch, ERROR_PAUSE
                held_up_claims = self.solo or len(outcomes) > MAX_UNREPORTED
                for attempt in set(batch).difference(left):
                    del outcomes[attempt]
                if held_up_claims:
                    self._wake.set()
                if left:
                    time.sleep(pause)

    def _next_batch(self) -> list[Attempt]:
        """One report for each goal.

        A handler that overruns has two: at its limit, and when it ends. The second only releases
        the lease, provided that the first has committed.
        """
        first: dict[str, Attempt] = {}
        for attempt in list(self._outcomes)[:MAX_UNREPORTED]:
            first.setdefault(attempt.lease.id, attempt)
        return list(first.values())
