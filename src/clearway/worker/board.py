"""Memory that a worker process shares with its supervisor.

It says which goals the process is really running, and until when they may. The supervisor can
read that when the process has died, or while a handler holds the GIL.
"""

from __future__ import annotations

import mmap
import struct
from enum import IntEnum
from typing import NamedTuple

_SEAT = struct.Struct("32sd")
_FREE = bytes(_SEAT.size)


class Phase(IntEnum):
    WORKING = 0
    DRAINING = 1
    """It takes no more goals and may need a while, so its replacement can start."""
    LEAVING = 2
    """It is exiting on purpose. No goal that it still has is to blame."""


class Seated(NamedTuple):
    goal_id: str
    limit_at: float
    """On the monotonic clock; 0 for no limit."""


class Board:
    """One seat for each thread and async task. Make it before the fork."""

    def __init__(self, seats: int) -> None:
        self._memory = mmap.mmap(-1, 1 + seats * _SEAT.size)

    @property
    def phase(self) -> Phase:
        return Phase(self._memory[0])

    @phase.setter
    def phase(self, phase: Phase) -> None:
        self._memory[0] = phase

    def sit(self, seat: int, goal_id: str, limit_at: float) -> None:
        _SEAT.pack_into(self._memory, 1 + seat * _SEAT.size, goal_id.encode(), limit_at)

    def leave(self, seat: int) -> None:
        start = 1 + seat * _SEAT.size
        self._memory[start : start + _SEAT.size] = _FREE

    def seated(self) -> list[Seated]:
        seats = _SEAT.iter_unpack(self._memory[1:])
        return [Seated(id_.decode(), limit_at) for id_, limit_at in seats if id_[0]]
