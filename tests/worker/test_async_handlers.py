import pytest

from support.waiting import eventually


def test_hundreds_run_at_once_and_each_write_commits_once(workers, db):
    app, names = workers.app, [str(n) for n in range(200)]
    workers.start("--threads", 1)
    for gate, on_the_loop in [("in a thread", False), ("on the loop", True)]:
        plans = [app.plan("jobs.gated_async_effect", args=[gate, n, on_the_loop]) for n in names]
        last = app.plan("jobs.noop", precondition_goals=plans)
        app.schedule_many([*plans, last])
        workers.wait_at(gate, len(names))
        workers.open(gate)
        workers.reaches(last.id)
        assert len(set(workers.arrivals(gate))) == 1
    assert db.effects() == dict.fromkeys(names, 2)
    assert {(goal.state, goal.attempts) for goal in app.goals(limit=None)} == {("achieved", 1)}


@pytest.mark.databases("postgresql")
def test_hundreds_share_ten_async_connections_and_a_failure_rolls_back(workers, db):
    app, names = workers.app, [str(n) for n in range(200)]
    failing = app.schedule("jobs.async_connection", args=["gate", "undone", True])
    app.schedule_many(app.plan("jobs.async_connection", args=["gate", name]) for name in names)
    worker = workers.start("--once")
    workers.wait_at("gate", 10)
    app.wait(app.schedule("jobs.noop"))
    assert (app.counts()["running"], len(workers.arrivals("gate"))) == (201, 10)
    assert db.effects() == {}
    workers.open("gate")
    worker.finish()
    assert db.effects() == dict.fromkeys(names, 1)
    assert workers.outcomes(failing) == ["failed"]


@pytest.mark.databases("sqlite")
def test_exits_cancellations_and_time_limits_fail_only_their_own_goal(workers):
    app = workers.app
    neighbour = app.schedule("jobs.gated_async", args=["gate"])
    errors = {
        "exit": "SystemExit: 3",
        "exit in a task": "SystemExit: 3",
        "cancel itself": "CancelledError",
        "raise": "CancelledError",
    }
    goals = {how: app.schedule("jobs.async_exit", args=[how]) for how in errors}
    slow = app.schedule("jobs.limited_async", args=["cleaned up"])
    workers.start()
    assert {how: workers.reaches(goal, "given_up").error for how, goal in goals.items()} == errors
    assert "time limit of 1 s" in workers.reaches(slow, "waiting_for_date").error
    process = workers.wait_at("cleaned up")
    workers.open("gate")
    assert (workers.reaches(neighbour).result, app.get(neighbour).attempts) == (process, 1)


@pytest.mark.databases("sqlite")
def test_one_that_blocks_the_loop_past_its_limit_does_not_strand_the_others(workers):
    app = workers.app
    neighbour = app.schedule("jobs.gated_async", args=["gate"])
    workers.start()
    first = workers.wait_at("gate")
    blocker = app.schedule("jobs.limited_blocking_the_loop", args=["never"])
    second = workers.wait_at("gate", 2)
    workers.open("gate")
    assert workers.reaches(neighbour).result == second != first
    assert (workers.outcomes(neighbour), workers.outcomes(blocker)) == (["achieved"], ["failed"])


@pytest.mark.databases("sqlite")
def test_slow_coroutines_do_not_hold_up_the_replacement_of_their_process(workers):
    app = workers.app
    for _ in range(3):
        app.schedule("jobs.gated_async", args=["gate"])
    workers.start("--threads", 1, "--max-progress-count", 3)
    first = workers.wait_at("gate", 3)
    assert workers.reaches(app.schedule("jobs.effect", args=["next"])).result != first
    workers.open("gate")
    eventually(lambda: app.counts()["achieved"] == 4)
    assert {goal.attempts for goal in app.goals()} == {1}
