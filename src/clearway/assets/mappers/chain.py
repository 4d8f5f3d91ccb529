"""Mappers in a row, and the check that each can read the one before it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from clearway.assets.mappers.base import (
    PartitionMapper,
    cap_of,
    is_built_in,
    mapped,
    maps_as,
    one_or_many,
    require_mappers,
)
from clearway.assets.mappers.fanout import FanOutMapper
from clearway.assets.mappers.keys import distinct, quoted
from clearway.assets.mappers.plain import AllowedKeyMapper, FixedKeyMapper, IdentityMapper
from clearway.assets.mappers.product import ProductMapper
from clearway.assets.mappers.temporal import TemporalMapper
from clearway.errors import DefinitionError, UnmappableKeyError

_ISO_CHARACTERS = frozenset("0123456789-+:.,() TtZzWQ")


class ChainMapper(PartitionMapper):
    """Feeds each mapper's keys to the next one. A rollup cannot be a stage."""

    def __init__(self, *mappers: PartitionMapper, max_downstream_keys: int | None = None) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        require_mappers(mappers, "ChainMapper")
        if any(mapper._is_rollup for mapper in mappers):
            raise DefinitionError(
                "a rollup cannot be a stage of a ChainMapper, because the chain would not wait "
                "for its window; use the rollup alone or in a ProductMapper"
            )
        self.mappers = mappers
        for index in range(1, len(mappers)):
            if reason := _mismatch(_last(mappers[:index]), mappers[index]):
                raise DefinitionError(
                    f"stage {index + 1} of the ChainMapper cannot read the keys before it: {reason}"
                )

    def to_downstream(self, key: str) -> str | list[str]:
        """Return the last stage's key, or its keys if a stage fans out."""
        keys = [key]
        for stage in self.mappers:
            results = (result for current in keys for result in mapped(stage, current))
            # Only the last stage's keys become runs, so an earlier one may use its own cap.
            own_cap = 0 if stage is self.mappers[-1] else cap_of(stage)
            keys = distinct(results, self, max(cap_of(self), own_cap))
        return one_or_many(keys)

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """Return the date that the last stage gives the key."""
        return self.mappers[-1].to_partition_date(downstream_key)


def _last(stages: tuple[PartitionMapper, ...]) -> PartitionMapper:
    """The mapper that spells the keys which come out of these stages."""
    stage = next((s for s in reversed(stages) if not maps_as(s, IdentityMapper)), stages[0])
    if maps_as(stage, ChainMapper):
        return _last(stage.mappers)
    if maps_as(stage, FanOutMapper):
        return _last((stage.downstream_mapper,))
    return stage


def _first(stage: PartitionMapper) -> PartitionMapper:
    """The mapper that first reads the keys which go into this stage."""
    if maps_as(stage, ChainMapper):
        return _first(stage.mappers[0])
    if maps_as(stage, FanOutMapper):
        return _first(stage.upstream_mapper)
    return stage


def _mismatch(writer: PartitionMapper, stage: PartitionMapper) -> str | None:
    """Say why `stage` cannot read what `writer` makes, if that is certain."""
    reader = _first(stage)
    if maps_as(writer, ProductMapper):
        return _product_mismatch(writer, reader)
    if not is_built_in(reader):
        return None
    if maps_as(writer, FixedKeyMapper):
        return _refusal(reader.to_downstream, (writer.downstream_key,))
    if maps_as(writer, AllowedKeyMapper):
        return _refusal(reader.to_downstream, writer.allowed_keys)
    if not maps_as(writer, TemporalMapper):
        return None
    timeline = writer._timeline
    samples = [timeline.name(start) for start in timeline.samples()]
    if maps_as(reader, AllowedKeyMapper):
        if not timeline.is_reversible():
            return None
        return _refusal(timeline.read_downstream, reader.allowed_keys)
    if maps_as(reader, ProductMapper):
        return _refusal(reader._pair, tuple(samples))
    return next(filter(None, (_refusal(reader.to_downstream, (key,)) for key in samples)), None)


def _product_mismatch(writer: ProductMapper, reader: PartitionMapper) -> str | None:
    count, delimiter = len(writer.mappers), writer.delimiter
    if maps_as(reader, TemporalMapper):
        readable = _ISO_CHARACTERS.union(reader.input_format or "")
        if count > 1 and not readable.issuperset(delimiter):
            return f"keys joined by {quoted(delimiter)} are not dates or times"
    elif maps_as(reader, ProductMapper) and reader.delimiter == delimiter:
        if len(reader.mappers) < count:
            return f"they have {count} parts, not {len(reader.mappers)}"
        if len(reader.mappers) == count:
            pairs = zip(writer.mappers, reader.mappers, strict=True)
            return next(filter(None, (_mismatch(_last((w,)), r) for w, r in pairs)), None)
        if is_built_in(writer) and not any(_may_hold(part, delimiter) for part in writer.mappers):
            return f"they have {count} parts, not {len(reader.mappers)}"
    return None


def _may_hold(part: PartitionMapper, delimiter: str) -> bool:
    """Whether this part of a product may add delimiters to a key that had none."""
    if maps_as(part, TemporalMapper):
        return delimiter in part.output_format
    return not isinstance(part, IdentityMapper | AllowedKeyMapper)


def _refusal(read: Callable[[str], object], keys: tuple[str, ...]) -> str | None:
    """Return the first reason, if every one of the keys is refused."""
    reasons = []
    for key in keys:
        try:
            read(key)
        except UnmappableKeyError as error:
            reasons.append(str(error))
        else:
            return None
    return reasons[0]
