"""The life of one worker process. Its main thread only watches: signals, limits, the supervisor."""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from contextlib import closing

import psutil

from clearway.errors import DatabaseUnavailableError
from clearway.goals.finishing import Report
from clearway.worker.board import Board, Phase
from clearway.worker.executor import ERROR_PAUSE, Executor
from clearway.worker.membership import release_process
from clearway.worker.options import Options
from clearway.worker.runtime import Runtime
from clearway.worker.settler import Settler, log_trouble
from clearway.worker.signals import Signals
from clearway.worker.threads import vital_thread

TICK, LEAVING_TICK = 0.25, 0.01
LAST_WORDS_SECONDS = 2.0
"""For outcomes that are ready, and callbacks that are running, when the process has to go."""
REPLACE_AFTER_SECONDS = 1.0

logger = logging.getLogger("clearway")


class Process:
    def __init__(
        self, runtime: Runtime, options: Options, worker: str, board: Board, *, solo: bool
    ) -> None:
        self.runtime, self.options, self.worker, self.board = runtime, options, worker, board
        self._self = psutil.Process()
        self._settle, self._stop_settling = threading.Event(), threading.Event()
        self._signals = Signals([signal.SIGTERM, signal.SIGINT])
        self._signals.keep_from_forks()
        self.executor = Executor(
            runtime,
            options,
            worker,
            board,
            solo=solo,
            ring=self._ring,
            should_retire=self._is_spent,
        )
        self._settler = vital_thread(
            "settle", Settler(runtime).run, self._settle, self._stop_settling, self.executor.ring
        )

    def run(self, supervisor: int) -> None:
        """Return when the process is to exit. `supervisor` becomes readable when that has died."""
        executor = self.executor
        executor.start()
        if not executor.solo:
            self._settler.start()
            vital_thread("listen", self._listen).start()
        leave_at = retired_at = float("inf")
        while time.monotonic() < leave_at and not executor.is_drained():
            came, orphaned = self._signals.wait(
                LEAVING_TICK if executor.retiring else TICK, [supervisor]
            )
            if orphaned:
                self._abandon()
                return
            # Ctrl-C reaches the whole group. The supervisor decides what it means.
            if signal.SIGTERM in came:
                leave_at = min(leave_at, time.monotonic() + self.options.grace)
                executor.retire()
                logger.info("Process %d takes no more goals", os.getpid())
            executor.limits.enforce()
            self.runtime.database.dialect.watch()
            if executor.limits.overrun or self._is_spent():
                executor.retire()
            if executor.retiring:
                retired_at = min(retired_at, time.monotonic())
                slow = time.monotonic() - retired_at > REPLACE_AFTER_SECONDS
                if slow and executor.has_free_threads():
                    self.board.phase = Phase.DRAINING
        self._finish(min(leave_at, time.monotonic() + self.options.grace))

    def _ring(self) -> None:
        self.executor.ring()
        self._settle.set()

    def _is_spent(self) -> bool:
        executor, options = self.executor, self.options
        if options.max_attempts is not None and executor.claimed >= options.max_attempts:
            return all(attempt.started for attempt in executor.running())
        # Not before its first goal: a limit below the app's own size would stop all work.
        limit = options.memory_limit
        return limit is not None and executor.claimed > 0 and self._self.memory_info().rss > limit

    def _listen(self) -> None:
        while True:
            try:
                with closing(self.runtime.database.dialect.listen()) as listener:
                    self._ring()  # For whatever came while nobody was listening.
                    while True:
                        if listener.wait(timeout=5):
                            self._ring()
            except Exception as error:
                if not self.runtime.database.dialect.is_unavailable(error):
                    log_trouble("Listening", error)
                time.sleep(ERROR_PAUSE)

    def _finish(self, until: float) -> None:
        """The supervisor hands back what is still running, once this process is really gone."""
        self._stop_settling.set()
        self._settle.set()
        self._abort_transactions()
        until = max(until, time.monotonic() + LAST_WORDS_SECONDS)
        while not self.executor.has_reported() and time.monotonic() < until:
            time.sleep(LEAVING_TICK)
        callbacks = threading.Thread(target=self.executor.callbacks.shutdown, daemon=True)
        callbacks.start()
        for thread in (callbacks, self._settler):
            if thread.is_alive():
                thread.join(max(0, until - time.monotonic()))
        self.board.phase = Phase.LEAVING

    def _abort_transactions(self) -> None:
        self.executor.freeze()
        for attempt in self.executor.running():
            attempt.revoked = True
            if attempt.hosted is not None:
                attempt.hosted.abort()

    def _abandon(self) -> None:
        """Nobody renews the lease any more: hand everything back, as far as time allows."""
        logger.error("The supervisor has died; process %d hands its goals back", os.getpid())
        self.executor.retire()
        self._finish(time.monotonic())

        def hand_back() -> None:
            runtime, pid = self.runtime, os.getpid()
            try:
                release_process(
                    runtime, runtime.database, self.worker, pid, lambda r: Report(r.id, r.token)
                )
            except DatabaseUnavailableError as error:
                logger.error("They run again when the lease expires: %s", error)

        handing_back = threading.Thread(target=hand_back, daemon=True)
        handing_back.start()
        handing_back.join(LAST_WORDS_SECONDS)
