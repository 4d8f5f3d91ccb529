"""A backend for `django.tasks`. Each task is a goal, whose handler is the task's dotted path."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

from clearway.db.transaction import Transaction
from clearway.django import conf, paths, task_results
from clearway.django.connections import ambient_connection
from clearway.django.database import DjangoDatabase
from clearway.django.fields import aware
from clearway.django.project import get_app
from clearway.django.task_api import (
    BaseTaskBackend,
    InvalidTask,
    base,
    exceptions,
    normalize_json,
    signals,
)
from clearway.django.task_results import Status, amend
from clearway.errors import GoalNotFoundError, InvalidInputError
from clearway.goals.model import AttemptOutcome, Retry, RetryMeLater, RetryMeLaterException
from clearway.goals.plans import goal_id
from clearway.values import brief, to_json
from clearway.worker.attempt import Attempt
from clearway.worker.context import Context
from clearway.worker.runtime import Registration, Settings, run_callbacks

__all__ = ["ClearwayBackend"]

_ONCE = Retry(attempts=1)


class ClearwayBackend(BaseTaskBackend):
    """Runs tasks as goals.

    Its one option is `RETRY`: a `clearway.Retry`, or a number of attempts. The default is 1.
    """

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        where = f'TASKS["{alias}"]'
        _check_keys(where, params, ["BACKEND", "OPTIONS", "QUEUES"])
        if isinstance(params.get("QUEUES"), str):
            raise ImproperlyConfigured(f'{where}["QUEUES"] must be a list')
        super().__init__(alias, params)
        _check_keys(f'{where}["OPTIONS"]', self.options, ["RETRY"])
        retry = self.options.get("RETRY", _ONCE)
        with conf.blaming(f'{where}["OPTIONS"]["RETRY"]'):
            self._retry = retry if isinstance(retry, Retry) else Retry(attempts=retry)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Store the task's goal, in the current transaction if there is one."""
        self.validate_task(task)
        try:
            _import_task(task.module_path)
        except (ImportError, InvalidInputError) as error:
            raise InvalidTask(f"No worker could find this task: {error}") from error
        if task.backend != self.alias:
            task = task.using(backend=self.alias)
        app, run_after = get_app(), aware(task.run_after)
        plan = app.plan(
            task.module_path,
            args=_as_json(args),
            kwargs=_as_json(kwargs),
            queue=task.queue_name,
            precondition_date=run_after,
            deadline=_deadline(task.priority, run_after, app._runtime.settings.default_deadline),
        )
        plan.metadata["task"] = task_results.options_of(task)
        (goal,) = app.schedule_many([plan])
        result = task_results.ready(task, goal.id, goal.args, goal.kwargs, goal.created_at)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Read a task's result, which lasts as long as its goal."""
        try:
            id_ = goal_id(result_id)
            with _reading() as tx:
                row, history = task_results.read(tx, id_)
            task = _import_task(row.handler or "")
        except (GoalNotFoundError, ImportError, InvalidInputError) as error:
            raise exceptions.TaskResultDoesNotExist(result_id) from error
        return task_results.result_of(task, row, history)


def _check_keys(where: str, given: dict[str, Any], known: list[str]) -> None:
    if unknown := given.keys() - known:
        raise ImproperlyConfigured(
            f"{where} has no key {min(unknown)}; it takes {', '.join(known)}"
        )


def _import_task(path: str) -> Any:
    if (task := paths.find_task(path)) is None:
        raise InvalidInputError(f"{brief(path)} is not a task; put @task on the function itself")
    return task


def _as_json(value: Any) -> Any:
    """Django lets a dict have numbers for keys. They come back as strings."""
    return json.loads(json.dumps(normalize_json(value)))


def _deadline(priority: int, run_after: datetime | None, usual: timedelta) -> datetime | timedelta:
    """Priority 100 is due once it may run, 0 after the usual time, and -100 after twice it."""
    slack = usual * (1 - priority / base.TASK_MAX_PRIORITY)
    return slack if run_after is None or run_after < datetime.now(UTC) else run_after + slack


def _reading() -> AbstractContextManager[Transaction]:
    """Where a task can be seen that the current transaction has enqueued."""
    runtime = get_app()._runtime
    database, unit = runtime.database, runtime.unit()
    assert isinstance(database, DjangoDatabase)
    if unit is not None and unit.wrote:
        return nullcontext(unit.transaction().statements())
    if unit is None and ambient_connection() is not None:
        return database.borrowed(writing=False)
    return database.autocommit()


def _retry_of(task: Any) -> Retry:
    backend = task.get_backend()
    return backend._retry if isinstance(backend, ClearwayBackend) else _ONCE


def registration_of(task: Any, settings: Settings) -> Registration:
    return paths.registration(
        task.module_path, _perform, settings, task.queue_name, _retry_of(task)
    )


def _perform(context: Context, /, *args: Any, **kwargs: Any) -> Any:
    """The task's transaction does not begin here, but with the task's own first query."""
    attempt = context._attempt
    with attempt.runtime.database.autocommit() as tx:
        row, history = task_results.read(tx, attempt.lease.id)
    result = task_results.result_of(_import_task(context.handler), row, history)
    task, sender = result.task, type(result.task.get_backend())
    # `using(backend=...)` may have chosen other retries than the task's own.
    attempt.registration = replace(attempt.registration, retry=_retry_of(task))
    finished = partial(signals.task_finished.send, sender, task_result=result)
    try:
        signals.task_started.send(sender, task_result=result)
        first = [base.TaskContext(task_result=result)] if task.takes_context else []
        returned = task.call(*first, *args, **kwargs)
        if isinstance(returned, RetryMeLater):
            return returned
        value = _as_json(returned)
        to_json(value, "the task's return value")
    except RetryMeLaterException:
        raise
    except BaseException as error:
        report = attempt.raised(error)
        is_last = report.retry is None or report.retry.delay(row.failures + 1) is None
        if report.outcome is AttemptOutcome.FAILED and is_last:
            result.errors.append(task_results.error_of(type(error), report.traceback or ""))
            amend(result, status=Status.FAILED, finished_at=timezone.now())
            _roll_back(attempt)
            run_callbacks([finished])  # Receivers look for the error in `sys.exc_info()`.
        raise

    def succeeded() -> None:
        amend(result, status=Status.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
        finished()

    transaction.on_commit(succeeded, using=conf.database_alias())
    return value


def _roll_back(attempt: Attempt) -> None:
    """End a failed attempt's transaction early, so that what receivers write or enqueue stays."""
    attempt.ended = True
    attempt.transaction().close()
