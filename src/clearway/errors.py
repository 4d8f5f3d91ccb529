"""Every error that Clearway raises. Each message is one line that names the cause."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clearway.goals.model import Goal


class ClearwayError(Exception):
    """The base of all of Clearway's errors."""


class InvalidInputError(ClearwayError, ValueError):
    """A value was refused. Nothing was stored."""


class DefinitionError(InvalidInputError):
    """A handler, consumer, mapper or schedule is declared in a way that cannot work."""


class UnmappableKeyError(InvalidInputError):
    """A mapper cannot map a partition key."""


class ConfigurationError(ClearwayError):
    """The database URL, a setting or the installation is wrong."""


class SchemaError(ClearwayError):
    """The database lacks Clearway's tables, or has those of another release."""


class DatabaseUnavailableError(ClearwayError):
    """The database cannot be reached, stayed locked for too long, or cannot be written."""


class TransactionError(ClearwayError):
    """A transaction is needed and there is none, or its user ended or broke it."""


class GoalNotFoundError(ClearwayError, LookupError):
    """No goal has this id: it was never committed, or retention has purged it."""


class GoalStateError(ClearwayError):
    """The goal's state does not allow the action."""


class GoalFailedError(ClearwayError):
    """The awaited goal will not be achieved unless somebody steps in."""

    def __init__(self, message: str, goal: Goal | None = None) -> None:
        super().__init__(message)
        self.goal = goal


class WaitTimeoutError(ClearwayError, TimeoutError):
    """The awaited goal was not achieved in time."""


class GiveUp(ClearwayError):
    """Raise this in a handler to fail its goal without further attempts."""
