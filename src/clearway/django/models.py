"""The engine's tables as read-only models, and the names that django-goals has here."""

from __future__ import annotations

from typing import Any

from django.db import models

from clearway.django.compat import (
    RetryMeLater,
    RetryMeLaterException,
    block_goal,
    is_goal_completed,
    is_goal_error,
    is_goal_processing,
    schedule,
    unblock_retry_goal,
    worker_turn,
)
from clearway.django.fields import JsonField, MomentField, NameField, SpanField
from clearway.django.rows import EngineRow
from clearway.goals import model
from clearway.goals.model import AllDone

__all__ = [
    "AllDone",
    "Event",
    "Goal",
    "GoalDependency",
    "GoalProgress",
    "GoalRelatedMixin",
    "GoalState",
    "PreconditionFailureBehavior",
    "PreconditionsMode",
    "RetryMeLater",
    "RetryMeLaterException",
    "Run",
    "block_goal",
    "is_goal_completed",
    "is_goal_error",
    "is_goal_processing",
    "schedule",
    "unblock_retry_goal",
    "worker_turn",
]


def _choices(enum: Any) -> Any:
    """The same members as Django's `TextChoices`. They equal the engine's, as strings."""
    choices: Any = models.TextChoices
    members = [(member.name, member.value) for member in enum]
    made = choices(enum.__name__, members, module=__name__)
    made.__doc__ = enum.__doc__
    return made


GoalState = _choices(model.GoalState)
PreconditionsMode = _choices(model.PreconditionsMode)
PreconditionFailureBehavior = _choices(model.PreconditionFailureBehavior)


def _link(to: Any, column: str, related_name: str) -> Any:
    return models.ForeignKey(
        to, models.DO_NOTHING, db_column=column, db_constraint=False, related_name=related_name
    )


class Goal(EngineRow):
    """A goal. Your models may have foreign keys to it."""

    handler = NameField(max_length=250, null=True)
    queue = NameField(max_length=250)
    state = models.CharField(max_length=32, choices=GoalState.choices)
    args = JsonField(null=True, default=list)
    kwargs = JsonField(null=True, default=dict)
    deadline = MomentField()
    precondition_date = MomentField(null=True)
    any_mode = models.BooleanField(default=False)
    proceeds = models.BooleanField(default=False)
    attempts = models.IntegerField(default=0)
    result = JsonField(null=True)
    error = models.TextField(null=True)
    created_at = MomentField()
    finished_at = MomentField(null=True)
    precondition_goals: Any = models.ManyToManyField(
        "self",
        symmetrical=False,
        through="GoalDependency",
        through_fields=("dependent_goal", "precondition_goal"),
        related_name="dependent_goals",
    )

    class Meta:
        managed = False
        db_table = "clearway_goals"
        ordering = ("-id",)

    def __str__(self) -> str:
        return f"{self.handler or 'goal'} ({self.state})"

    @property
    def instructions(self) -> dict[str, Any] | None:
        """The `args` and `kwargs` that were given, or None if there are neither."""
        given = {"args": self.args, "kwargs": self.kwargs}
        return {name: value for name, value in given.items() if value} or None

    @property
    def preconditions_mode(self) -> Any:
        """Whether it waits for all of its preconditions, or for any."""
        return PreconditionsMode.ANY if self.any_mode else PreconditionsMode.ALL

    @property
    def precondition_failure_behavior(self) -> Any:
        """Whether a failed precondition holds it back, or counts as met."""
        behavior = PreconditionFailureBehavior
        return behavior.PROCEED if self.proceeds else behavior.BLOCK


class GoalDependency(EngineRow):
    """That one goal waits for another."""

    dependent_goal = _link(Goal, "dependent_id", "dependencies")
    precondition_goal = _link(Goal, "precondition_id", "dependents")

    class Meta:
        managed = False
        db_table = "clearway_dependencies"
        default_permissions = ()


class GoalProgress(EngineRow):
    """An attempt that has ended. It is a view, since the achieving one is on the goal's row."""

    goal = _link(Goal, "goal_id", "progress")
    number = models.IntegerField()
    outcome = models.CharField(max_length=32)
    success = models.BooleanField()
    worker = NameField(max_length=250)
    created_at = MomentField(db_column="started_at")
    time_taken = SpanField(db_column="duration")
    message = models.TextField()
    traceback = models.TextField(null=True)

    class Meta:
        managed = False
        db_table = "clearway_progress"
        ordering = ("-number",)
        default_permissions = ()


class Event(EngineRow):
    """An asset's event."""

    asset = NameField(max_length=250)
    partition_key = NameField(max_length=250, null=True)
    partition_date = MomentField(null=True)
    extra = JsonField(null=True, default=dict)
    created_at = MomentField()

    class Meta:
        managed = False
        db_table = "clearway_events"
        ordering = ("-id",)
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.asset} {self.partition_key or ''}".rstrip()


class Run(EngineRow):
    """A consumer's run that has fired."""

    consumer = NameField(max_length=250)
    partition_key = NameField(max_length=250, null=True)
    partition_date = MomentField(null=True)
    goal = _link(Goal, "goal_id", "+")
    missing = JsonField()
    fired_at = MomentField()

    class Meta:
        managed = False
        db_table = "clearway_runs"
        ordering = ("-id",)
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.consumer} {self.partition_key or ''}".rstrip()


class GoalRelatedMixin(models.Model):
    """For a model that one goal processes. The goal may be purged once it is achieved."""

    processed_goal = models.OneToOneField(
        Goal, models.SET_NULL, null=True, blank=True, db_constraint=False
    )

    class Meta:
        abstract = True

    @property
    def is_completed(self) -> bool:
        """Whether the goal is achieved, or purged, or there was none."""
        return is_goal_completed(self.processed_goal)

    is_done = is_completed

    @property
    def is_processing(self) -> bool:
        """Whether the goal is waiting or running."""
        return is_goal_processing(self.processed_goal)

    @property
    def is_error(self) -> bool:
        """Whether the goal needs somebody to step in."""
        return is_goal_error(self.processed_goal)
