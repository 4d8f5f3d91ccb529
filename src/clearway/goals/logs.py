"""The log line of an attempt that did not succeed, whichever process records it."""

from __future__ import annotations

import logging
from uuid import UUID

from clearway.goals.finishing import Report
from clearway.values import printable

logger = logging.getLogger("clearway")


def fields(goal_id: str, handler: str, attempt: int) -> dict[str, object]:
    return {"goal_id": str(UUID(goal_id)), "handler": handler, "attempt": attempt}


def log_failure(report: Report, handler: str, attempt: int) -> None:
    """Call it after the commit. The line is escaped here, since an app's logging may print it."""
    ending = {"outcome": report.outcome, "traceback": report.traceback}
    logger.warning(
        "%s %s, attempt %d: %s",
        printable(handler),
        UUID(report.id),
        attempt,
        printable(report.message),
        extra=fields(report.id, handler, attempt) | ending,
    )
