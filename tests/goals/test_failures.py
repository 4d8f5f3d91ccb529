"""Modes, failure behaviours, and what operators can do about a failure."""

from datetime import timedelta

import pytest

from clearway import (
    GiveUp,
    GoalFailedError,
    GoalStateError,
    Retry,
    RetryMeLater,
    TransactionError,
)
from clearway.assets import Asset
from clearway.testing import advance, run_until_idle, settle
from support.sql import write

DOOMED = "not_going_to_happen_soon"


@pytest.fixture
def noop(app):
    return app.handler(name="noop")(lambda goal: None)


@pytest.fixture
def broken(app):
    """Gives up until `broken.fixed` is set."""

    @app.handler
    def broken(goal):
        if not broken.fixed:
            raise GiveUp("out of paper")

    broken.fixed = False
    return broken


def states(app, *goals):
    return [app.get(goal).state for goal in goals]


@pytest.mark.parametrize("how", ["give up", "block", "cancel"])
def test_a_failure_spreads_and_its_undoing_does_too(app, noop, broken, how):
    root = broken.schedule()
    child = noop.using(precondition_goals=[root]).schedule()
    grandchild = noop.using(precondition_goals=[child]).schedule()
    if how != "give up":
        getattr(app, how)(root)
    run_until_idle(app)
    assert states(app, child, grandchild) == [DOOMED, DOOMED]
    with pytest.raises(GoalFailedError, match=str(root.id)):
        app.wait(grandchild)

    broken.fixed = True
    (app.unblock if how == "block" else app.retry)(root)
    with pytest.raises(TimeoutError):  # Not failed any more, although settling has yet to say so.
        app.wait(grandchild, timeout=timedelta(0))
    run_until_idle(app)
    assert states(app, root, child, grandchild) == ["achieved"] * 3
    assert app.check() == []


def test_proceed_runs_once_every_precondition_has_ended(app, broken):
    seen = app.handler(lambda goal: [p.state for p in goal.preconditions()])
    approval = app.schedule(None)
    options = {"precondition_goals": [broken.schedule(), approval]}
    goal = seen.using(precondition_failure_behavior="proceed", **options).schedule()
    run_until_idle(app)
    assert states(app, goal) == ["waiting_for_preconditions"]
    app.achieve(approval)
    run_until_idle(app)
    assert app.get(goal).result == ["given_up", "achieved"]


def test_any_runs_for_each_precondition_and_at_once_when_none_is_open(app):
    @app.handler
    def gather(goal):
        return None if goal.attempt == 3 else RetryMeLater()

    first, second = app.schedule(None), app.schedule(None)
    goal = gather.using(precondition_goals=[first, second], preconditions_mode="any").schedule()
    assert run_until_idle(app) == 0
    app.achieve(first)
    assert (run_until_idle(app), states(app, goal)) == (1, ["waiting_for_preconditions"])
    app.achieve(second)
    assert (run_until_idle(app), states(app, goal)) == (2, ["achieved"])


def test_any_fails_only_when_no_way_is_left(app, noop, broken):
    other = app.schedule(None)
    options = {"precondition_goals": [broken.schedule(), other], "preconditions_mode": "any"}
    goal = noop.using(**options).schedule()
    run_until_idle(app)
    assert states(app, goal) == ["waiting_for_preconditions"]
    app.cancel(other)
    settle(app)
    assert states(app, goal) == [DOOMED]


def test_a_failed_attempt_in_mode_any_needs_no_new_precondition(app, noop):
    flaky = app.handler(lambda goal: 1 / (goal.attempt - 1))
    options = {"precondition_goals": [noop.schedule(), app.schedule(None)]}
    goal = flaky.using(preconditions_mode="any", **options).schedule()
    run_until_idle(app)
    advance(app, timedelta(seconds=10))
    run_until_idle(app)
    assert app.get(goal).result == 1


def test_yielding_with_none_runs_whatever_is_open(app, noop):
    again = app.handler(
        lambda goal: RetryMeLater(precondition_goals=None) if goal.attempt < 3 else 1
    )
    options = {"precondition_goals": [noop.schedule(), app.schedule(None)]}
    goal = again.using(preconditions_mode="any", **options).schedule()
    run_until_idle(app)
    assert app.get(goal).attempts == 3


def test_a_retry_is_a_full_new_set_of_attempts(make_app):
    app = make_app(retry=Retry(attempts=2, first_delay=timedelta(0)), max_progress_count=5)
    failing = app.handler(name="fail")(lambda goal: 1 / 0).schedule()
    yielding = app.handler(name="yield")(lambda goal: RetryMeLater()).schedule()
    for rounds in (1, 2):
        assert run_until_idle(app) == 2 + 5
        assert states(app, failing, yielding) == ["given_up"] * 2
        assert [a.number for a in app.progress(failing)] == list(range(1, 2 * rounds + 1))
        assert "max_progress_count" in app.get(yielding).error
        assert (app.retry(failing).error, app.retry(yielding).finished_at) == (None, None)


def test_a_retry_cuts_a_backoff_short_but_not_a_date(app, noop):
    failing = app.handler(lambda goal: 1 / 0).schedule()
    dated = noop.using(precondition_date=timedelta(days=1)).schedule()
    run_until_idle(app)
    assert (app.retry(failing).state, app.retry(dated).state) == (
        "waiting_for_worker",
        "waiting_for_date",
    )


def test_actions_repeat_harmlessly_and_refuse_what_is_final(app, noop):
    goal = noop.using(blocked=True).schedule()
    assert (run_until_idle(app), app.block(goal).state) == (0, "blocked")
    assert app.unblock(goal) == app.unblock(goal)
    assert app.cancel(goal) == app.cancel(goal)
    with pytest.raises(GoalStateError, match="retry it instead"):
        app.unblock(goal)
    app.retry(goal)
    run_until_idle(app)
    for action in (app.block, app.cancel, app.retry):
        with pytest.raises(GoalStateError, match="it is achieved"):
            action(goal)


def test_expedite_only_brings_a_deadline_forward(app):
    root = app.schedule("job")
    goal = app.schedule("job", precondition_goals=[root])
    assert app.expedite(goal, deadline=timedelta(days=30)).deadline == goal.deadline
    soon = app.expedite(goal, deadline=timedelta(hours=1)).deadline
    settle(app)
    assert app.get(root).deadline == soon < goal.deadline


def test_achieve_emits_the_outlets_once(app, noop):
    goal = app.schedule(None, outlets=[Asset("approvals").partition("7")])
    heard = []
    app.on_event(heard.append)
    assert app.achieve(goal, result="yes").result == app.achieve(goal, result="no").result == "yes"
    settle(app)
    assert [event.partition_key for event in heard] == ["7"]
    assert (heard, app.progress(goal)) == (app.events(), [])
    with pytest.raises(GoalStateError, match="it has a handler"):
        app.achieve(noop.schedule())


def test_an_idempotency_key_makes_one_goal(app, noop):
    plan = noop.using(idempotency_key="k").plan()
    (first,) = app.schedule_many([plan])
    twin, fresh, fresh_twin = (app.plan(noop, idempotency_key=key) for key in ("k", "K", "K"))
    follower = app.plan(noop, precondition_goals=[twin, fresh_twin])
    goals = app.schedule_many([twin, fresh, fresh_twin, follower, plan])
    assert [goal.id for goal in goals] == [first.id, fresh.id, fresh.id, follower.id, first.id]
    assert run_until_idle(app) == 3
    assert app.schedule("other", idempotency_key="k") == app.get(first)


def test_a_handler_gets_the_goal_that_has_its_key(app, noop):
    first = noop.using(idempotency_key="k").schedule()
    goal = app.handler(lambda goal: str(noop.using(idempotency_key="k").schedule().id)).schedule()
    assert (run_until_idle(app), app.get(goal).result) == (2, str(first.id))


def test_goals_under_a_former_name_still_run(app):
    goal = app.schedule("old.name")
    assert run_until_idle(app) == 0
    app.handler(aliases=["old.name"])(lambda goal: goal.handler)
    assert (run_until_idle(app), app.get(goal).result, app.get(goal).attempts) == (1, "old.name", 1)


@pytest.mark.databases("sqlite")
def test_an_action_cannot_wait_for_its_own_callers_write_lock(app, db):
    goal = app.schedule("job")
    with pytest.raises(TransactionError, match="on_commit"):
        app.transaction(lambda connection: (write(connection, "row"), app.cancel(goal)))
    assert db.effects() == {}
