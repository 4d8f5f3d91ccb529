"""Background steps: how their work is found, batched and shared fairly.

A step finds candidates with a plain read of an index, and then works in a transaction that locks
with SKIP LOCKED only. What it has to skip stays marked, and is passed over for the time being, so
a row that somebody holds delays nothing but itself.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from clearway.db.database import Database
from clearway.db.sql import Select, Statement, any_row, param
from clearway.db.transaction import Transaction

BATCH = 500
REVISIT_SECONDS = 1.0
"""How long a backlog may keep a step from going back to what it skipped."""

After = list[Callable[[], None]]
"""What a step wants done once its transaction has committed."""


class Due:
    """A query for the ids that await a step, in the order of an index that holds only those."""

    def __init__(self, build: Callable[[], Select]) -> None:
        self.build = build
        self.page = Statement(lambda: build().limit(param("limit")).offset(param("offset")))


@dataclass
class Step:
    """`work` settles the candidates that it can lock, and returns how many are no longer due."""

    name: str
    due: Due
    work: Callable[[Transaction, list[str], After], int]
    batch: int = BATCH
    _offset: int = field(default=0, init=False)
    _left_start_at: float = field(default=0.0, init=False)

    def run(self, database: Database, params: Mapping[str, Any]) -> bool:
        """Go on to the first batch that changes something. False if a whole round does not.

        Passing over locked rows is not progress, or two steps that did so in turn would never rest.
        """
        for _ in range(2 if self._offset else 1):  # A round that was under way is not a whole one.
            while not (changed := self._run_batch(database, params)) and self._offset:
                pass
            if changed:
                return True
        return False

    def _run_batch(self, database: Database, params: Mapping[str, Any]) -> bool:
        offset = self._offset
        with database.autocommit() as reader:
            ids = reader.column(self.due.page, limit=self.batch, offset=offset, **params)
        done, changed = 0, False
        if ids:
            after: After = []
            with database.transaction() as tx:
                done = self.work(tx, ids, after)
            changed = tx.changed
            for action in after:
                action()
        if not offset:
            self._left_start_at = time.monotonic()
        overdue = changed and time.monotonic() - self._left_start_at > REVISIT_SECONDS
        self._offset = 0 if len(ids) < self.batch or overdue else offset + len(ids) - done
        return changed


class Steps:
    """Several steps, of which one statement tells which have work."""

    def __init__(self, steps: Sequence[Step], *others: Callable[[], Select]) -> None:
        self.steps = steps
        queries = [*(step.due.build for step in steps), *others]
        self._probe = Statement(
            lambda: sa.select(*(any_row(q()).label(f"due_{n}") for n, q in enumerate(queries)))
        )

    def probe(self, database: Database, params: Mapping[str, Any]) -> tuple[list[Step], list[bool]]:
        """The steps that have work, and whether each other query has a row, in one snapshot."""
        with database.autocommit() as reader:
            (row,) = reader.rows(self._probe, **params)
        due = [step for step, has_work in zip(self.steps, row, strict=False) if has_work]
        return due, [bool(value) for value in row[len(self.steps) :]]
