"""The calls of django-goals, on Clearway. Import them from `clearway.django.models`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.apps import apps
from django.db import transaction

from clearway import testing
from clearway.django import conf, listening, paths
from clearway.django.connections import ambient_connection
from clearway.django.fields import aware, for_django
from clearway.django.project import get_app
from clearway.errors import InvalidInputError
from clearway.goals import model
from clearway.goals.rules import FAILED
from clearway.handlers import Handler
from clearway.values import new_id, to_datetime
from clearway.worker.inline import work_inline

if TYPE_CHECKING:
    from clearway.django.models import Goal

_FILLED_IN = ("id", "queue", "args", "kwargs", "deadline", "precondition_date", "created_at")


class RetryMeLater(model.RetryMeLater):
    """`clearway.RetryMeLater`, which here also takes its arguments by position."""

    def __init__(
        self,
        precondition_date: datetime | timedelta | None = None,
        precondition_goals: Iterable[Any] | None = (),
        message: str = "",
        *,
        precondition_assets: Iterable[Any] = (),
    ) -> None:
        super().__init__(
            precondition_date=aware(precondition_date),
            precondition_goals=precondition_goals,
            precondition_assets=precondition_assets,
            message=message,
        )


class RetryMeLaterException(model.RetryMeLaterException):
    """A `RetryMeLater` to be raised, with the same arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        request = RetryMeLater(*args, **kwargs)
        super().__init__(request.message)
        self.request = request


def _goals() -> Any:
    return apps.get_model("clearway", "Goal").objects


def _path(func: object) -> str:
    if isinstance(func, Handler):
        return func.name
    if hasattr(func, "enqueue"):
        raise InvalidInputError("that is a task: call its .enqueue(...)")
    if not isinstance(func, str):
        name = getattr(func, "__qualname__", "<")
        if "<" in name or "." in name:
            raise InvalidInputError(f"{func!r} cannot be imported: use a module's own function")
        func = f"{func.__module__}.{name}"
    if func not in get_app()._runtime.handlers:
        paths.check_allowed(func)
    return func


def schedule(
    func: Callable[..., Any] | str,
    args: Iterable[Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    precondition_date: datetime | timedelta | None = None,
    precondition_goals: Iterable[Any] | None = None,
    blocked: bool = False,
    deadline: datetime | timedelta | None = None,
    listen: bool = False,
    preconditions_mode: str = "all",
    precondition_failure_behavior: str = "block",
    **options: Any,
) -> Goal:
    """Schedule a function, or a dotted path, in the current transaction. It gets the `Goal` model.

    Further options are those of `app.schedule`.
    """

    def store(goal: Any, preconditions: Iterable[Any] | None, listen: bool) -> Any:
        plan = get_app().plan(
            goal.handler,
            args=goal.args,
            kwargs=goal.kwargs,
            precondition_date=aware(goal.precondition_date),
            precondition_goals=preconditions,
            deadline=aware(goal.deadline),
            blocked=blocked,
            preconditions_mode=preconditions_mode,
            precondition_failure_behavior=precondition_failure_behavior,
            **options,
        )
        plan._id = goal.id.hex
        (stored,) = get_app().schedule_many([plan])
        for name in _FILLED_IN:
            value = getattr(stored, name)
            setattr(goal, name, for_django(value) if isinstance(value, datetime) else value)
        goal.state = stored.state.value
        goal._state.adding, goal._state.db = False, conf.database_alias()
        if listen:
            listening.listen_to(goal.id)
        return goal

    unsaved = _goals().model(
        id=UUID(new_id()),
        handler=_path(func),
        args=list(args)
        if isinstance(args, Iterable) and not isinstance(args, str | dict)
        else args,
        kwargs=kwargs or {},
        precondition_date=precondition_date,
        deadline=deadline,
        any_mode=preconditions_mode == "any",
        proceeds=precondition_failure_behavior == "proceed",
    )
    goal: Goal = conf.wrap_in("GOALS_SCHEDULE_MIDDLEWARE", store)(
        unsaved, precondition_goals, listen=listen
    )
    return goal


def block_goal(goal_id: UUID) -> Goal:
    """Block a goal that is waiting or running. For any other it raises ValueError."""
    goal: Goal = _goals().get(id=goal_id)
    if not is_goal_processing(goal):
        raise InvalidInputError(f"cannot block goal {goal.id}: it is {goal.state}")
    return _with_the_commit(get_app().block, goal)


def unblock_retry_goal(goal_id: UUID) -> Goal:
    """Let a blocked or failed goal go on. For any other it raises ValueError."""
    goal: Goal = _goals().get(id=goal_id)
    if not is_goal_error(goal):
        raise InvalidInputError(f"cannot unblock or retry goal {goal.id}: it is {goal.state}")
    return _with_the_commit(get_app().retry, goal)


def _with_the_commit(action: Callable[[Goal], model.Goal], goal: Goal) -> Goal:
    """A caller's transaction must not lock the goal, so the action waits for its commit."""

    def act() -> None:
        goal.state = action(goal).state.value

    if get_app()._database.is_borrowed:
        act()
    else:
        transaction.on_commit(act, conf.database_alias(), robust=ambient_connection() is not None)
    return goal


def is_goal_completed(goal: Goal | None) -> bool:
    """Whether the goal is achieved. None counts: a reference to a purged goal becomes that."""
    return goal is None or goal.state == model.GoalState.ACHIEVED


def is_goal_error(goal: Goal | None) -> bool:
    """Whether the goal needs somebody to step in."""
    return goal is not None and goal.state in FAILED


def is_goal_processing(goal: Goal | None) -> bool:
    """Whether the goal is waiting or running."""
    return not is_goal_completed(goal) and not is_goal_error(goal)


def worker_turn(
    now: datetime | None = None,
    stop_event: threading.Event | None = None,
    max_progress_count: float = float("inf"),
) -> tuple[int, int]:
    """For tests: run what is ready, in this thread. A later `now` moves the engine's clock on.

    Return the number of transitions, which is 0 only if nothing happened, and of attempts.
    """
    app = get_app()
    if now is not None:
        with app._database.autocommit() as tx:
            ahead = aware(now) - to_datetime(tx.now)
        if ahead > timedelta(0):
            testing.advance(app, ahead)

    def is_enough(attempts: int) -> bool:
        return attempts >= max_progress_count or (stop_event is not None and stop_event.is_set())

    attempts = work_inline(app._runtime, is_enough)
    return attempts, attempts
