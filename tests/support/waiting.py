"""Waiting for something to become true, in place of sleeping."""

import time

PATIENCE = 30


def eventually(condition, timeout=PATIENCE):
    """Return the first true value of `condition()`."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"still false after {timeout} s"
        time.sleep(0.01)
    return value
