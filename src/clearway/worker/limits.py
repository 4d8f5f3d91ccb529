"""Time limits for handlers that cannot be cancelled.

Python cannot stop a thread. So at its limit the attempt fails and loses its transaction, and the
process is replaced once its other goals have ended.
"""

from __future__ import annotations

import copy
import sys
import threading
import time
import traceback
from collections.abc import Callable

from clearway.worker.attempt import Attempt
from clearway.worker.board import Board


class TimeLimits:
    def __init__(self, board: Board, report: Callable[[Attempt], None]) -> None:
        self._board, self._report = board, report
        self._lock = threading.Lock()
        self._watched: dict[Attempt, tuple[int, float]] = {}
        self.overrun: set[Attempt] = set()
        """Attempts that have passed their limit, and are still running."""

    def watch(self, attempt: Attempt, seat: int, limit_at: float) -> None:
        with self._lock:
            self._watched[attempt] = (seat, limit_at)

    def release(self, attempt: Attempt, seat: int) -> None:
        """The handler has returned. If it was too late, its failure is reported already."""
        with self._lock:
            self._watched.pop(attempt, None)
            self._board.sit(seat, attempt.lease.id, 0)
            if attempt in self.overrun:
                self.overrun.discard(attempt)
                attempt.report = attempt.timed_out(None)

    def enforce(self) -> None:
        with self._lock:
            for attempt, (seat, limit_at) in list(self._watched.items()):
                if time.monotonic() >= limit_at:
                    del self._watched[attempt]
                    self._board.sit(seat, attempt.lease.id, 0)
                    self.overrun.add(attempt)
                    self._fail(attempt)

    def _fail(self, attempt: Attempt) -> None:
        attempt.revoked = True
        attempt.transaction().abort()
        frame = sys._current_frames().get(attempt.thread or 0)
        stand_in = copy.copy(attempt)  # The thread will set a report of its own.
        stand_in.report = attempt.timed_out(frame and "".join(traceback.format_stack(frame)))
        stand_in.report.lingers = stand_in.cut_off = True
        self._report(stand_in)
