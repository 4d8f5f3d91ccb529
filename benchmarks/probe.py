"""What handlers under test do. It imports no driver, so that it adds nothing to a worker."""

import itertools
import os
import time

APP_INSERT = "INSERT INTO app_rows (value) VALUES (1)"


class Probe:
    """Tells the runner, over a pipe, when the first and the last handler (or each one) starts."""

    def __init__(self, fd: int, last: int, every: bool) -> None:
        self.spec = (fd, last, every)
        self._fd, self._last, self._every = fd, last, every
        self._counter = itertools.count(1)

    def hit(self) -> None:
        number = next(self._counter)
        if self._every or number == 1 or number == self._last:
            os.write(self._fd, b"%f\n" % time.monotonic())
