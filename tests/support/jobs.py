"""The app that test workers run. A handler stops at a gate until the test opens it."""

import asyncio
import json
import os
import time
from datetime import timedelta
from pathlib import Path

from clearway import App
from support.sql import write


def arrive(gate):
    with (Path(os.environ["JOBS_GATES"]) / f"{gate}.arrived").open("a") as file:
        file.write(f"{os.getpid()}\n")


def is_open(gate):
    return (Path(os.environ["JOBS_GATES"]) / f"{gate}.open").exists()


def pass_gate(gate):
    arrive(gate)
    while not is_open(gate):
        time.sleep(0.005)


async def pass_gate_async(gate):
    arrive(gate)
    while not is_open(gate):
        await asyncio.sleep(0.05)


def settings_from_environment():
    given = json.loads(os.environ.get("JOBS_SETTINGS", "{}"))
    durations = {"lease_timeout", "retention", "timeout", "default_deadline"}
    return {k: timedelta(seconds=v) if k in durations else v for k, v in given.items()}


def build(url=None, **settings):
    app = App(url, **settings)

    @app.handler(name="jobs.noop")
    def noop(goal):
        pass

    @app.handler(name="jobs.effect")
    def effect(goal, name):
        write(goal.connection, name)
        return os.getpid()

    @app.handler(name="jobs.gated")
    def gated(goal, gate):
        """It holds no transaction while it waits."""
        pass_gate(gate)
        write(goal.connection, gate)
        return os.getpid()

    @app.handler(name="jobs.gated_in_transaction")
    def gated_in_transaction(goal, gate):
        write(goal.connection, gate)
        pass_gate(gate)
        return os.getpid()

    @app.handler(name="jobs.in_order")
    def in_order(goal, name, parents):
        """Fails unless the parents' effects have committed."""
        cursor = goal.connection.cursor()
        cursor.execute("SELECT name FROM effects")
        assert set(parents) <= {row[0] for row in cursor.fetchall()}
        write(goal.connection, name)
        return os.getpid()

    return app


app = build(**settings_from_environment())
