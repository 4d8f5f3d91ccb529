"""The settling steps of assets."""

from __future__ import annotations

from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from clearway.assets import firing, lineage, redefining, retention, routing
from clearway.assets.catalog import Catalog
from clearway.db.schema import events, producers, subscriptions
from clearway.db.settling import Step
from clearway.goals.steps import PURGE_BATCH

EVENT_BATCH = 1000


def _subscription_epoch() -> sa.ColumnElement[int]:
    return subscriptions.c.epoch


def asset_steps(
    catalog: Catalog, default_deadline: timedelta, announce: routing.Announce
) -> list[Step]:
    route = partial(routing.route, catalog, announce)
    fire = firing.Firing(catalog, default_deadline)
    return [
        Step("route events", routing.marked_events, route, EVENT_BATCH),
        Step(
            "offer events to new consumers",
            routing.subscriptions_lacking_events,
            partial(routing.catch_up, events, _subscription_epoch, route),
        ),
        Step("apply new definitions", redefining.changed_consumers, fire.refresh),
        Step("deliver", routing.deliveries_for_me, partial(routing.deliver, catalog)),
        Step("fire runs", firing.marked_slots, fire.look),
        Step("fire runs that have waited enough", firing.expired_waits, fire.look),
        Step("fire reruns", firing.released_slots, fire.look),
        Step("resolve waits", lineage.marked_waits, lineage.resolve_waits),
        Step("trace producers", lineage.marked_producers, lineage.trace_producers),
        Step(
            "trace producers for new definitions",
            lineage.subscriptions_lacking_producers,
            partial(
                routing.catch_up, producers, lineage.subscriber_version, lineage.trace_producers
            ),
        ),
        Step("purge events", retention.old_events, retention.purge_events, PURGE_BATCH),
        Step("purge runs", retention.old_runs, retention.purge_runs, PURGE_BATCH),
        Step("purge producers", retention.old_producers, retention.purge_producers, PURGE_BATCH),
    ]
