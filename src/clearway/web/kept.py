"""Figures that take long to count, kept between requests and counted again in the background."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

CHEAP_SECONDS = 0.1
"""What takes less than this is counted anew for every request."""
REST = 10
"""A dearer figure is kept for this many times as long as it took, which bounds the load."""

_T = TypeVar("_T")


class Kept(Generic[_T]):
    """One figure. However many requests want it, one thread counts."""

    def __init__(self, count: Callable[[], _T]) -> None:
        self._count, self._lock = count, threading.Lock()
        self._counting: Future[_T] | None = None
        self._good_until = 0.0
        self.value: _T | None = None
        """None until the first count has ended."""

    def renew(self) -> Future[_T]:
        with self._lock:
            if self._counting is None or (
                self._counting.done() and time.monotonic() >= self._good_until
            ):
                self._counting = Future()
                threading.Thread(target=self._run, args=[self._counting], daemon=True).start()
            return self._counting

    def _run(self, future: Future[_T]) -> None:
        started = time.monotonic()
        try:
            self.value = value = self._count()
        except Exception as error:
            future.set_exception(error)
            return
        took = time.monotonic() - started
        self._good_until = time.monotonic() + (0 if took < CHEAP_SECONDS else REST * took)
        future.set_result(value)


def renew(*figures: Kept[Any], seconds: float) -> None:
    """Wait so long for fresh values, and raise what a count has raised."""
    for future in wait([figure.renew() for figure in figures], seconds).done:
        future.result()
