"""The project in `tests/django_site`. Django is slow to start, so each process does much."""

import signal
import subprocess
from contextlib import closing

import pytest

from support.django_site import command, manage, shell
from support.sql import connect, run

MIGRATING = """
call("migrate", "shop", verbosity=0)
call("makemigrations", "--check", "--dry-run", "clearway", "shop", verbosity=0)
"""

SCHEDULING = """
from django.db import transaction
from clearway.django import app
from clearway.django.models import block_goal, unblock_retry_goal
from shop import goals, jobs
from shop.tasks import write, write_async

jobs.start_sort(list(range(20, 0, -1)))
app.emit(goals.orders, partition_key="7")
jobs.schedule(jobs.note, args=["bad", True])
app.schedule("nobody.has.this")
with transaction.atomic():
    goal = jobs.schedule(jobs.note, args=["unblocked"], blocked=True)
    unblock_retry_goal(goal.id)
with transaction.atomic():
    block_goal(goal.id)
    transaction.set_rollback(True)
print(write.enqueue("a").id, write.enqueue("b", True).id, write_async.enqueue("c").id)
"""

READING = """
from shop.tasks import write
for result in map(write.get_backend().get_result, {ids}):
    print(result.status, result.attempts, *[error.exception_class_path for error in result.errors])
call("set_goal")
"""

UNUSUAL = """
import unittest
from clearway import SchemaError
from clearway.django import app

try:
    app.counts()
except SchemaError as error:
    print(error)
call("migrate", database="goals", verbosity=0)
unittest.main("shop.check_unusual", argv=["unittest"])
"""


@pytest.mark.timeout(400)  # It is some ninety tests.
def test_in_djangos_test_runner(url):
    modules = [f"shop.check_{name}" for name in ("goals", "admin", "tasks", "project")]
    assert "\nOK" in manage(url, "test", "--noinput", *modules)


@pytest.mark.databases("postgresql")
def test_in_djangos_parallel_test_runner(url):
    cases = ["shop.check_goals.InTestCase", "shop.check_goals.WithCommits"]
    printed = manage(url, "test", "--noinput", "--parallel=2", "-k", "merge_sort", *cases)
    assert printed.count("Cloning test database") == 2
    assert "Ran 2 tests" in printed


def test_with_unusual_settings(url):
    printed = shell(url, UNUSUAL, "--settings=site_config.unusual")
    assert "run `manage.py migrate --database goals`" in printed
    assert "\nOK" in printed


def test_with_real_workers(url):
    status = command(url, "clearway", "status", "--settings", "site_config.settings")
    early = subprocess.run(**status, capture_output=True, check=False)
    assert early.stderr.endswith("run `manage.py migrate`\n")
    ids = shell(url, MIGRATING + SCHEDULING).split()
    log = manage(url, "goals_threaded_worker", "--threads", "2:2w", "--threads", "2:none", "--once")
    assert (log.count("Traceback"), "shop.tasks.OutOfStock" in log) == (1, True)
    with closing(connect(url, autocommit=True)) as connection:
        notes = sorted(text for (text,) in run(connection, "SELECT text FROM shop_note"))
        states = dict(run(connection, "SELECT state, count(*) FROM clearway_goals GROUP BY state"))
    assert notes == ["a", "after c", "c", "order 7", "unblocked"]
    assert states == {"achieved": 44, "given_up": 1, "waiting_for_date": 1, "waiting_for_worker": 1}

    busy = command(url, "goals_busy_worker", "--max-progress-count", "1")
    with subprocess.Popen(**busy) as worker:
        try:
            *results, _, round_trip = shell(url, READING.format(ids=ids)).splitlines()
        finally:
            worker.send_signal(signal.SIGTERM)
    assert results == ["SUCCESSFUL 1", "FAILED 1 shop.tasks.OutOfStock", "SUCCESSFUL 1"]
    assert "It is achieved" in round_trip
    assert worker.returncode == 0


@pytest.mark.databases("sqlite")
def test_help_lists_clearways_commands(url):
    assert "backfill" in manage(url, "clearway", "--help")
