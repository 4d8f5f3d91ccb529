"""MySQL and MariaDB on InnoDB, through PyMySQL or mysqlclient.

InnoDB locks the rows that a statement scans, and not only those that it matches. A caller's
uncommitted insert would thus block any statement that scans past it. So whatever may wait names
one primary key, and whatever names many either skips locked rows or is an UPDATE held to the
primary key, which passes over rows that do not match.
"""

from __future__ import annotations

import importlib
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from clearway.db import mysql_writes as writes
from clearway.db import sockets
from clearway.db.dialect import (
    BLOAT_ROWS,
    Connection,
    Dialect,
    Listener,
    Type,
    Values,
    causes,
    driver_error,
    import_driver,
    refuse_commit,
)
from clearway.db.mysql_compiler import SubqueryOrderCompiler
from clearway.db.mysql_connection import DEADLOCK, error_code, watched
from clearway.db.polling import PollingListener
from clearway.db.sql import Compiled, Id, Name, Row
from clearway.db.transaction import Transaction
from clearway.errors import ConfigurationError, InvalidInputError, TransactionError

NO_SAVEPOINT = 1305
_HOSTED, _JOINED = "clearway_hosted", "clearway_joined"
_NO_LIMITS = {
    "mariadb": "max_recursive_iterations = 4294967295, in_predicate_conversion_threshold = 0",
    "mysql": "cte_max_recursion_depth = 4294967295, range_optimizer_max_mem_size = 0",
}
"""On a graph's depth, and on a list of ids, beyond which the server would scan the whole table."""
_CANNOT_KILL = (1094, 1095)
_NO_PRIVILEGE = (1044, 1142, 1227)
_NO_TABLE = (1046, 1146)
_WITHOUT_BACKSLASH = ("sjis", "swe7")
_VIOLATIONS = (1062, 1451)
_UNAVAILABLE = {
    *(0, 2002, 2003, 2005, 2006, 2013, 2026, 2055),  # The connection.
    *(1044, 1045, 1049, 1129, 1130, 1698, 2059, 3159),  # Logging in.
    *(1820, 1862, 3118, 4151),  # An expired password, a locked account.
    *(1040, 1203, 1226),  # Too many connections.
    *(1053, 1152, 1158, 1159, 1160, 1161, 1317, 1927, 4031),  # The server has ended the session.
    *(1021, 1114, 1205, 1290, 1836),  # A full disk, a lock timeout, a read-only server.
}


class MySQL(Dialect):
    name = "mysql"
    locks_what_it_scans = True
    most_ids = 100_000  # They take 3.5 MB.

    def __init__(self, url: sa.URL, patience: float) -> None:
        only_mysqlclient = not importlib.util.find_spec("pymysql") and importlib.util.find_spec(
            "MySQLdb"
        )
        if url.drivername.endswith("+mysqldb") or only_mysqlclient:
            self._driver, name = import_driver("MySQLdb.connections", "mysqlclient"), "mysqldb"
        else:
            self._driver, name = (
                import_driver("pymysql.connections", '"clearway[mysql]"'),
                "pymysql",
            )
        super().__init__(url.set(drivername=f"mysql+{name}"), patience)
        if not url.database:
            raise ConfigurationError("the database URL names no database: mysql://user@host/name")
        self._is_mariadb = False

    def sqlalchemy_dialect(self) -> sa.Dialect:
        dialect: Any = mysql.pymysql.dialect(paramstyle="pyformat")
        dialect.statement_compiler = SubqueryOrderCompiler
        # MariaDB has only LOCK IN SHARE MODE, and MySQL has SKIP LOCKED only after FOR SHARE.
        dialect.use_mysql_for_share = not self._is_mariadb
        return dialect  # type: ignore[no-any-return]

    def placeholder(self, name: str, type_: Type, compiled: Compiled) -> str:
        if isinstance(type_, Name):
            compiled.converters[name] = writes.encode
        return f"%({name})s"

    def among(self, column: str, name: str, type_: Type, compiled: Compiled) -> str:
        convert: Callable[[Any], Any] = writes.encode if isinstance(type_, Name) else str
        # A list cannot be empty. No id or name is "", and NULL would make NOT IN unknown too.
        compiled.converters[name] = lambda values: tuple(map(convert, values)) or ("",)
        return f"{column} IN %({name})s"

    def clock(self, compiled: Compiled) -> str:
        return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

    def row_maker(self, make: Callable[[Any], Row], types: list[Type]) -> Callable[[Any], Row]:
        def decode(row: Any) -> Row:
            return make([v.decode() if type(v) is bytes else v for v in row])

        if any(isinstance(type_, Name) for type_ in types):
            return decode
        if isinstance(types[0], Id):  # With `use_unicode=False`, all text comes as bytes.
            return lambda row: decode(row) if type(row[0]) is bytes else make(row)
        return make

    def insert_missing(self, tx: Transaction, table: sa.Table, rows: Sequence[Values]) -> None:
        writes.insert_missing(tx, table, rows)

    def update(self, tx: Transaction, table: sa.Table, rows: Sequence[Values]) -> None:
        if len(rows) == 1 or isinstance(table.c.id.type, Name):
            super().update(tx, table, rows)
        else:
            writes.update(tx, table, rows)

    def delete(self, tx: Transaction, table: sa.Table, ids: Sequence[str]) -> None:
        tx.run_many(writes.delete_row(table), [{"id": id_} for id_ in ids])

    def connect(self, *, hosting: bool) -> Connection:
        seconds = math.ceil(self.patience)
        options: dict[str, Any] = {"connect_timeout": min(seconds, 10)}
        if not hosting or self.url.get_driver_name() == "pymysql":
            options |= {"read_timeout": seconds + 1, "write_timeout": seconds + 1}
        kind: Any = self.url.get_dialect()
        options |= kind(dbapi=kind.import_dbapi()).create_connect_args(self.url)[1]
        options |= {"charset": "utf8mb4", "autocommit": not hosting}
        if not options.get("collation", "utf8mb4").startswith("utf8mb4"):
            del options["collation"]
        try:
            connection = watched(self._driver.Connection)(**options)
        except TypeError as error:
            raise ConfigurationError(f"the database URL is wrong: {error}") from None
        sockets.notice_dropped_packets(connection.fileno(), self.patience)
        if hosting:
            connection.set_patience(self.patience)
        self.recognise(connection)
        connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if not hosting:
            # With `wait_timeout`, a process that is stopped in a transaction loses its locks.
            connection.idle_limit = idle = math.ceil(self.idle_limit)
            no_limits = _NO_LIMITS["mariadb" if self._is_mariadb else "mysql"]
            connection.query(
                f"SET SESSION sql_mode = 'STRICT_ALL_TABLES', {no_limits}, "
                f"innodb_lock_wait_timeout = {seconds}, wait_timeout = {idle}, "
                "optimizer_switch = 'index_merge=off'"
            )
        return connection

    def recognise(self, connection: Connection) -> None:
        self._is_mariadb = "MariaDB" in connection.get_server_info()
        # With this on, as it is by default from 11.6, a REPEATABLE READ caller who repeats a key
        # that is newer than its snapshot would lose its whole transaction to error 1020.
        setting = "innodb_snapshot_isolation"
        if self._is_mariadb and self.cursor(connection).execute(f"SHOW VARIABLES LIKE '{setting}'"):
            self.past_snapshot = f"SET STATEMENT {setting} = OFF FOR "
        self.flavour = (self.name, self._is_mariadb, self.past_snapshot)

    def cursor(self, connection: Connection) -> Any:
        return connection.cursor(_cursor_class(connection))

    def is_alive(self, connection: Connection) -> bool:
        return bool(connection.is_alive())

    def begin(self, connection: Connection) -> None:
        connection.query("BEGIN")

    def prepare_fork(self) -> bool:
        # A child that exits would have mysqlclient say goodbye on its parent's connections.
        return self.url.get_driver_name() == "mysqldb"

    def begin_hosted(
        self, connection: Connection, tag: str, on_begin: Callable[[], None], *, lazily: bool
    ) -> None:
        # The savepoint goes when the transaction does: by a deadlock, a COMMIT, or any DDL.
        connection.query(f"SAVEPOINT {_HOSTED}")
        connection.intact = False
        connection.query(f"DO GET_LOCK('{tag}', 0)")
        self.guard_hosted(connection, on_begin)
        connection.set_patience(None)
        connection.cursorclass = _cursor_class(connection)

    def reclaim_hosted(self, connection: Connection, tag: str) -> bool:
        connection.guarded = False
        connection.set_patience(self.patience)
        if connection.rolled_back:
            raise TransactionError(
                f"a rollback, or a deadlock that was caught and not raised again: {refuse_commit()}"
            )
        connection.intact = _has_savepoint(connection, _HOSTED)
        return bool(connection.intact)

    def reset_hosted(self, connection: Connection, tag: str) -> None:
        connection.guarded = connection.rolled_back = False
        connection.set_patience(self.patience)
        intact = connection.intact or _has_savepoint(connection, _HOSTED)
        connection.rollback()
        connection.query(f"DO RELEASE_LOCK('{tag}')")
        if not intact:
            # What ended the transaction may outlast it: autocommit, LOCK TABLES or a reconnect.
            raise TransactionError("the connection is not to be used again")

    def end_sessions(self, tx: Transaction, tags: Sequence[str]) -> None:
        for tag in tags:
            tx.cursor.execute("SELECT IS_USED_LOCK(%s)", [tag])
            if (session := tx.cursor.fetchall()[0][0]) is not None:
                try:
                    tx.cursor.execute("KILL %s", [session])
                except Exception as error:
                    if error_code(error) not in _CANNOT_KILL:
                        raise

    def accepts(self, connection: Connection) -> bool:
        return _cursor_class(connection) is not None

    @contextmanager
    def join(self, connection: Connection) -> Iterator[None]:
        if (charset := connection.character_set_name()) in _WITHOUT_BACKSLASH:
            raise InvalidInputError(f"connection= cannot carry JSON in {charset}; use utf8mb4")
        connection.query(f"SAVEPOINT {_JOINED}")
        # Outside a transaction, a savepoint does not outlast its statement.
        if connection.get_autocommit() and not _rolls_back_to(connection, _JOINED):
            self.begin(connection)
            undo, keep = connection.rollback, connection.commit
        else:
            undo, keep = partial(_rolls_back_to, connection, _JOINED), lambda: None
        try:
            yield
        except BaseException:
            # An error undoes only its own statement, and the caller may catch it and commit.
            with suppress(Exception):
                undo()
            raise
        keep()

    def is_unavailable(self, error: BaseException) -> bool:
        error = driver_error(error)
        is_about_us = type(error).__name__ in (
            "OperationalError",
            "InterfaceError",
            "InternalError",
        )
        return is_about_us and error_code(error) in _UNAVAILABLE

    def is_violation(self, error: BaseException) -> bool:
        return error_code(error) in _VIOLATIONS

    def is_missing_table(self, error: BaseException) -> bool:
        return error_code(driver_error(error)) in _NO_TABLE

    def is_deadlock(self, error: BaseException) -> bool:
        # A deadlock takes every savepoint with it, so rolling back to one hides it behind 1305.
        codes = (code for cause in causes(error) if (code := error_code(cause)) is not None)
        return next((code for code in codes if code != NO_SAVEPOINT), None) == DEADLOCK

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        """DDL commits as it goes, so a migration is written to be run again if it was cut off."""
        with closing(self.connect(hosting=True)) as connection:
            connection.set_patience(None)
            connection.query("DO GET_LOCK(CONCAT('clearway ', LEFT(DATABASE(), 50)), 86400)")
            try:
                yield connection
            except Exception as error:
                if error_code(error) in _NO_PRIVILEGE:
                    raise ConfigurationError(f"cannot migrate: {error.args[-1]}") from None
                raise
            connection.commit()

    def has_schema(self, connection: Connection) -> bool:
        return bool(self.cursor(connection).execute(r"SHOW TABLES LIKE 'clearway\_meta'"))

    def bloat(self, tx: Transaction) -> str | None:
        """InnoDB counts the whole server's history. Only MySQL wants a privilege for the number."""
        try:
            tx.cursor.execute(
                "SHOW GLOBAL STATUS LIKE 'Innodb_history_list_length'"
                if self._is_mariadb
                else "SELECT name, count FROM information_schema.innodb_metrics "
                "WHERE name = 'trx_rseg_history_len'"
            )
        except Exception as error:
            if error_code(error) not in _NO_PRIVILEGE:
                raise
            return None
        length = sum(int(value) for _, value in tx.cursor.fetchall())
        if length <= BLOAT_ROWS:
            return None
        return (
            f"InnoDB keeps the old rows of {length:,} transactions: "
            "look for a long transaction, in any database of the server."
        )

    def listen(self) -> Listener:
        return PollingListener()


def _has_savepoint(connection: Connection, name: str) -> bool:
    return _finds_savepoint(connection, f"RELEASE SAVEPOINT {name}")


def _rolls_back_to(connection: Connection, name: str) -> bool:
    return _finds_savepoint(connection, f"ROLLBACK TO SAVEPOINT {name}")


def _finds_savepoint(connection: Connection, statement: str) -> bool:
    try:
        connection.query(statement)
    except Exception as error:
        if error_code(error) != NO_SAVEPOINT:
            raise
        return False
    return True


def _cursor_class(connection: Connection) -> type | None:
    for base in type(connection).__mro__:
        if base.__module__ in ("pymysql.connections", "MySQLdb.connections"):
            cursors = importlib.import_module(base.__module__.replace("connections", "cursors"))
            return cursors.Cursor  # type: ignore[no-any-return]
    return None


DIALECT = MySQL
