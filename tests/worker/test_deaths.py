"""Processes, supervisors and machines that die or are told to stop."""

import os
import signal
import time
from datetime import timedelta

import pytest

from clearway.testing import settle
from clearway.values import to_datetime
from support.waiting import eventually
from support.workers import has_exited

one_database = pytest.mark.databases("sqlite")


def lease_end(db):
    [(expires_at,)] = db.run("SELECT expires_at FROM clearway_workers")
    return to_datetime(expires_at)


def test_a_dead_childs_goal_runs_again_long_before_the_lease_ends(workers, db):
    goal = workers.app.schedule("jobs.gated_in_transaction", args=["gate"])
    workers.start(lease_timeout=3600)
    os.kill(workers.wait_at("gate"), signal.SIGKILL)
    second = workers.wait_at("gate", 2)
    workers.open("gate")
    assert workers.reaches(goal).result == second
    assert (workers.outcomes(goal), db.effects()) == (["crashed", "achieved"], {"gate": 1})


def test_a_dead_machines_goal_runs_again_once_its_lease_has_ended(workers, db):
    app = workers.app
    goal = app.schedule("jobs.gated_in_transaction", args=["gate"])
    dead = workers.start(lease_timeout=3)
    workers.wait_at("gate")
    dead.signal_all(signal.SIGKILL)
    leased_until = lease_end(db)
    workers.open("gate")
    workers.run_once()
    assert (workers.outcomes(goal), db.effects()) == (["crashed", "achieved"], {"gate": 1})
    assert app.progress(goal)[1].started_at >= leased_until
    assert "lost its lease" in app.progress(goal)[0].message
    assert db.count("clearway_workers") == 0


@pytest.mark.databases("postgresql")
def test_a_frozen_worker_that_comes_back_commits_nothing_and_works_on(workers, db):
    app = workers.app
    goal = app.schedule("jobs.gated_in_transaction", args=["gate"])
    frozen = workers.start(lease_timeout=2)
    first = workers.wait_at("gate")
    frozen.signal_all(signal.SIGSTOP)
    workers.open("gate")
    workers.run_once()
    frozen.signal_all(signal.SIGCONT)
    workers.reaches(app.schedule("jobs.noop"))
    assert has_exited(first)
    assert (workers.outcomes(goal), db.effects()) == (["crashed", "achieved"], {"gate": 1})


def test_a_handler_that_holds_the_gil_keeps_its_lease(workers, db):
    app = workers.app
    goal = app.schedule("jobs.hog", args=["hog"])
    workers.start(lease_timeout=3)
    workers.wait_at("hog")
    a_whole_lease_later = lease_end(db) + timedelta(seconds=3)
    while lease_end(db) <= a_whole_lease_later:
        time.sleep(0.05)
        settle(app)  # As any other worker does.
    workers.release_the_gil("hog")
    workers.reaches(goal)
    assert workers.outcomes(goal) == ["achieved"]


@one_database
def test_children_hand_back_their_goals_and_exit_when_the_supervisor_is_killed(workers, db):
    app = workers.app
    goals = [app.schedule("jobs.gated", args=["gate"]) for _ in range(2)]
    worker = workers.start("--processes", 2, "--threads", 1)
    workers.wait_at("gate", 2)
    worker.kill()
    eventually(lambda: all(map(has_exited, workers.arrivals("gate"))))
    assert [app.get(goal) for goal in goals] == goals


def test_a_killer_is_set_aside_and_its_neighbours_never_are(workers, db):
    app = workers.app
    killer = app.schedule("jobs.killer", args=["kill"])
    neighbours = [app.schedule(name, args=["gate"]) for name in ("jobs.gated", "jobs.gated_async")]
    worker = workers.start("--once")
    workers.wait_at("gate", 2)
    workers.open("kill")
    assert "SIGKILL" in workers.reaches(killer, "it_is_a_killer_task").error
    workers.open("gate")
    worker.finish()
    assert workers.outcomes(killer) == ["crashed"] * 3
    assert [workers.outcomes(goal) for goal in neighbours] == [["crashed", "achieved"]] * 2
    assert (db.effects(), app.check()) == ({"gate": 1}, [])


def test_after_the_grace_period_the_rest_is_handed_back(workers, db):
    app = workers.app
    goals = [app.schedule(name, args=["gate"]) for name in ("jobs.gated", "jobs.gated_async")]
    worker = workers.start("--grace-period", "0.2s")
    workers.wait_at("gate", 2)
    goals.append(app.schedule("jobs.gated_in_transaction", args=["gate"]))
    if db.kind == "postgresql":
        goals.append(app.schedule("jobs.async_connection", args=["gate", "awaiting"]))
    workers.wait_at("gate", len(goals))
    worker.terminate()
    worker.finish()
    assert [app.get(goal) for goal in goals] == goals
    assert (db.effects(), db.count("clearway_goals", "leased")) == ({}, 0)
    assert "Traceback" not in worker.output()


@one_database
def test_a_coroutine_may_finish_in_the_grace_period_and_a_second_ctrl_c_ends_it(workers):
    app = workers.app
    quick = app.schedule("jobs.gated_async", args=["gate"])
    slow = app.schedule("jobs.gated", args=["never"])
    worker = workers.start("--grace-period", "1h")
    workers.wait_at("gate")
    workers.wait_at("never")
    worker.signal_all(signal.SIGINT)
    eventually(lambda: "takes no more goals" in worker.output())
    workers.open("gate")
    workers.reaches(quick)
    worker.signal_all(signal.SIGINT)
    worker.finish()
    assert app.get(slow) == slow
