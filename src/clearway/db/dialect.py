"""What a database has to supply. The protocol itself is written once, above this package."""

from __future__ import annotations

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import sqlalchemy as sa

from clearway.db import sockets
from clearway.db.sql import Compiled, Row, Statement, among, param
from clearway.errors import ConfigurationError, TransactionError

if TYPE_CHECKING:
    from clearway.db.transaction import Transaction

Connection = Any
"""A driver's own connection."""
Values = dict[str, Any]
Type = sa.types.TypeEngine[Any]

OWN_COMMIT = (
    "the transaction belongs to Clearway, which commits it: do not commit or roll it back "
    "(use a savepoint to undo a part of it)"
)
BLOAT_ROWS = 1_000_000
"""Old row versions worth a warning: more than full speed makes between two runs of a vacuum."""


class Listener(Protocol):
    """Tells an idle worker when to look for work."""

    def wait(self, timeout: float) -> bool:
        """Block for at most `timeout` seconds. True if there may be new work."""

    def close(self) -> None: ...


class Dialect(ABC):
    """One database at one URL. `patience` bounds the engine's waits for it, in seconds."""

    name: ClassVar[str]
    single_writer: ClassVar[bool] = False
    locks_what_it_scans: ClassVar[bool] = False
    """Whether a statement that waits for its locks must name one row at a time."""
    most_ids: ClassVar[int] = sys.maxsize
    """How many ids one statement may name."""

    def __init__(self, url: sa.URL, patience: float) -> None:
        self.url, self.patience = url, patience
        self.idle_limit = max(patience / 2, min(patience, 5))
        """When the server ends an engine transaction that has gone silent: before those who wait
        for its locks give up."""
        self.flavour: object = self.name
        """Dialects of one flavour share compiled statements."""
        self.past_snapshot = ""
        """What a statement must begin with to lock a row that is newer than its snapshot."""

    # Spelling

    @abstractmethod
    def sqlalchemy_dialect(self) -> sa.Dialect: ...

    @abstractmethod
    def placeholder(self, name: str, type_: Type, compiled: Compiled) -> str: ...

    @abstractmethod
    def among(self, column: str, name: str, type_: Type, compiled: Compiled) -> str: ...

    @abstractmethod
    def clock(self, compiled: Compiled) -> str: ...

    def select_id(self, column: str) -> str:
        return column

    def row_maker(self, make: Callable[[Any], Row], types: list[Type]) -> Callable[[Any], Row]:
        return make

    def execute_replanned(self, cursor: Any, text: str, params: Values) -> None:
        cursor.execute(text, params)

    # Writing many rows

    def insert(self, tx: Transaction, table: sa.Table, rows: Sequence[Values]) -> None:
        tx.run_many(insert_row(table, tuple(rows[0])), rows)

    def insert_and_notify(
        self, tx: Transaction, inserts: Sequence[tuple[sa.Table, Sequence[Values]]]
    ) -> None:
        for table, rows in inserts:
            self.insert(tx, table, rows)
        tx.notify()

    @abstractmethod
    def insert_missing(self, tx: Transaction, table: sa.Table, rows: Sequence[Values]) -> None:
        """Insert in the order given, leaving out rows whose primary key exists."""

    def update(self, tx: Transaction, table: sa.Table, rows: Sequence[Values]) -> None:
        tx.run_many(update_row(table, tuple(rows[0])), rows)

    def delete(self, tx: Transaction, table: sa.Table, ids: Sequence[str]) -> None:
        tx.run(_delete_rows(table), ids=ids)

    # Connections and the engine's own transactions

    @abstractmethod
    def connect(self, *, hosting: bool) -> Connection:
        """Open a connection: for the engine, in autocommit mode, or for `hosting` users' code."""

    @abstractmethod
    def cursor(self, connection: Connection) -> Any:
        """A cursor that returns tuples, however the connection is configured."""

    def recognise(self, connection: Connection) -> None:  # noqa: B027
        """Learn which server this is, where that changes the spelling."""

    def is_alive(self, connection: Connection) -> bool:
        """Whether an idle connection is still of use, found without a round trip."""
        return True

    @abstractmethod
    def begin(self, connection: Connection) -> None: ...

    def is_tuned(self, connection: Connection) -> bool:
        """Whether the engine's settings hold on its connection also outside a transaction."""
        return True

    def prepare_fork(self) -> bool:
        """Whether idle connections must be closed before the process forks."""
        return False

    def after_fork(self) -> None:  # noqa: B027
        """In the child, make up for connections that were in use and could not be closed."""

    # Transactions in which users' code runs

    @abstractmethod
    def begin_hosted(
        self, connection: Connection, tag: str, on_begin: Callable[[], None], *, lazily: bool
    ) -> None:
        """Begin at READ COMMITTED, findable by `tag`, and call `on_begin` once it has begun.

        With `lazily`, a database that has one writer begins only at the first write.
        """

    def guard_hosted(self, connection: Connection, on_begin: Callable[[], None]) -> None:
        """Hand a transaction that has just begun to users' code."""
        on_begin()
        connection.guarded = True

    @abstractmethod
    def reclaim_hosted(self, connection: Connection, tag: str) -> bool:
        """Take the transaction back from users' code. False if that may have committed it.

        TransactionError if it is broken in another way.
        """

    def run_deferred(self, connection: Connection) -> None:  # noqa: B027
        """Check deferred constraints now. They may wait, which must not happen after the fence."""

    @abstractmethod
    def reset_hosted(self, connection: Connection, tag: str) -> None:
        """Roll back whatever is open, and undo what `begin_hosted` set."""

    def abort_hosted(self, connection: Connection) -> None:  # noqa: B027
        """From another thread, free locks that `end_sessions` cannot reach."""

    def watch(self) -> None:
        """Enforce time limits that the driver cannot. A worker calls this all the time."""
        sockets.cut_off_overdue()

    def end_sessions(self, tx: Transaction, tags: Sequence[str]) -> None:  # noqa: B027
        """End the server sessions whose open transactions carry these tags."""

    # Callers' connections

    @abstractmethod
    def accepts(self, connection: Connection) -> bool: ...

    @abstractmethod
    def join(self, connection: Connection) -> AbstractContextManager[Any]:
        """Write in the caller's transaction; in autocommit mode, in one of our own."""

    # Errors

    @abstractmethod
    def is_unavailable(self, error: BaseException) -> bool:
        """Whether the cause is the server, the network or the disk, and not the statement."""

    @abstractmethod
    def is_violation(self, error: BaseException) -> bool:
        """Whether a constraint refused the statement."""

    def is_missing_table(self, error: BaseException) -> bool:
        return False

    def is_busy(self, error: BaseException) -> bool:
        """Whether the one writer that the database allows was somebody else."""
        return False

    def is_deadlock(self, error: BaseException) -> bool:
        return False

    # Migrating

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Connection]:
        """A connection on which no other process migrates. It commits at the end."""

    @abstractmethod
    def has_schema(self, connection: Connection) -> bool: ...

    def bloat(self, tx: Transaction) -> str | None:
        """A warning, if old versions of rows have gathered and slow the engine down."""
        return None

    # Waking workers

    def notify(self, tx: Transaction) -> None:  # noqa: B027
        """Have idle workers look for work once `tx` commits."""

    @abstractmethod
    def listen(self) -> Listener: ...

    # Heartbeats that cannot reach the database

    def note_lease(self, worker: str, expires_at: int | None) -> None:  # noqa: B027
        """Record a lease where a long writer cannot hold it up. None removes the record."""

    def noted_lease(self, worker: str) -> int:
        return 0


def refuse_commit() -> TransactionError:
    return TransactionError(OWN_COMMIT)


def import_driver(module: str, package: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"{module.partition('.')[0]} is not installed; run: pip install {package}"
        ) from error


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that lies behind it, through both `__cause__` and `__context__`."""
    seen: set[int] = set()
    stack: list[BaseException | None] = [error]
    while stack:
        current = stack.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            stack += [current.__context__, current.__cause__]


def driver_error(error: BaseException) -> BaseException:
    """The driver's error that a framework has wrapped in its own, or else `error` itself."""
    if isinstance(error, sa.exc.DBAPIError) and error.orig is not None:
        return error.orig
    if type(error).__module__ == "django.db.utils" and error.__cause__ is not None:
        return error.__cause__
    return error


def row_values(table: sa.Table, columns: Sequence[str]) -> Values:
    return {column: param(column, table.c[column]) for column in columns}


@cache
def insert_row(table: sa.Table, columns: tuple[str, ...]) -> Statement:
    return Statement(lambda: sa.insert(table).inline().values(row_values(table, columns)))


@cache
def update_row(table: sa.Table, columns: tuple[str, ...]) -> Statement:
    changed = row_values(table, [column for column in columns if column != "id"])
    return Statement(
        lambda: sa.update(table).where(table.c.id == param("id", table.c.id)).values(changed)
    )


@cache
def update_alike(table: sa.Table, columns: tuple[str, ...]) -> Statement:
    return Statement(
        lambda: (
            sa.update(table)
            .where(among(table.c.id, "ids"))
            .values(row_values(table, columns))
            .with_hint("FORCE INDEX (PRIMARY)", dialect_name="mysql")
        )
    )


@cache
def _delete_rows(table: sa.Table) -> Statement:
    return Statement(lambda: sa.delete(table).where(among(table.c.id, "ids")))
