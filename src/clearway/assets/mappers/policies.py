"""Wait policies: how much of its window a rollup needs."""

from __future__ import annotations

from abc import ABC, abstractmethod

from clearway.assets.mappers.base import Definition
from clearway.assets.mappers.keys import quoted
from clearway.errors import DefinitionError


class WaitPolicy(Definition, ABC):
    """Decides whether enough of a window has arrived."""

    @abstractmethod
    def is_satisfied(self, matched: int, expected: int) -> bool:
        """Whether to fire when `matched` of the window's `expected` members are in."""


class WaitForAll(WaitPolicy):
    """Waits for every member."""

    def is_satisfied(self, matched: int, expected: int) -> bool:
        """Whether nothing is missing."""
        return matched >= expected


class MinimumCount(WaitPolicy):
    """Waits for `n` members; with a negative `n`, until at most that many are missing."""

    def __init__(self, n: int) -> None:
        if type(n) is not int or n == 0:
            raise DefinitionError(f"MinimumCount needs an integer other than 0, not {quoted(n)}")
        self.n = n

    def is_satisfied(self, matched: int, expected: int) -> bool:
        """Whether enough is in. A full window always is, so a short day or month still fires."""
        return matched >= (min(self.n, expected) if self.n > 0 else expected + self.n)
