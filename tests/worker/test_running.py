import json
import signal

import pytest

from support.data import shared_file
from support.waiting import eventually


def test_montage_runs_once_each_in_dependency_order_on_two_processes(workers, db):
    tasks = [
        json.loads(line) for line in shared_file("montage-workflow.jsonl").read_text().splitlines()
    ]
    app, plans = workers.app, {}
    while len(plans) < len(tasks):
        for task in tasks:
            if task["id"] not in plans and plans.keys() >= set(task["parents"]):
                plans[task["id"]] = app.plan(
                    "jobs.in_order",
                    args=[task["id"], task["parents"]],
                    precondition_goals=[plans[parent] for parent in task["parents"]],
                )
    app.schedule_many(plans.values())
    workers.run_once("--processes", 2)

    goals = app.goals(limit=None)
    assert db.effects() == dict.fromkeys(plans, 1)
    assert (len(goals), {(goal.state, goal.attempts) for goal in goals}) == (748, {("achieved", 1)})
    assert len({goal.result for goal in goals}) == 2
    assert app.check() == []


def test_once_leaves_what_it_cannot_run(workers):
    app = workers.app
    mine = app.schedule("jobs.noop")
    others = [app.schedule("somebody.else"), app.schedule("jobs.noop", queue="elsewhere")]
    workers.run_once("--queue", "default")
    assert app.get(mine).state == "achieved"
    assert [app.get(goal) for goal in others] == others


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_goals_finish_and_starts_no_more(workers, db, number):
    app = workers.app
    running, waiting = app.schedule("jobs.gated", args=["gate"]), app.schedule("jobs.noop")
    worker = workers.start("--threads", 1)
    workers.wait_at("gate")
    worker.signal_all(number)
    eventually(lambda: "takes no more goals" in worker.output())
    workers.open("gate")
    worker.finish()
    assert (app.get(running).state, app.get(waiting)) == ("achieved", waiting)
    assert (db.effects(), db.count("clearway_workers")) == ({"gate": 1}, 0)
    assert "Traceback" not in worker.output()
