"""psycopg connections that give up on a silent server, and that users' code cannot commit."""

from __future__ import annotations

import asyncio
from functools import cached_property
from typing import Any

import psycopg
from psycopg.pq import Escaping, ExecStatus

from clearway.db import sockets
from clearway.db.dialect import refuse_commit


class PatientConnection(psycopg.Connection[Any]):
    patience: float | None = None
    """Seconds to wait for an answer. There is no limit on users' own statements."""
    guarded = False
    rolled_back = False
    pooled = False
    """Whether a pooler stands in between, so that the session may change at any commit."""
    async_view: _AsyncView | None = None

    @cached_property
    def inserting(self) -> psycopg.Cursor[Any]:
        """For one statement alone: a cursor that repeats its last query keeps its adapters."""
        return psycopg.Cursor(self)

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        if timeout is not None or self.patience is None:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, self.patience)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer within {self.patience:g} s") from None

    def commit(self) -> None:
        if self.guarded:
            raise refuse_commit()
        super().commit()

    def rollback(self) -> None:
        self.rolled_back |= self.guarded
        super().rollback()

    def command(self, text: str) -> bytes | None:
        """Send statements in one round trip, with no implicit BEGIN. Return the first value."""
        with self.lock:
            self.pgconn.send_query(text.encode())
            results = self.wait(psycopg.generators.execute(self.pgconn))
        if results[-1].status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(results[-1])
        value: bytes | None = results[0].get_value(0, 0) if results[0].ntuples else None
        return value

    def watched_command(self, text: str) -> None:
        """Without the value, for busy threads: it lets go of the GIL once, and not ten times.

        libpq has no time limit for this call, so it relies on `Dialect.watch`.
        """
        result = sockets.within(self.patience, self, self.pgconn.exec_, text.encode())
        if result.status == ExecStatus.FATAL_ERROR:
            if self.closed:
                raise psycopg.OperationalError(result.get_error_message())
            raise psycopg.errors.error_from_result(result)

    def beginning(self, tag: str) -> str:
        """The statements that begin a transaction for users' code."""
        return f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = '{tag}'"

    def literal(self, text: str) -> str:
        return bytes(Escaping(self.pgconn).escape_literal(text.encode())).decode()

    def as_async(self) -> psycopg.AsyncConnection[Any]:
        """The same session and transaction, for a coroutine."""
        if self.async_view is None:
            self.async_view = _AsyncView(self.pgconn)
            self.async_view.prepare_threshold = None  # The two would pick the same names.
        if self.async_view.loop is not asyncio.get_running_loop():
            self.async_view.loop = asyncio.get_running_loop()
            self.async_view.lock = asyncio.Lock()
        return self.async_view


class _AsyncView(psycopg.AsyncConnection[Any]):
    """It shares its libpq connection with a `PatientConnection`, which owns and closes that."""

    loop: asyncio.AbstractEventLoop | None = None
    """The one that its lock belongs to."""

    async def commit(self) -> None:
        raise refuse_commit()

    def __del__(self, warn: Any = None, /) -> None:
        pass
