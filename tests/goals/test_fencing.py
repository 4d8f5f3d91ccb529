"""Attempts that lose their goal while they run, and operators who do not wait for them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from clearway import GoalStateError
from clearway.goals import leases
from clearway.testing import run_until_idle
from clearway.worker.inline import inline_worker
from support.sql import run, write
from support.stepping import Stage, staged

MINUTE = timedelta(minutes=1)
row_locks = pytest.mark.databases("postgresql", "mysql")


@pytest.fixture
def stage(make_app, db):
    with staged(make_app, db) as stage:
        yield stage


def writes(goal):
    write(goal.connection, goal.attempt)


def start_without_running(stage):
    attempt = stage.worker.claim()
    assert attempt is not None
    return attempt


@pytest.mark.parametrize("effect", ["write", "schedule"])
def test_nothing_of_a_cancelled_attempt_commits(stage, db, effect):
    goal = stage.job()
    stage.will(goal, writes if effect == "write" else lambda goal: str(stage.job().id))
    attempt = start_without_running(stage)
    stage.app.cancel(goal)
    stage.worker.perform(attempt)
    assert [(g.id, g.state) for g in stage.app.goals()] == [(goal.id, "cancelled")]
    assert (db.effects(), db.count("clearway_goals", "leased")) == ({}, 0)


@pytest.mark.parametrize("successor", ["running", "achieved"])
def test_an_attempt_that_lost_its_lease_comes_back_and_finishes(stage, db, successor):
    goal = stage.job()
    stage.will(goal, writes, writes)
    with inline_worker(stage.app._runtime) as lost:
        first = lost.claim()
    stage.settle()
    second = start_without_running(stage)
    if successor == "achieved":
        stage.worker.perform(second)
    lost.perform(first)
    assert stage.states(goal) == [successor]
    if successor == "running":
        stage.worker.perform(second)
    assert (stage.states(goal), db.effects()) == (["achieved"], {"2": 1})


@row_locks
@pytest.mark.parametrize("revocation", ["cancel", "block", "lost lease"])
def test_revoking_an_attempt_frees_the_rows_that_it_holds(make_app, db, revocation):
    app = make_app()
    db.run("INSERT INTO effects (name) VALUES ('before')")
    with inline_worker(app._runtime) as worker, ThreadPoolExecutor(1) as thread:
        stage = Stage(app, worker)
        goal, bystander = stage.job(), stage.job()
        stage.will(goal, lambda goal: run(goal.connection, "UPDATE effects SET name = 'revoked'"))
        stage.will(bystander, writes)
        attempt = stage.start(goal)
        with inline_worker(app._runtime) as neighbour:
            other = neighbour.claim()
            other.run()
            update = "UPDATE effects SET name = 'after' WHERE name = 'before'"
            if db.kind == "mysql":
                update += " LIMIT 1"  # Or it would scan on, and wait for the bystander's row too.
            waiter = thread.submit(run, db.connect(autocommit=True), update)
            try:
                db.wait_until_blocked()
                if revocation == "lost lease":
                    leases.unregister(app._database, worker.name)
                    stage.settle()
                else:
                    getattr(app, revocation)(goal)
                waiter.result(timeout=10)
            finally:
                worker.finish(attempt)
            neighbour.finish(other)
    assert db.effects() == {"after": 1, "1": 1}
    assert (app.get(bystander).state, app.get(bystander).attempts) == ("achieved", 1)


@pytest.mark.parametrize(("stop", "go"), [("block", "unblock"), ("cancel", "retry")])
def test_stopping_and_restarting_a_running_goal_never_makes_two_copies(stage, db, stop, go):
    goal = stage.job()
    stage.will(goal, writes, writes)
    attempt = start_without_running(stage)
    getattr(stage.app, stop)(goal)
    assert getattr(stage.app, go)(goal).state == "waiting_for_worker"
    assert run_until_idle(stage.app) == 0
    stage.worker.perform(attempt)
    assert run_until_idle(stage.app) == 1
    assert db.effects() == {"2": 1}


@row_locks
@pytest.mark.parametrize(
    ("action", "state"),
    [("block", "blocked"), ("cancel", "cancelled"), ("retry", "achieved"), ("unblock", "achieved")],
)
def test_nobody_waits_for_a_handler_with_an_open_transaction(stage, db, action, state):
    app, upstream = stage.app, stage.outside()
    goal = stage.job()

    def busy(context):
        writes(context)
        stage.job(goal, upstream)
        app.emit("sales")

    stage.will(goal, busy)
    attempt = stage.start(goal)
    app.expedite(goal, deadline=2 * MINUTE)
    app.expedite(upstream, deadline=2 * MINUTE)
    app.emit("sales")
    urgent = stage.job(goal, deadline=MINUTE)
    stage.settle()
    assert app.get(goal).deadline == urgent.deadline
    getattr(app, action)(goal)
    stage.worker.finish(attempt)
    assert stage.states(goal) == [state]
    assert db.effects() == ({"1": 1} if state == "achieved" else {})


@row_locks
def test_a_cancel_that_meets_the_commit_of_an_attempt_is_refused(make_app, db):
    app = make_app()
    with inline_worker(app._runtime) as worker, ThreadPoolExecutor(1) as thread:
        stage = Stage(app, worker)
        goal = stage.job()
        with stage.finishing(stage.start(goal)):
            cancel = thread.submit(app.cancel, goal)
            db.wait_until_blocked()
        with pytest.raises(GoalStateError, match="it is achieved"):
            cancel.result()
