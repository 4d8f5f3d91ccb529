"""Connection pools, and the transactions that the engine opens or joins."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import PoolProxiedConnection

from clearway.db import migrations, urls
from clearway.db.dialect import Connection, Dialect
from clearway.db.transaction import Transaction
from clearway.errors import DatabaseUnavailableError, InvalidInputError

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
        self._engines: dict[bool, sa.Engine] = {}
        self._lock = threading.Lock()
        self._schema_checked = False
        _databases.add(self)

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    @cached_property
    def dialect(self) -> Dialect:
        return urls.dialect_for(self.url, self.patience)

    def migrate(self) -> list[int]:
        with self.explaining():
            return migrations.migrate(self.dialect)

    def close(self) -> None:
        """Close the idle connections. Using the database again opens new ones."""
        for engine in list(self._engines.values()):
            engine.pool.dispose()

    def engine(self, *, hosting: bool) -> sa.Engine:
        if hosting not in self._engines:
            with self._lock:
                if hosting not in self._engines:
                    self._engines[hosting] = self._create_engine(hosting)
        return self._engines[hosting]

    def _create_engine(self, hosting: bool) -> sa.Engine:
        dialect = self.dialect
        engine = sa.create_engine(
            dialect.url,
            creator=partial(dialect.connect, hosting=hosting),
            poolclass=sa.QueuePool,
            pool_size=IDLE_CONNECTIONS,
            max_overflow=-1,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )
        return engine

    def checkout(self, *, hosting: bool = False) -> PoolProxiedConnection:
        """Borrow a connection, passing over those that the server has closed meanwhile."""
        self.check_schema()
        return self._checkout(hosting)

    def _checkout(self, hosting: bool) -> PoolProxiedConnection:
        pool = self.engine(hosting=hosting).pool
        for _ in range(IDLE_CONNECTIONS):
            pooled = pool.connect()
            if self.dialect.is_alive(pooled.dbapi_connection):
                return pooled
            pooled.invalidate()
        return pool.connect()

    def check_schema(self) -> None:
        if not self._schema_checked:
            with self.explaining(), self._returning(self._checkout(False)) as connection:
                migrations.check_version(
                    migrations.stored_version(self.dialect, connection), str(self)
                )
            self._schema_checked = True

    @contextmanager
    def _returning(self, pooled: PoolProxiedConnection) -> Iterator[Connection]:
        connection: Connection = pooled.dbapi_connection
        try:
            yield connection
        except BaseException as error:
            try:
                if not isinstance(error, Exception) or self.dialect.is_unavailable(error):
                    # Whatever cut this connection off has probably cut off the idle ones too.
                    pooled.invalidate()
                    self.close()
                else:
                    connection.rollback()
            except Exception:
                pooled.invalidate()
            raise
        finally:
            pooled.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the driver's word that the database is out of reach into a one-line error."""
        dialect = self.dialect
        try:
            yield
        except Exception as error:
            if dialect.is_unavailable(error):
                cause = " ".join(str(error).partition("\n")[0].split())
                raise DatabaseUnavailableError(f"cannot use {self}: {cause}") from error
            raise

    @contextmanager
    def autocommit(self) -> Iterator[Transaction]:
        """A connection on which each statement stands alone. Reading blocks nobody."""
        with self.explaining(), self._returning(self.checkout()) as connection:
            yield Transaction(self.dialect, connection, own=True)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """A short transaction of the engine's own, at READ COMMITTED."""
        with self.explaining(), self._returning(self.checkout()) as connection:
            self.dialect.begin(connection)
            yield Transaction(self.dialect, connection, own=True)
            connection.commit()

    @contextmanager
    def statement(self) -> Iterator[Transaction]:
        """For a statement that writes, and is a transaction in itself.

        Behind a pooler it still gets a BEGIN, which brings the engine's settings with it.
        """
        with self.explaining(), self._returning(self.checkout()) as connection:
            if self.dialect.is_tuned(connection):
                yield Transaction(self.dialect, connection, own=True)
                return
            self.dialect.begin(connection)
            yield Transaction(self.dialect, connection, own=True)
            connection.commit()

    @contextmanager
    def joining(self, given: Any) -> Iterator[Transaction]:
        """Write in a caller's transaction, on the caller's own connection."""
        connection = driver_connection(given)
        if not self.dialect.accepts(connection):
            kind = f"{type(connection).__module__}.{type(connection).__qualname__}"
            raise InvalidInputError(
                f"connection= must be a connection to {self}, or a SQLAlchemy Session or "
                f"Connection, not {kind}"
            )
        self.check_schema()
        with self.dialect.join(connection):
            yield Transaction(self.dialect, connection, own=False)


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
        if database._engines and database.dialect.prepare_fork():
            with suppress(Exception):
                database.close()


def _after_fork() -> None:
    for database in list(_databases):
        _inherited.append(database._engines)
        database._engines = {}
        database._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
