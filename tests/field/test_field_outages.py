"""The database goes away at the moment when a worker needs it most."""

import json
import os
import signal

import pytest

from support.proxy import Proxy
from support.waiting import eventually

JSON_LOGS = {"CLEARWAY_LOG_FORMAT": "json"}


def crashes_logged(worker):
    entries = map(json.loads, worker.output().splitlines())
    crashes = [entry for entry in entries if entry.get("outcome") == "crashed"]
    return [(entry["goal_id"], entry["handler"], entry["attempt"]) for entry in crashes]


@pytest.mark.databases("postgresql", "mysql")
@pytest.mark.parametrize("dead", ["process", "worker"])
def test_taking_goals_back_is_tried_again_after_an_outage_and_logged_once(workers, db, url, dead):
    goal = workers.app.schedule("jobs.gated_in_transaction", args=["gate"])
    with Proxy(url) as proxy:
        worker = workers.start(url=proxy.url, env=JSON_LOGS)
        process = workers.wait_at("gate")
        trap = proxy.catch_commit("crashed", answered=False)
        if dead == "process":
            os.kill(process, signal.SIGKILL)
        else:
            worker.signal_all(signal.SIGKILL)
            worker.wait()
            db.run("UPDATE clearway_workers SET expires_at = 0")
            worker = workers.start(url=proxy.url, env=JSON_LOGS)
        trap.wait()
        workers.open("gate")
        assert workers.app.get(goal).state == "running"
        proxy.cut()
        workers.reaches(goal)
        assert eventually(lambda: crashes_logged(worker)) == [(str(goal.id), goal.handler, 1)]
    assert (workers.outcomes(goal), db.effects()) == (["crashed", "achieved"], {"gate": 1})
