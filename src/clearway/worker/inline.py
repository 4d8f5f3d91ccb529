"""Running goals in the calling process, one at a time, for tests."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from clearway.errors import DatabaseUnavailableError
from clearway.goals import claiming
from clearway.worker.attempt import Attempt
from clearway.worker.executor import LOCKED_PAUSE
from clearway.worker.membership import Membership
from clearway.worker.reporting import Reporter
from clearway.worker.runtime import Runtime


class InlineWorker:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.runtime, self.name = runtime, name
        self._reporter = Reporter(runtime)

    def claim(self) -> Attempt | None:
        """Lease the most urgent goal that is ready."""
        appetite = claiming.Appetite(list(self.runtime.handlers), suspects=True)
        with self.runtime.database.autocommit() as tx:
            suspects = claiming.count_suspects(tx, appetite, 1)
        appetite = replace(appetite, suspects=None if suspects else False)
        token = claiming.new_token()
        for lease in claiming.claim(
            self.runtime.database, appetite, 1, self.name, os.getpid(), token
        ):
            return Attempt(self.runtime, lease, time.monotonic())
        return None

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
    renewing.start()
    try:
        yield InlineWorker(runtime, membership.name)
    finally:
        stop.set()
        renewing.join()
        membership.leave()
