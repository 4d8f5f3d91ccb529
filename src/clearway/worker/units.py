"""The transaction that `schedule` and `emit` join inside a handler or `app.transaction`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from clearway.assets import emitting, lineage
from clearway.assets.model import EventRow
from clearway.db.hosted import HostedTransaction
from clearway.db.transaction import Transaction
from clearway.errors import InvalidInputError, TransactionError
from clearway.goals.scheduling import Draft
from clearway.values import new_id
from clearway.worker.runtime import Runtime


class Unit:
    """Until its transaction has begun, what is scheduled and emitted waits here in memory.

    A handler that writes nothing else thus needs no connection, and its effects commit in a batch
    with other handlers'. Once the transaction begins, all goes straight into it, so that a
    savepoint can undo it and a foreign key can refer to it.
    """

    # Defaults live on the class: most attempts never touch them.
    hosted: HostedTransaction | None = None
    drafts: Sequence[Draft] = ()
    events: Sequence[EventRow] = ()
    callbacks: Sequence[Callable[[], object]] = ()
    deadline: int | None = None
    """What goals scheduled here inherit."""
    wrote = False
    """Whether anything was scheduled or emitted."""
    ended = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.pid = runtime, os.getpid()

    def tag(self) -> str:
        return f"clearway {new_id()}"

    def transaction(self) -> HostedTransaction:
        if self.pid != os.getpid():
            raise TransactionError("a forked process cannot use its parent's transaction")
        if self.hosted is None:
            self.hosted = self.runtime.host(self)
        return self.hosted

    @property
    def begun(self) -> bool:
        return self.hosted is not None and self.hosted.begun

    def now(self) -> int:
        return self.transaction().statements().now

    def schedule(self, drafts: Sequence[Draft]) -> None:
        self.wrote = True
        if self.begun or any(draft.plan._key is not None for draft in drafts):
            self._store(drafts)
        elif isinstance(self.drafts, list):
            self.drafts += drafts
        else:
            self.drafts = list(drafts)

    def emit(self, rows: Sequence[EventRow]) -> None:
        self.wrote = True
        if self.begun or any(row.idempotency_key is not None for row in rows):
            self._append(self.transaction().statements(), rows)
        elif isinstance(self.events, list):
            self.events += rows
        else:
            self.events = list(rows)

    def on_commit(self, callback: Callable[[], object]) -> None:
        self.callbacks = [*self.callbacks, callback]

    def _store(self, drafts: Sequence[Draft]) -> None:
        try:
            lineage.store(self.transaction().statements(), drafts)
        except InvalidInputError as error:
            self.transaction().spoiled = error
            raise

    def _append(self, tx: Transaction, rows: Sequence[EventRow]) -> None:
        new = emitting.append(tx, rows)
        if self.runtime.listeners:
            self.on_commit(partial(self._announce, new))

    def _announce(self, rows: Sequence[EventRow]) -> None:
        """A savepoint may have undone some of the events."""
        with self.runtime.database.autocommit() as tx:
            stored = emitting.read_events(tx, [row.id for row in rows])
        self.runtime.announce([row for row in rows if row.id in stored])

    def flush(self) -> None:
        drafts, rows, self.drafts, self.events = self.drafts, self.events, (), ()
        if drafts:
            self._store(drafts)
        if rows:
            self._append(self.transaction().statements(), rows)
