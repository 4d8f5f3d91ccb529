"""Slips that would otherwise pass in silence, or show only later in a worker."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from clearway import DefinitionError, InvalidInputError, RetryMeLater
from clearway.assets import Asset
from clearway.testing import run_until_idle

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda app: app.periodic(lambda goal, tick: None), "give the schedule"),
        (lambda app: app.consumer(lambda goal, run: None), "as in @app.consumer"),
        (lambda app: app.handler(lambda: None), "as the first argument"),
        (lambda app: app.consumer(Asset("a"))(lambda goal: None), r"\(goal, run\)"),
        (lambda app: app.handler(lambda goal: (yield)), "cannot be a generator"),
    ],
)
def test_declarations(app, declare, cause):
    with pytest.raises(DefinitionError, match=cause):
        declare(app)


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [({}, "missing a required argument: 'n'"), ({"n": 1, "queue": "mail"}, r"go in \.using")],
)
def test_arguments_that_do_not_fit(app, kwargs, cause):
    with pytest.raises(InvalidInputError, match=cause):
        app.handler(lambda goal, n: None).schedule(**kwargs)
    assert app.goals() == []


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda app: RetryMeLater, "with its parentheses"),
        (lambda app: coroutine(), "declare it with async def"),
        (lambda app: app.wait(app.schedule("job"), timeout=timedelta(0)), "return RetryMeLater"),
    ],
)
def test_slips_in_a_handler(app, body, cause):
    goal = app.handler(lambda goal: body(app)).schedule()
    run_until_idle(app)
    assert cause in app.get(goal).error


def test_a_connection_to_another_file(app, tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "other.db")) as other,
        pytest.raises(InvalidInputError, match=r"is to .*other\.db, and not to"),
    ):
        app.schedule("job", connection=other)
