"""Workers that are killed, or stopped for longer than their lease."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from chaos.chaos_app import SETTLING, ticks
from clearway.errors import DatabaseUnavailableError
from support.sql import connect
from support.waiting import eventually
from support.workers import has_exited

VICTIM = {"CHAOS_VICTIM": "1"}


@pytest.mark.short("sqlite", "mysql")
def test_a_child_is_killed(scene):
    scene.worker()
    scene.load()
    waiting, _ = scene.pin("waits", "waiting")
    holding, child = scene.pin("holds", "holding")

    os.kill(child, signal.SIGKILL)
    scene.workers.open("waiting")
    scene.workers.open("holding")

    assert scene.ends(waiting) == scene.ends(holding) == ["crashed", "achieved"]
    scene.progresses()
    scene.audit()


@pytest.mark.parametrize("children", ["left alive", "killed too"])
def test_a_supervisor_is_killed(scene, children):
    victim = scene.worker()
    scene.load()
    waiting, _ = scene.pin("waits", "waiting")
    holding, child = scene.pin("holds", "holding")

    if children == "killed too":
        victim.signal_all(signal.SIGKILL)
    else:
        victim.kill()
    scene.forget(victim)
    eventually(lambda: has_exited(child))
    scene.workers.open("waiting")
    scene.workers.open("holding")
    scene.worker()

    for goal, gate in ((waiting, "waiting"), (holding, "holding")):
        assert scene.ends(goal) == ["crashed"] * (children == "killed too") + ["achieved"]
        assert len(scene.workers.arrivals(gate)) == 2
    scene.loses_its_lease(victim)
    scene.progresses()
    scene.audit()


def test_a_worker_is_stopped_in_a_handler(scene, database):
    victim = scene.worker()
    scene.load()
    pinned = {"waiting": scene.pin("waits", "waiting")[0]}
    if database != "sqlite":
        pinned["holding"] = scene.pin("holds", "holding")[0]
    rescuer = scene.worker()

    with closing(connect(scene.url)) as connection:
        if database == "sqlite":  # So that the victim is not stopped with the write lock.
            connection.execute("BEGIN IMMEDIATE")
        scene.freeze(victim)
    scene.loses_its_lease(victim)
    for gate in pinned:
        scene.workers.wait_at(gate, 2)
        scene.workers.open(gate)
    victim.signal_all(signal.SIGCONT)  # Both attempts now race to commit.

    for goal in pinned.values():
        assert scene.ends(goal) == ["crashed", "achieved"]
    scene.works_alone(victim, rescuer)
    scene.audit()


def stop_while_settling(scene, victim):
    with closing(connect(scene.url)) as connection:
        scene.app.emit(
            ticks, partition_key=SETTLING, extra={"name": SETTLING}, connection=connection
        )
        connection.commit()
    scene.acknowledged.append([SETTLING])
    scene.workers.wait_at(SETTLING)
    scene.freeze(victim)
    scene.workers.open(SETTLING)


@pytest.mark.databases("postgresql", "mysql")
def test_a_worker_is_stopped_while_settling(scene, db):
    victim = scene.worker(env=VICTIM)
    scene.load()

    stop_while_settling(scene, victim)
    [event] = scene.app.events(partition_key=SETTLING)
    free = "SELECT 1 FROM clearway_events WHERE id = ? FOR UPDATE SKIP LOCKED"
    assert not db.run(free, event.id.hex)
    rescuer = scene.worker()

    scene.loses_its_lease(victim)
    eventually(lambda: db.effects()[SETTLING])  # The server has taken the victim's locks away.
    victim.signal_all(signal.SIGCONT)
    scene.works_alone(victim, rescuer)
    scene.audit()


@pytest.mark.databases("sqlite")
def test_a_worker_is_stopped_while_settling_with_the_only_write_lock(scene):
    victim = scene.worker(env=VICTIM)
    scene.load(tolerating=(DatabaseUnavailableError, sqlite3.OperationalError))

    stop_while_settling(scene, victim)
    with pytest.raises(DatabaseUnavailableError, match="locked"):
        scene.submit(scene.app, "goals", "refused")  # This wait outlasts the lease.
    victim.signal_all(signal.SIGCONT)

    scene.progresses()
    scene.audit()
    assert "refused.first" not in scene.db.effects()
