"""A slot's pending run, as it is read from the slot's row and its links."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeVar

import sqlalchemy as sa

from clearway.assets.catalog import Active
from clearway.assets.consumers import Consumer, Input
from clearway.assets.model import OnLate
from clearway.db.dialect import Values
from clearway.db.schema import links
from clearway.db.sql import Row, Statement, among
from clearway.limits import MAX_INPUT_BYTES, MAX_MISSING_BYTES
from clearway.values import new_id, pack, unpack

logger = logging.getLogger("clearway")
_T = TypeVar("_T")
_l = links.c


@Statement
def links_of_runs() -> sa.ClauseElement:
    columns = _l["id", "run_id", "created_at", "event_id", "asset", "upstream_key"]
    return sa.select(*columns).where(among(_l.run_id, "ids"))


def as_input(link: Row) -> Input:
    return Input(link.created_at, link.event_id, link.asset, link.upstream_key)


def stored_inputs(text: str | None) -> list[Input]:
    return [Input(*entry) for entry in unpack(text, [])]


def packed_inputs(inputs: Sequence[Input]) -> str:
    """As many of the latest as a row has room for."""
    text = pack(inputs)
    if _weight(text) <= MAX_INPUT_BYTES:
        return text
    kept = _fitting(inputs[::-1], MAX_INPUT_BYTES)[::-1]
    logger.warning(
        "Only the latest %d of a run's %d inputs fit the limit of %d bytes",
        len(kept),
        len(inputs),
        MAX_INPUT_BYTES,
    )
    return pack(kept)


def packed_missing(missing: Mapping[str, list[str]]) -> str:
    """As many of each asset's first keys as a row has room for."""
    text = pack(missing)
    if _weight(text) <= MAX_MISSING_BYTES:
        return text
    share = MAX_MISSING_BYTES // len(missing)
    return pack({asset: _fitting(keys, share) for asset, keys in missing.items()})


def _weight(text: str) -> int:
    """Its size in a statement, where MySQL escapes quotes and backslashes."""
    return len(text) + sum(map(text.count, "\"'\\"))


def _fitting(items: Sequence[_T], room: int) -> Sequence[_T]:
    totals = list(accumulate(_weight(pack(item)) + 1 for item in items))
    return items[: bisect_left(totals, room)]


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
        self.set(backfill=self.backfill, inputs=packed_inputs(self.inputs) if self.inputs else None)
        return {k: v for k, v in self.changes.items() if v != getattr(self.slot, k)}
