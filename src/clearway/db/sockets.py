"""What the drivers do not do for a connection's socket."""

from __future__ import annotations

import math
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")


class _HasSocket(Protocol):
    def fileno(self) -> int: ...


_awaited: dict[_HasSocket, float] = {}
_lock = threading.Lock()


def is_quiet(descriptor: int) -> bool:
    """A server says nothing on an idle connection, except that it is closing it."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return not poll.poll(0)


def within(seconds: float | None, owner: _HasSocket, call: Callable[..., _T], *args: Any) -> _T:
    """Make a driver's call that has no time limit. `cut_off_overdue` has to be called meanwhile."""
    _awaited[owner] = time.monotonic() + (seconds or math.inf)
    try:
        return call(*args)
    finally:
        with _lock:
            del _awaited[owner]


def cut_off_overdue() -> None:
    """Make each call of `within` that has run out of time fail."""
    with _lock:
        for owner, give_up_at in list(_awaited.items()):
            if time.monotonic() > give_up_at:
                # The driver may have closed the connection by now, and says so in its own way.
                with suppress(Exception), _twin(owner.fileno()) as twin:
                    twin.shutdown(socket.SHUT_RDWR)


def notice_dropped_packets(descriptor: int, seconds: float) -> None:
    """Users' statements have no read timeout, so only TCP can tell that the server is gone."""
    options = {
        "TCP_KEEPIDLE": 15,
        "TCP_KEEPINTVL": 5,
        "TCP_KEEPCNT": 3,
        "TCP_USER_TIMEOUT": min(round(seconds * 1000), 2**31 - 1),
    }
    with _twin(descriptor) as twin:
        if twin.family in (socket.AF_INET, socket.AF_INET6):
            twin.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in options.items():
                if hasattr(socket, name):
                    twin.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@contextmanager
def _twin(descriptor: int) -> Iterator[socket.socket]:
    blocking = os.get_blocking(descriptor)
    with socket.socket(fileno=os.dup(descriptor)) as twin:
        os.set_blocking(descriptor, blocking)  # A default timeout would have changed it.
        yield twin


def _after_fork() -> None:
    """A child must not cut off its parent's connections."""
    global _lock
    _awaited.clear()
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
