"""What machines ask: `/healthz`, and `/metrics` for Prometheus.

Every figure is read from the database, so any one process gives those of all workers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fastapi import APIRouter
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse

from clearway.errors import ClearwayError, DatabaseUnavailableError, SchemaError
from clearway.goals import status
from clearway.goals.model import DEFAULT_QUEUE, AttemptOutcome, GoalState
from clearway.health import Health
from clearway.values import SECOND, to_micros
from clearway.web import kept
from clearway.web.schemas import Answer
from clearway.web.site import Here, Site

SCRAPE_SECONDS = 5
"""Half of the time that Prometheus waits by default."""

router = APIRouter(tags=["Monitoring"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", responses={503: {"description": "The database cannot be used."}})
def healthz(site: Here) -> Answer:
    """Whether the database answers. It needs no token, and so does not name the database."""
    try:
        site.now()
    except ClearwayError as error:
        return Answer({"status": "not migrated" if isinstance(error, SchemaError) else "down"}, 503)
    return Answer({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(site: Here) -> PlainTextResponse:
    """The figures for Prometheus."""
    site.now()  # Kept figures must not hide an outage.
    kept.renew(site.health, site.achieved, site.recent, seconds=SCRAPE_SECONDS)
    if (health := site.health.value) is None:
        raise DatabaseUnavailableError("the goals are still being counted")
    text = generate_latest(_Scrape(site, health))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _gauge(
    name: str, about: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(f"clearway_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _by(label: str, name: str, about: str, values: Mapping[str, float], *zero: str) -> Metric:
    """`zero` are reported also when there is nothing, since an absent series sets off no rule."""
    values = dict.fromkeys(zero, 0) | dict(values)
    return _gauge(name, about, [label], {(key,): value for key, value in values.items()})


@dataclass(eq=False)
class _Scrape(Collector):
    site: Site
    health: Health

    def collect(self) -> Iterator[Metric]:
        health, consumers = self.health, list(self.site.runtime.consumers)
        yield from self._goals()
        yield _by("kind", "settling_lag_seconds", "Age of unsettled work.", health.settling_lag)
        for name, about, values in (
            ("pending_runs", "Runs that gather events.", health.pending_runs),
            ("rejected_events", "Events that a consumer did not take.", health.rejections),
            ("undelivered_events", "Events that a worker has yet to attach.", health.undelivered),
        ):
            yield _by("consumer", name, about, values, *consumers)
        yield CounterMetricFamily(
            "clearway_deadlock_replays", "Transactions replayed.", health.replays
        )
        for name, about, value in (
            ("workers", "Live workers.", len(health.workers)),
            ("database_bloated", "1 if old row versions have gathered.", health.bloat is not None),
            ("counted_timestamp_seconds", "When the goals were counted.", health.now.timestamp()),
        ):
            yield _gauge(name, about, [], {(): value})
        if recent := self.site.recent.value:
            about = "Attempts that ended in the last five minutes."
            yield _by("outcome", "recent_attempts", about, recent.outcomes, *AttemptOutcome)
            yield from _durations(recent.durations)

    def _goals(self) -> Iterator[Metric]:
        health, achieved = self.health, self.site.achieved.value
        groups = health.groups + (achieved or [])
        declared = (handler.queue for handler in list(self.site.runtime.handlers.values()))
        queues = sorted({DEFAULT_QUEUE, *declared, *(group.queue for group in groups)})
        states = [s for s in GoalState if s != GoalState.ACHIEVED or achieved is not None]
        counts: dict[tuple[str, ...], float] = {(s, q): 0 for s in states for q in queues}
        counts |= {(group.state, group.queue): group.goals for group in groups}
        yield _gauge("goals", "Goals that are stored.", ["state", "queue"], counts)

        overdue: Counter[str] = Counter()
        for group in groups:
            overdue[group.queue] += group.overdue
        yield _by("queue", "overdue_goals", "Unfinished past their deadline.", overdue, *queues)

        unserved: Counter[str] = Counter()
        for entry in health.unserved:
            unserved[entry.queue] += entry.goals
        yield _by("queue", "unserved_goals", "Ready, and no worker will do.", unserved, *queues)

        oldest_last = sorted(health.backlogs, key=lambda backlog: -backlog.since)
        ages = {b.queue: max(0, to_micros(health.now) - b.since) / SECOND for b in oldest_last}
        about = "How long the oldest ready goal has been ready."
        yield _by("queue", "oldest_ready_goal_age_seconds", about, ages, *queues)


def _durations(found: Sequence[status.Durations]) -> Iterator[Metric]:
    """Gauges, since they look back a fixed time. `histogram_quantile` takes them without `rate`."""
    bounds = [*(str(float(bound)) for bound in status.DURATION_BOUNDS), "+Inf"]
    buckets: dict[tuple[str, ...], float] = {
        (entry.handler, bound): number
        for entry in found
        for bound, number in zip(bounds, entry.within, strict=True)
    }
    about = "Goals achieved in the last five minutes, by how long their last attempt took."
    yield _gauge("recent_duration_seconds_bucket", about, ["handler", "le"], buckets)
    about = "The time that those attempts took together."
    sums = {entry.handler: entry.seconds for entry in found}
    yield _by("handler", "recent_duration_seconds_sum", about, sums)
    counts = {entry.handler: entry.within[-1] for entry in found}
    yield _by("handler", "recent_duration_seconds_count", "How many they were.", counts)
