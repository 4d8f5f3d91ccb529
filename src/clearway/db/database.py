"""Connection pools, and the transactions that the engine opens or joins."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import PoolProxiedConnection

from clearway.db import migrations, urls
from clearway.db.dialect import Connection, Dialect
from clearway.db.transaction import Transaction
from clearway.errors import ClearwayError, DatabaseUnavailableError, InvalidInputError

IDLE_CONNECTIONS = 16
"""How many a pool keeps. It opens more on demand, so nobody queues behind a handler."""

_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[object] = []
"""A parent's connections. Kept alive in the child, so that no destructor closes them."""


class Database:
    """One database. It connects on first use, and a forked child connects anew.

    The engine's own statements and users' code have separate pools, so that neither sees the
    other's session settings.
    """

    def __init__(self, url: str | sa.URL, *, patience: float = 30.0) -> None:
        self.url = urls.parse(url)
        self.patience = patience
        self._idle: list[Connection] = []
        self._hosts: sa.Engine | None = None
        self._lock = threading.Lock()
        self._schema_checked = False
        _databases.add(self)

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    @cached_property
    def dialect(self) -> Dialect:
        return urls.dialect_for(self.url, self.patience)

    @property
    def is_borrowed(self) -> bool:
        """Whether the engine is working on a connection that only this thread can use."""
        return False

    def migrate(self) -> list[int]:
        with self.explaining():
            return migrations.migrate(self.dialect)

    def close(self) -> None:
        """Close the idle connections. Using the database again opens new ones."""
        with suppress(IndexError):
            while True:
                _discard(self._idle.pop())
        if self._hosts is not None:
            self._hosts.pool.dispose()

    def hosts(self) -> sa.Engine:
        """The pool for users' code. It is SQLAlchemy's, so that a session can be bound to it."""
        if self._hosts is None:
            with self._lock:
                self._hosts = self._hosts or sa.create_engine(
                    self.dialect.url,
                    creator=partial(self.dialect.connect, hosting=True),
                    poolclass=sa.QueuePool,
                    pool_size=IDLE_CONNECTIONS,
                    max_overflow=-1,
                    pool_use_lifo=True,
                    pool_reset_on_return=None,
                )
        return self._hosts

    def checkout_host(self) -> PoolProxiedConnection:
        """Borrow a connection, passing over those that the server has closed meanwhile."""
        self.check_schema()
        pool = self.hosts().pool
        for _ in range(IDLE_CONNECTIONS):
            pooled = pool.connect()
            if self.dialect.is_alive(pooled.dbapi_connection):
                return pooled
            pooled.invalidate()
        return pool.connect()

    def _checkout(self) -> Connection:
        """The same for the engine. A plain list takes a tenth of the time of SQLAlchemy's pool."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self.dialect.connect(hosting=False)
            if self.dialect.is_alive(connection):
                return connection
            _discard(connection)

    def _checkin(self, connection: Connection, error: BaseException | None) -> None:
        usable = error is None
        if isinstance(error, Exception) and not self.dialect.is_unavailable(error):
            with suppress(Exception):
                connection.rollback()
                usable = True
        elif error is not None:
            self.close()  # Whatever cut this connection off has probably cut off the idle ones too.
        if usable and len(self._idle) < IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            _discard(connection)

    def check_schema(self) -> None:
        if not self._schema_checked:
            with _Loan(self, begin=False) as tx:
                version = migrations.stored_version(self.dialect, tx.connection)
            migrations.check_version(version, str(self))
            self._schema_checked = True

    def explain(self, error: BaseException | None) -> None:
        """Turn the driver's word that the database is out of reach into a one-line error."""
        if isinstance(error, ClearwayError):
            return
        if isinstance(error, Exception) and self.dialect.is_unavailable(error):
            cause = " ".join(str(error).partition("\n")[0].split())
            raise DatabaseUnavailableError(f"cannot use {self}: {cause}") from error

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.explain(error)
            raise

    def autocommit(self) -> AbstractContextManager[Transaction]:
        """A connection on which each statement stands alone. Reading blocks nobody."""
        self.check_schema()
        return _Loan(self, begin=False)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """A short transaction of the engine's own, at READ COMMITTED."""
        self.check_schema()
        return _Loan(self, begin=True)

    def statement(self) -> AbstractContextManager[Transaction]:
        """For a statement that writes, and is a transaction in itself.

        Behind a pooler it still gets a BEGIN, which brings the engine's settings with it.
        """
        self.check_schema()
        return _Loan(self, begin=None)

    def joining(self, given: Any) -> AbstractContextManager[Transaction]:
        """Write in a caller's transaction, on the caller's own connection."""
        connection = driver_connection(given)
        if not self.dialect.accepts(connection):
            kind = f"{type(connection).__module__}.{type(connection).__qualname__}"
            raise InvalidInputError(
                f"connection= must be a connection to {self}, or a SQLAlchemy Session or "
                f"Connection (for app.aio, also an AsyncSession or AsyncConnection), not {kind}"
            )
        return self.joined(self.dialect.join, self.dialect, connection)

    @contextmanager
    def joined(
        self,
        join: Callable[[Connection], AbstractContextManager[Any]],
        dialect: Dialect,
        connection: Connection,
    ) -> Iterator[Transaction]:
        """The same for a connection that has been accepted, and the way to join its transaction."""
        self.check_schema()
        try:
            with join(connection):
                yield Transaction(dialect, connection, own=False)
        except Exception as error:
            if not dialect.is_missing_table(error):
                raise
            path = ", with their schema in its search_path" * (dialect.name == "postgresql")
            raise InvalidInputError(
                f"connection= does not find Clearway's tables: it must be to {self}{path}"
            ) from error


class _Loan:
    """One of the engine's connections, for the length of a `with` block."""

    def __init__(self, database: Database, *, begin: bool | None) -> None:
        self._database, self._begin = database, begin
        self._connection: Connection = None

    def __enter__(self) -> Transaction:
        dialect = self._database.dialect
        try:
            self._connection = connection = self._database._checkout()
            if self._begin is None:
                self._begin = not dialect.is_tuned(connection)
            if self._begin:
                dialect.begin(connection)
            return Transaction(dialect, connection, own=True)
        except BaseException as error:
            self._end(error)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self._begin:
            try:
                self._connection.commit()
            except BaseException as failure:
                self._end(failure)
                raise
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if self._connection is not None:
            self._database._checkin(self._connection, error)
        if error is not None:
            self._database.explain(error)


def _discard(connection: Connection) -> None:
    with suppress(Exception):
        connection.close()


def driver_connection(given: Any) -> Connection:
    """The driver's connection behind one of SQLAlchemy's, whose transaction is then open."""
    if hasattr(given, "get_bind"):
        given = given.connection()
    if isinstance(given, sa.Connection):
        if not given.in_transaction():
            given.begin()  # Otherwise its `commit` would see nothing to commit.
        given = given.connection
    if isinstance(given, PoolProxiedConnection):
        given = given.dbapi_connection
    return given


def _before_fork() -> None:
    for database in list(_databases):
        if (database._idle or database._hosts) and database.dialect.prepare_fork():
            with suppress(Exception):
                database.close()


def _after_fork() -> None:
    for database in list(_databases):
        _inherited.append((database._idle, database._hosts))
        database._idle, database._hosts = [], None
        database._lock = threading.Lock()
        if database._schema_checked:
            database.dialect.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
