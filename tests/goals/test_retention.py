from datetime import timedelta

import pytest

from clearway import GiveUp, RetryMeLater
from clearway.goals import retention
from clearway.testing import advance, run_until_idle, settle

WEEK, DAY = timedelta(weeks=1), timedelta(days=1)


@pytest.fixture
def noop(app):
    return app.handler(name="noop")(lambda goal: "result")


def ids(app):
    return {goal.id for goal in app.goals(limit=None)}


def test_achieved_goals_go_by_their_finish_time_and_failed_ones_stay(app, noop):
    @app.handler
    def fail(goal):
        raise GiveUp

    early, late = noop.schedule(), noop.using(precondition_date=3 * DAY).schedule()
    staying = {fail.schedule().id, app.cancel(noop.schedule()).id, app.schedule("unserved").id}
    run_until_idle(app)
    advance(app, 3 * DAY)
    run_until_idle(app)
    advance(app, 3 * DAY)
    settle(app)
    assert ids(app) == staying | {early.id, late.id}
    advance(app, DAY)
    settle(app)
    assert ids(app) == staying | {late.id}
    advance(app, WEEK)
    settle(app)
    assert ids(app) == staying


def test_a_result_stays_until_its_dependent_is_achieved(app, noop):
    read = app.handler(lambda goal: goal.preconditions()[0].result)
    goal = read.using(precondition_goals=[noop.schedule()], precondition_date=3 * WEEK).schedule()
    for _ in range(3):
        run_until_idle(app)
        advance(app, WEEK)
    run_until_idle(app)
    assert app.get(goal).result == "result"
    advance(app, WEEK)
    settle(app)
    assert ids(app) == set()


def test_nothing_is_left_of_a_purged_goal_and_its_key_is_free(app, db, noop, monkeypatch):
    monkeypatch.setattr(retention, "DEPENDENCIES_A_BATCH", 3)
    wide = app.handler(
        lambda goal: (
            RetryMeLater(precondition_goals=[noop.schedule() for _ in range(10)])
            if goal.attempt == 1
            else None
        )
    )
    first = wide.using(idempotency_key="key").schedule()
    run_until_idle(app)
    advance(app, WEEK)
    settle(app)
    for table in ("goals", "dependencies", "attempts", "idempotency_keys"):
        assert db.count(f"clearway_{table}") == 0
    assert wide.using(idempotency_key="key").schedule().id != first.id


def test_settling_rests_when_retention_is_zero_and_a_goal_is_still_needed(make_app):
    app = make_app(retention=timedelta(0))
    needed, spare = app.schedule(None), app.schedule(None)
    app.schedule("job", precondition_goals=[needed, app.schedule(None)])
    for goal in (needed, spare):
        app.achieve(goal)
    settle(app)
    assert [goal.id for goal in app.goals(state="achieved")] == [needed.id]
