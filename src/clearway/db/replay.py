"""Running a whole transaction again when the database chose it as a deadlock's victim."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeVar

from clearway.db.database import Database

ATTEMPTS = 3

_T = TypeVar("_T")
logger = logging.getLogger("clearway")


def replaying(database: Database, transaction: Callable[[], _T]) -> _T:
    """Call `transaction`, which begins and commits, up to three times; then raise the first error.

    Only a deadlock is replayed, because only then is it certain that all was rolled back and that
    another try can succeed. A lock timeout, a violation or a lost commit is the caller's to judge.
    """
    try:
        return transaction()
    except Exception as error:
        if not database.dialect.is_deadlock(error):
            raise
        original = error

    import tenacity

    def deadlocked(outcome: tenacity.RetryCallState) -> _T:
        raise original from original.__cause__

    logger.warning("A transaction was a deadlock's victim; replaying it")
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(database.dialect.is_deadlock),
        stop=tenacity.stop_after_attempt(ATTEMPTS - 1),
        wait=tenacity.wait_random(0.02, 0.2),
        retry_error_callback=deadlocked,
    )(transaction)
