"""A slot's pending run, as it is read from the slot's row and its links."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from clearway.assets.catalog import Active
from clearway.assets.consumers import Consumer, Input
from clearway.assets.model import OnLate
from clearway.db.dialect import Values
from clearway.db.schema import links
from clearway.db.sql import Row, Statement, among
from clearway.values import new_id, pack, unpack

_l = links.c


@Statement
def links_of_runs() -> sa.ClauseElement:
    columns = _l["id", "run_id", "created_at", "event_id", "asset", "upstream_key"]
    return sa.select(*columns).where(among(_l.run_id, "ids"))


def as_input(link: Row) -> Input:
    return Input(link.created_at, link.event_id, link.asset, link.upstream_key)


def stored_inputs(text: str | None) -> list[Input]:
    return [Input(*entry) for entry in unpack(text, [])]


def run_date(slot: Row) -> int | None:
    date: int | None = slot.key_date
    return date if date is not None or slot.dates_conflict else slot.event_date


def counts_earlier_inputs(consumer: Consumer, slot: Row) -> bool:
    return not (slot.has_fired and consumer.late_rule(slot.partition_key) is OnLate.WAIT)


@dataclass
class Pending:
    """A locked slot, and what is to become of it."""

    slot: Row
    active: Active
    inputs: list[Input]
    backfill: str | None
    arrived: list[Row] = field(default_factory=list)
    changes: Values = field(default_factory=dict)

    def set(self, **values: Any) -> None:
        self.changes |= values

    def start_anew(self) -> None:
        self.set(run_id=new_id(), event_date=None, dates_conflict=False)
        self.set(wait_until=None, held_at=None)

    def update(self) -> Values:
        self.set(backfill=self.backfill, inputs=pack(self.inputs) if self.inputs else None)
        return {k: v for k, v in self.changes.items() if v != getattr(self.slot, k)}
