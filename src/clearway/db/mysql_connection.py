"""What Clearway adds to a PyMySQL or mysqlclient connection. Both send all SQL through `query`."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cache
from typing import Any

from clearway.db import sockets
from clearway.db.dialect import refuse_commit

DEADLOCK = 1213


def error_code(error: BaseException) -> int | None:
    """The number of a driver's error: 0 if it has none, and None for any other exception."""
    if type(error).__module__.partition(".")[0] not in ("pymysql", "MySQLdb", "asyncmy"):
        return None
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


class Watched:
    guarded = False
    """Set for as long as users' code has the connection."""
    rolled_back = False
    """Whether the transaction was rolled back meanwhile, by that code or for a deadlock."""
    intact = True
    """Whether that code is known to have left the transaction open."""
    used_at = 0.0
    idle_limit: float | None = None
    """Seconds after which the server closes the connection if it is idle."""

    def query(self, *args: Any, **options: Any) -> Any:
        try:
            return super().query(*args, **options)  # type: ignore[misc]
        except Exception as error:
            self.rolled_back |= self.guarded and error_code(error) == DEADLOCK
            raise
        finally:
            self.used_at = time.monotonic()

    def commit(self) -> None:
        if self.guarded:
            raise refuse_commit()
        super().commit()  # type: ignore[misc]

    def rollback(self) -> None:
        self.rolled_back |= self.guarded
        super().rollback()  # type: ignore[misc]

    def is_alive(self: Any) -> bool:
        if not self.open:
            return False
        if self.idle_limit and time.monotonic() - self.used_at > 0.8 * self.idle_limit:
            return False
        return sockets.is_quiet(self.fileno())


class _PyMySQL(Watched):
    def fileno(self: Any) -> int:
        return int(self._sock.fileno())

    def set_patience(self, seconds: float | None) -> None:
        self._read_timeout = self._write_timeout = seconds


class _Mysqlclient(Watched):
    """It cannot change its time limits once it has connected, so `Dialect.watch` enforces them."""

    _patience: float | None = None

    def set_patience(self, seconds: float | None) -> None:
        self._patience = seconds

    def _patiently(self: Any, call: Callable[..., Any], *args: Any) -> Any:
        return sockets.within(self._patience, self, call, *args)

    def query(self, sql: str | bytes) -> Any:
        return self._patiently(super().query, sql)

    def commit(self) -> None:
        self._patiently(super().commit)

    def rollback(self) -> None:
        self._patiently(super().rollback)


@cache
def watched(connection_class: type) -> type:
    additions = _PyMySQL if connection_class.__module__.startswith("pymysql") else _Mysqlclient
    return type("Connection", (additions, connection_class), {})
