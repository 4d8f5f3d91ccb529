"""Which goals a real worker takes, and when."""

from datetime import timedelta

import pytest

from clearway.testing import advance
from support.waiting import eventually

one_database = pytest.mark.databases("sqlite")
SOON = timedelta(minutes=5)


@one_database
def test_a_tier_keeps_its_threads_for_goals_that_are_due_soon(workers):
    app = workers.app
    backlog = [app.schedule("jobs.gated", args=["backlog"]) for _ in range(4)]
    workers.start("--threads", "1:30m", "--threads", 2)
    workers.wait_at("backlog", 2)
    workers.reaches(app.schedule("jobs.noop", deadline=SOON))
    assert len(workers.arrivals("backlog")) == 2
    app.expedite(backlog[-1], deadline=SOON)
    workers.wait_at("backlog", 3)
    assert [app.get(goal).state for goal in backlog[2:]] == ["waiting_for_worker", "running"]


@one_database
def test_prefetching_neither_hoards_slow_work_nor_hides_an_urgent_goal(workers):
    app = workers.app
    quick = [app.plan("jobs.noop", deadline=timedelta(hours=1)) for _ in range(300)]
    first = app.plan("jobs.gated", args=["first"], deadline=timedelta(hours=2))
    slow = [app.plan("jobs.gated", args=["slow"]) for _ in range(20)]
    app.schedule_many([*quick, first, *slow])
    workers.start("--threads", 1)
    workers.wait_at("first")
    workers.open("async")
    workers.reaches(app.schedule("jobs.gated_async", args=["async"]))  # Earlier claims are in.
    eventually(lambda: app.counts()["waiting_for_worker"] == len(slow))
    assert {app.get(plan.id).attempts for plan in slow} == {0}
    app.schedule("jobs.gated", args=["urgent"], deadline=SOON)
    workers.open("first")
    workers.wait_at("urgent")
    assert workers.arrivals("slow") == []


def test_deadlines_and_timers_move_while_every_thread_is_busy(workers):
    app = workers.app
    app.schedule_many(app.plan("jobs.gated", args=["gate"]) for _ in range(500))
    workers.start("--threads", 2)
    workers.wait_at("gate", 2)
    dated = app.schedule("jobs.noop", precondition_date=timedelta(seconds=0.3))
    root = app.schedule("jobs.noop")
    middle = app.schedule("jobs.noop", precondition_goals=[root])
    urgent = app.schedule("jobs.noop", precondition_goals=[middle], deadline=SOON)
    eventually(lambda: app.get(root).deadline == urgent.deadline)
    workers.reaches(dated, "waiting_for_worker")
    assert (app.counts()["achieved"], len(workers.arrivals("gate"))) == (0, 2)


def test_a_cancelled_handler_is_told_and_its_write_never_commits(workers, db):
    app = workers.app
    goal = app.schedule("jobs.watchful", args=["told"])
    workers.start()
    workers.wait_at("watching")
    assert app.cancel(goal).state == "cancelled"
    workers.wait_at("told")
    workers.open("told")
    eventually(lambda: db.count("clearway_goals", "leased") == 0)
    assert (app.get(goal).state, workers.outcomes(goal)) == ("cancelled", ["revoked"])
    assert db.effects() == {}


def test_an_unblocked_goal_waits_for_its_revoked_attempt_to_end(workers, db):
    app = workers.app
    goal = app.schedule("jobs.watchful", args=["told"], deadline=SOON)
    workers.start("--processes", 2)
    workers.wait_at("watching")
    app.block(goal)
    app.unblock(goal)
    workers.wait_at("told")
    workers.reaches(app.schedule("jobs.noop"))  # A claim has passed over the more urgent goal.
    assert (app.get(goal).attempts, len(workers.arrivals("watching"))) == (1, 1)
    workers.open("told")
    workers.reaches(goal)
    assert (workers.outcomes(goal), db.effects()) == (["revoked", "achieved"], {"attempt 2": 1})


@one_database
def test_queues_aliases_and_handlers_that_only_another_worker_has(workers):
    app = workers.app
    (workers.folder / "newer.py").write_text(
        "from support.jobs import app\napp.handler(name='jobs.new')(lambda goal: 'new')\n"
    )
    former = app.schedule("jobs.former", queue="a")
    second = app.schedule("jobs.noop", queue="b")
    left = [app.schedule("jobs.noop", queue="c"), app.schedule("jobs.new", queue="a")]
    workers.run_once("--queue", "a", "--queue", "b")
    assert (app.get(former).result, app.get(second).state) == ("jobs.former", "achieved")
    assert [app.get(goal) for goal in left] == left
    workers.run_once(app="newer:app")
    assert [workers.outcomes(goal) for goal in left] == [["achieved"]] * 2


def test_two_workers_make_one_goal_for_each_tick(workers, db):
    (workers.folder / "ticking.py").write_text(
        "from support.jobs import app, write\n"
        "@app.periodic('* * * * *', name='minutely', catchup=True)\n"
        "def minutely(goal, tick):\n"
        "    write(goal.connection, int(tick.timestamp()) // 60)\n"
    )
    both = [workers.start(app="ticking:app", lease_timeout=3600) for _ in range(2)]
    eventually(lambda: all("has started" in worker.output() for worker in both))
    advance(workers.app, timedelta(minutes=20))
    eventually(lambda: len(db.effects()) >= 20)
    for worker in both:
        worker.terminate()
    for worker in both:
        worker.finish()
    ticks = [goal.args for goal in workers.app.goals(limit=None)]
    assert len(ticks) == len(set(map(tuple, ticks))) >= 20
    assert set(db.effects().values()) == {1}
