"""What Clearway adds to a PyMySQL or mysqlclient connection. Both send all SQL through `query`."""

from __future__ import annotations

import os
import select
import socket
import time
from functools import cache
from typing import Any

from clearway.db.dialect import refuse_commit

DEADLOCK = 1213


def error_code(error: BaseException) -> int | None:
    """The number of a driver's error: 0 if it has none, and None for any other exception."""
    if type(error).__module__.partition(".")[0] not in ("pymysql", "MySQLdb"):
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

    def set_patience(self, seconds: float | None) -> None:
        """mysqlclient cannot change this once it has connected."""
        self._read_timeout = self._write_timeout = seconds

    def notice_dropped_packets(self: Any, seconds: float) -> None:
        """Users' statements have no read timeout, so only TCP can tell that the server is gone."""
        options = {
            "TCP_KEEPIDLE": 15,
            "TCP_KEEPINTVL": 5,
            "TCP_KEEPCNT": 3,
            "TCP_USER_TIMEOUT": min(round(seconds * 1000), 2**31 - 1),
        }
        descriptor = self._sock.fileno() if hasattr(self, "_sock") else self.fileno()
        blocking = os.get_blocking(descriptor)
        with socket.socket(fileno=os.dup(descriptor)) as twin:
            os.set_blocking(descriptor, blocking)  # A default timeout would have changed it.
            if twin.family in (socket.AF_INET, socket.AF_INET6):
                twin.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name, value in options.items():
                    if hasattr(socket, name):
                        twin.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def is_alive(self: Any) -> bool:
        if not self.open:
            return False
        if self.idle_limit and time.monotonic() - self.used_at > 0.8 * self.idle_limit:
            return False
        # A server says nothing on an idle connection, except that it is closing it.
        poll = select.poll()
        poll.register(self._sock if hasattr(self, "_sock") else self.fileno(), select.POLLIN)
        return not poll.poll(0)


@cache
def watched(connection_class: type) -> type:
    return type("Connection", (Watched, connection_class), {})
