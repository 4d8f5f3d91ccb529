"""What users see of goals. No database is in sight here."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any
from uuid import UUID

from clearway.errors import ClearwayError, InvalidInputError
from clearway.limits import MAX_DURATION
from clearway.values import brief, check_count, check_duration

if TYPE_CHECKING:
    from clearway.goals.plans import GoalLike, PartitionLike

DEFAULT_QUEUE = "default"
PARTITION_QUEUE = "clearway.partitions"
"""Of the goals that stand for wanted partitions."""


class GoalState(StrEnum):
    """Where a goal stands."""

    BLOCKED = "blocked"
    """An operator, or `blocked=True`, holds it back."""
    WAITING_FOR_DATE = "waiting_for_date"
    """Its precondition date, or its next attempt, lies ahead."""
    WAITING_FOR_PRECONDITIONS = "waiting_for_preconditions"
    """It waits for other goals or for partitions; without a handler, for `achieve`."""
    WAITING_FOR_WORKER = "waiting_for_worker"
    """It is ready."""
    RUNNING = "running"
    """A worker has leased it."""
    ACHIEVED = "achieved"
    """It is done, for good."""
    GIVEN_UP = "given_up"
    """It has used up its attempts."""
    NOT_GOING_TO_HAPPEN_SOON = "not_going_to_happen_soon"
    """A precondition has failed. It recovers when that one does."""
    IT_IS_A_KILLER_TASK = "it_is_a_killer_task"
    """It keeps killing the process that runs it."""
    CANCELLED = "cancelled"
    """An operator has cancelled it."""


class PreconditionsMode(StrEnum):
    """Whether a goal waits for all of its preconditions, or for the next one."""

    ALL = "all"
    ANY = "any"


class PreconditionFailureBehavior(StrEnum):
    """Whether a failed precondition holds a goal back, or counts as settled."""

    BLOCK = "block"
    PROCEED = "proceed"


class AttemptOutcome(StrEnum):
    """How an attempt ended."""

    ACHIEVED = "achieved"
    YIELDED = "yielded"
    """The handler returned `RetryMeLater`."""
    FAILED = "failed"
    """The handler raised, or passed its time limit. Only this outcome uses up `Retry.attempts`."""
    INTERRUPTED = "interrupted"
    """Its transaction was a deadlock's victim, or lost its connection."""
    CRASHED = "crashed"
    """Its process died, or its worker lost the lease."""
    REVOKED = "revoked"
    """An operator blocked or cancelled the goal."""


@dataclass(frozen=True, slots=True)
class Goal:
    """A goal as it was when it was read. `app.get(goal)` reads it again."""

    id: UUID
    handler: str | None
    """None for a goal that is achieved from outside."""
    args: list[Any]
    kwargs: dict[str, Any]
    state: GoalState
    queue: str
    deadline: datetime
    precondition_date: datetime | None
    created_at: datetime
    result: Any = None
    error: str | None = None
    """Why the latest attempt, or the goal, failed."""
    attempts: int = 0
    """How many attempts have started, yields included."""
    finished_at: datetime | None = None
    """When it was achieved, given up or cancelled."""

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a goal's handler."""

    number: int
    outcome: AttemptOutcome
    worker: str
    """The worker's name, then its process id."""
    started_at: datetime
    duration: timedelta
    message: str
    traceback: str | None

    @property
    def success(self) -> bool:
        """Whether the handler achieved its goal or yielded."""
        return self.outcome in (AttemptOutcome.ACHIEVED, AttemptOutcome.YIELDED)


@dataclass(frozen=True, slots=True)
class AllDone:
    """A handler's way to say that its goal is achieved. Returning `result` does the same."""

    result: Any = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryMeLater:
    """A handler's way to yield: its writes commit, and it runs again once these are met.

    They add to the goal's preconditions. `precondition_goals=None` means "whatever is open".
    """

    precondition_date: datetime | timedelta | None = None
    precondition_goals: Iterable[GoalLike] | None = ()
    precondition_assets: Iterable[PartitionLike] = ()
    message: str = ""


class RetryMeLaterException(ClearwayError):
    """`RetryMeLater`, for raising from deep inside a handler. The handler's writes commit."""

    def __init__(
        self,
        message: str = "",
        *,
        precondition_date: datetime | timedelta | None = None,
        precondition_goals: Iterable[GoalLike] | None = (),
        precondition_assets: Iterable[PartitionLike] = (),
    ) -> None:
        super().__init__(message)
        self.request = RetryMeLater(
            precondition_date=precondition_date,
            precondition_goals=precondition_goals,
            precondition_assets=precondition_assets,
            message=message,
        )


@dataclass(frozen=True, slots=True)
class Retry:
    """How often a failing handler runs, and how long it waits in between."""

    attempts: int = 4
    """The goal is given up at this many failures."""
    _: KW_ONLY
    first_delay: timedelta = timedelta(seconds=10)
    factor: float = 2
    """Each wait is this many times the one before."""
    max_delay: timedelta | None = None
    jitter: float = 0
    """From 0 to 1: a wait is shortened at random by up to this share of it."""

    def __post_init__(self) -> None:
        check_count(self.attempts, "Retry's attempts")
        check_duration(self.first_delay, "Retry's first_delay", zero=True)
        if self.max_delay is not None:
            check_duration(self.max_delay, "Retry's max_delay", zero=True)
        if not isinstance(self.factor, int | float) or not self.factor >= 1:
            raise InvalidInputError(f"Retry's factor must be 1 or more, not {brief(self.factor)}")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise InvalidInputError(f"Retry's jitter must be from 0 to 1, not {brief(self.jitter)}")

    def delay(self, failures: int) -> timedelta | None:
        """The wait after this many failures, or None when it is time to give up."""
        if failures >= self.attempts:
            return None
        longest = MAX_DURATION if self.max_delay is None else self.max_delay
        try:
            delay = min(self.first_delay * float(self.factor) ** (failures - 1), longest)
        except OverflowError:
            delay = longest if self.first_delay else self.first_delay
        return delay * (1 - self.jitter * random.random())
