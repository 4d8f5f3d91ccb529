"""Idempotency keys, for goals and events alike."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from clearway.db.schema import idempotency_keys as keys
from clearway.db.sql import Statement, by_id, locking
from clearway.db.transaction import Transaction


@Statement
def _targets() -> sa.ClauseElement:
    return by_id(keys, keys.c.target_id)


@Statement
def _locked_targets() -> sa.ClauseElement:
    """On InnoDB the insert has locked the winner, which an old snapshot would not show."""
    return locking(keys, keys.c.target_id, lock="share", wait=True)


def claim(tx: Transaction, wanted: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Given (key id, target id) pairs, return the target that each key has: the first one ever.

    This waits for an open transaction that has claimed the same key, as any unique index does.
    """
    open_keys: dict[str, str] = {}
    for key, target in wanted:
        open_keys.setdefault(key, target)
    targets = _locked_targets if tx.dialect.locks_what_it_scans else _targets
    winners: dict[str, str] = {}
    while open_keys:  # Again only if retention has deleted a key between the two statements.
        tx.insert_missing(keys, [{"id": k, "target_id": t} for k, t in open_keys.items()])
        for key, target in tx.among(targets, open_keys):
            winners[key] = target
            del open_keys[key]
    return winners
