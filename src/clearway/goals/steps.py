"""The settling steps of goals."""

from __future__ import annotations

from functools import partial

from clearway.db.settling import Step
from clearway.goals import dependencies, leases, retention, timers
from clearway.goals.finishing import Limits

EXPIRE_WORKERS = "expire workers"
PURGE_BATCH = 1000


def goal_steps(limits: Limits, sparing: retention.Sparing | None = None) -> list[Step]:
    return [
        Step(EXPIRE_WORKERS, leases.expired_workers, leases.expire),
        Step("reclaim goals", leases.orphans, partial(leases.reclaim, limits)),
        Step("wake dated goals", timers.dates_passed, timers.wake),
        Step("spread changes", dependencies.marked_goals, dependencies.spread),
        Step(
            "settle new dependencies",
            dependencies.marked_dependencies,
            dependencies.settle_marked_dependencies,
        ),
        Step("purge goals", retention.old_goals, partial(retention.purge, sparing), PURGE_BATCH),
    ]
