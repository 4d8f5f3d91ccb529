"""OpenTelemetry tracing, as middleware. A trace goes on from the caller into the handler.

app = App(middleware=[trace_handler], schedule_middleware=[trace_schedule])
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry import propagate, trace
from opentelemetry.context import Context as TraceContext

from clearway.goals.plans import Plan
from clearway.worker.context import Context

__all__ = ["trace_handler", "trace_schedule"]

_CARRIER = "opentelemetry"
_tracer = trace.get_tracer("clearway")


@contextmanager
def trace_schedule(plans: Sequence[Plan]) -> Iterator[None]:
    """Record a producer span, and store its context with each goal."""
    handlers = {plan.handler for plan in plans}
    name = f"schedule {handlers.pop() or 'goal'}" if len(handlers) == 1 else "schedule"
    attributes: dict[str, str | int] = {
        "messaging.system": "clearway",
        "clearway.goals": len(plans),
    }
    with _tracer.start_as_current_span(name, kind=trace.SpanKind.PRODUCER, attributes=attributes):
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        if carrier:
            for plan in plans:
                plan.metadata[_CARRIER] = carrier
        yield


@contextmanager
def trace_handler(goal: Context) -> Iterator[None]:
    """Record a consumer span for each attempt, as a child of the span that scheduled the goal."""
    parent = propagate.extract(goal.metadata.get(_CARRIER, {}), TraceContext())
    attributes: dict[str, str | int] = {
        "messaging.system": "clearway",
        "messaging.message.id": str(goal.id),
        "clearway.attempt": goal.attempt,
    }
    with _tracer.start_as_current_span(
        f"run {goal.handler}", parent, trace.SpanKind.CONSUMER, attributes
    ):
        yield
