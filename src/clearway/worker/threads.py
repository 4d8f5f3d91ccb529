"""Threads without which a worker process would look alive, and keep goals that it never ends."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("clearway")


@contextmanager
def vital() -> Iterator[None]:
    """An error that escapes ends the process, so that the supervisor takes its goals back."""
    try:
        yield
    except BaseException:
        try:
            logger.exception("Process %d cannot go on", os.getpid())
        finally:
            os._exit(1)


def vital_thread(name: str, target: Callable[..., None], *args: object) -> threading.Thread:
    return threading.Thread(target=vital()(target), args=args, name=name, daemon=True)
