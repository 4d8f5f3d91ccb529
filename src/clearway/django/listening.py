"""The goals that each thread has scheduled with `listen=True`."""

from __future__ import annotations

import threading
from uuid import UUID


class _Listening(threading.local):
    def __init__(self) -> None:
        self.attempts_seen: dict[UUID, int] = {}


this_thread = _Listening()


def listen_to(goal_id: UUID) -> None:
    this_thread.attempts_seen[goal_id] = 0
