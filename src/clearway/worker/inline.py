"""Running goals in the calling process, one at a time, for tests."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from clearway.errors import DatabaseUnavailableError
from clearway.goals import claiming
from clearway.worker.attempt import Attempt, take
from clearway.worker.executor import LOCKED_PAUSE
from clearway.worker.membership import Membership
from clearway.worker.reporting import Reporter
from clearway.worker.runtime import Runtime
from clearway.worker.settler import Settler, activate


class InlineWorker:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.runtime, self.name = runtime, name
        self._reporter = Reporter(runtime)

    def claim(self) -> Attempt | None:
        """Lease the most urgent goal that is ready."""
        appetite = self.runtime.appetite(list(self.runtime.handlers), None, claiming.NO_HORIZON)
        with self.runtime.database.autocommit() as tx:
            suspects = claiming.count_suspects(tx, appetite, 1)
        appetite = replace(appetite, suspects=None if suspects else False)
        return next(iter(take(self.runtime, appetite, 1, self.name, claiming.new_token())), None)

    def perform(self, attempt: Attempt) -> None:
        if attempt.registration.is_async:
            with ThreadPoolExecutor(1) as thread:  # The caller's thread may have a loop running.
                thread.submit(asyncio.run, attempt.run_async()).result()
        else:
            attempt.run()
        self.finish(attempt)

    def finish(self, attempt: Attempt) -> None:
        attempt.conclude()
        if attempt.committed is not None:
            self._reporter.follow_up([attempt], attempt.committed)
            return
        while self._reporter.commit([attempt]):
            time.sleep(LOCKED_PAUSE)


@contextmanager
def inline_worker(runtime: Runtime) -> Iterator[InlineWorker]:
    membership = Membership(runtime, runtime.database, None)
    stop = threading.Event()

    def renew() -> None:
        while not stop.wait(membership.interval):
            with suppress(DatabaseUnavailableError):
                membership.renew()

    renewing = threading.Thread(target=renew, daemon=True)
    if runtime.database.is_borrowed:
        membership.hold()
        stop.set()
    renewing.start()
    try:
        yield InlineWorker(runtime, membership.name)
    finally:
        stop.set()
        renewing.join()
        membership.leave()


def work_inline(runtime: Runtime, is_enough: Callable[[int], bool] = lambda attempts: False) -> int:
    """Settle and run ready goals until none is left, and return the number of attempts."""
    attempts = 0
    with inline_worker(runtime) as worker:
        activate(runtime, runtime.database)
        settler = Settler(runtime)
        while True:
            settler.settle()
            if is_enough(attempts) or (attempt := worker.claim()) is None:
                return attempts
            worker.perform(attempt)
            attempts += 1
