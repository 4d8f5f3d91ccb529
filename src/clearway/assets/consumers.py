"""A consumer's definition, and what follows from it alone."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from itertools import product
from typing import Any, NamedTuple

from clearway.assets.mappers import IdentityMapper, PartitionMapper, engine
from clearway.assets.model import Asset, Condition, Joined, OnLate, as_asset
from clearway.errors import DefinitionError, UnmappableKeyError
from clearway.goals.plans import listed
from clearway.limits import MAX_CONSUMER_ASSETS, MAX_DEFINITION_BYTES, MAX_INPUTS, MAX_WINDOW_SIZE
from clearway.values import (
    MICROSECOND,
    check_choice,
    check_datetime,
    check_duration,
    derived_id,
    pack,
    to_micros,
)

Mappers = PartitionMapper | Mapping[Asset, PartitionMapper] | Mapping[str, PartitionMapper]


class Input(NamedTuple):
    """The little that is kept of an event for judging completeness. Inputs sort by age."""

    created_at: int
    event_id: str
    asset: str
    key: str | None


class Verdict(NamedTuple):
    complete: bool
    missing: dict[str, list[str]]
    failure: str = ""
    """Why a mapper raised over a key that it has itself mapped events to."""


class Consumer:
    def __init__(
        self,
        name: str,
        condition: Condition,
        *,
        queue: str,
        mapper: Mappers | None = None,
        outlets: Iterable[Asset] = (),
        deadline: timedelta | None = None,
        max_wait: timedelta | None = None,
        on_late: OnLate | str = OnLate.RERUN,
        since: datetime | None = None,
    ) -> None:
        self.name, self.condition, self.queue = name, condition, queue
        self.mappers = _mappers(sorted(_assets(condition)), mapper)
        self._refuse_mismatch(condition)
        outlets = listed(outlets, "outlets", MAX_CONSUMER_ASSETS)
        self.outlets = list(dict.fromkeys(as_asset(outlet).name for outlet in outlets))
        if looped := self.mappers.keys() & set(self.outlets):
            raise DefinitionError(f"{name} would start itself without end, through {min(looped)}")
        self.deadline = (
            None if deadline is None else check_duration(deadline, "deadline", zero=True)
        )
        self.max_wait = (
            None
            if max_wait is None
            else check_duration(max_wait, "max_wait", zero=True) // MICROSECOND
        )
        self.on_late = check_choice(on_late, OnLate, "on_late")
        self.since = None if since is None else to_micros(check_datetime(since, "since"))
        self.definition: dict[str, Any] = {
            "condition": str(condition),
            "mappers": {asset: engine.describe(m) for asset, m in self.mappers.items()},
            "outlets": self.outlets,
            "max_wait": self.max_wait,
            "on_late": self.on_late.value,
        }
        if len(pack(self.definition)) > MAX_DEFINITION_BYTES:
            raise DefinitionError(
                f"{name}'s mappers: more than the limit of {MAX_DEFINITION_BYTES:,} bytes as JSON"
            )
        self.fingerprint = derived_id(name, json.dumps(self.definition, sort_keys=True))

    def _refuse_mismatch(self, condition: Condition) -> None:
        if not isinstance(condition, Joined):
            return
        pairs = product(_assets(condition.left), _assets(condition.right))
        if condition.needs_both and not any(
            engine.may_share_keys(self.mappers[one], self.mappers[other]) for one, other in pairs
        ):
            raise DefinitionError(
                f"{condition} can never be met: the mappers of its two sides make different keys"
            )
        self._refuse_mismatch(condition.left)
        self._refuse_mismatch(condition.right)

    def keys_for(self, asset: str, key: str | None) -> list[str] | list[None]:
        """The keys of the runs that an event belongs to, or UnmappableKeyError."""
        mapper = self.mappers[asset]
        if key is not None:
            return engine.downstream_keys(mapper, key)
        if type(mapper) is not IdentityMapper:
            raise UnmappableKeyError(f"the event has no partition key for {type(mapper).__name__}")
        return [None]

    def date_for(self, key: str | None) -> int | None:
        """The date that a mapper derives from a run's key."""
        for mapper in self.mappers.values() if key is not None else ():
            try:
                date = engine.partition_date(mapper, str(key))
            except UnmappableKeyError:
                continue  # The key may come from another asset's mapper.
            if date is not None:
                return to_micros(date)
        return None

    def maps_to(self, entry: Input, key: str | None) -> bool:
        try:
            return entry.asset in self.mappers and key in self.keys_for(entry.asset, entry.key)
        except UnmappableKeyError:
            return False

    def late_rule(self, key: str | None) -> OnLate:
        """Without a key nothing is late: each run needs the whole condition anew."""
        return OnLate.WAIT if key is None else self.on_late

    def latest(self, inputs: Iterable[Input]) -> list[Input]:
        """The newest for each upstream partition, however it is spelled; the oldest first."""
        newest: dict[str, dict[str | None, Input]] = {asset: {} for asset in self.mappers}
        for entry in sorted(inputs):
            if mapper := self.mappers.get(entry.asset):
                same = None if entry.key is None else engine.identity(mapper, entry.key)
                newest[entry.asset][same] = entry
        kept = []
        for asset, entries in newest.items():  # A busy asset must not push a quiet one out.
            most = MAX_WINDOW_SIZE if self.mappers[asset]._is_rollup else MAX_INPUTS
            kept += sorted(entries.values())[-most:]
        return sorted(kept)

    def judge(self, key: str | None, arrived: Iterable[tuple[str, str | None]]) -> Verdict:
        """Whether these (asset, upstream key) pairs meet the condition, and what is missing."""
        by_asset: dict[str, set[str]] = {}
        for asset, upstream in arrived:
            by_asset.setdefault(asset, set()).add(upstream or "")
        return self._judge(self.condition, key, by_asset)

    def missing(self, key: str | None, inputs: Iterable[Input]) -> dict[str, list[str]]:
        return self.judge(key, ((entry.asset, entry.key) for entry in inputs)).missing

    def _judge(
        self, condition: Condition, key: str | None, arrived: Mapping[str, Collection[str]]
    ) -> Verdict:
        if isinstance(condition, Joined):
            sides = [self._judge(side, key, arrived) for side in (condition.left, condition.right)]
            complete = (all if condition.needs_both else any)(side.complete for side in sides)
            # Once one side of an `|` has come, the other is not expected any more.
            counted = [side for side in sides if side.complete or not complete]
            lacking = {a: k for side in counted for a, k in side.missing.items()}
            return Verdict(complete, lacking, sides[0].failure or sides[1].failure)
        asset = str(condition)
        keys = arrived.get(asset, ())
        complete = bool(keys)
        missing: list[str] = []
        if key is not None:
            try:
                complete, missing, _ = engine.shortfall(self.mappers[asset], key, keys)
            except UnmappableKeyError as error:
                # With nothing from this asset, the key may just be another mapper's.
                return Verdict(False, {asset: []}, str(error) if keys else "")
        return Verdict(complete, {asset: missing} if missing or not complete else {})


def _assets(condition: Condition) -> set[str]:
    if isinstance(condition, Joined):
        return _assets(condition.left) | _assets(condition.right)
    return {as_asset(condition).name}


def _mappers(assets: list[str], given: Mappers | None) -> dict[str, PartitionMapper]:
    chosen: dict[str, object] = dict.fromkeys(assets, IdentityMapper())
    if isinstance(given, Mapping):
        chosen |= {as_asset(asset).name: mapper for asset, mapper in given.items()}
    elif given is not None:
        chosen = dict.fromkeys(assets, given)
    mappers = {}
    for asset, mapper in chosen.items():
        if asset not in assets:
            raise DefinitionError(f"there is a mapper for {asset}, which is not in the condition")
        if not isinstance(mapper, PartitionMapper):
            raise DefinitionError(f"a mapper must be a PartitionMapper, not {mapper!r}")
        mappers[asset] = mapper
    return mappers
