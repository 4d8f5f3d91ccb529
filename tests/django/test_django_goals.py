import signal
import subprocess
from contextlib import closing

from support.django_site import command, manage, run_tests
from support.sql import connect, run

UNBLOCKING = """
from django.db import transaction
from clearway.django.models import block_goal, unblock_retry_goal
with transaction.atomic():
    goal = jobs.schedule(jobs.note, args=['unblocked'], blocked=True)
    unblock_retry_goal(goal.id)
with transaction.atomic():
    block_goal(goal.id)
    transaction.set_rollback(True)
"""


def test_in_djangos_test_runner(url):
    run_tests(url, "shop.check_goals")


def test_with_real_workers(url):
    early = subprocess.run(**command(url, "clearway", "status"), capture_output=True, check=False)
    assert early.stderr.endswith("run `manage.py migrate`\n")
    manage(url, "migrate")
    manage(url, "makemigrations", "--check", "--dry-run", "clearway", "shop")
    script = (
        "from shop import jobs, goals; from clearway.django import app;"
        "jobs.start_sort(list(range(20, 0, -1))); app.emit(goals.orders, partition_key='7');"
        "jobs.schedule(jobs.note, args=['bad', True]); app.schedule('nobody.has.this')"
    )
    manage(url, "shell", "-c", script + UNBLOCKING)
    log = manage(url, "goals_threaded_worker", "--threads", "2:2w", "--threads", "2:none", "--once")
    assert "Traceback" not in log
    with closing(connect(url, autocommit=True)) as connection:
        assert sorted(run(connection, "SELECT text FROM shop_note")) == [
            ("order 7",),
            ("unblocked",),
        ]
        assert dict(
            run(connection, "SELECT state, count(*) FROM clearway_goals GROUP BY state")
        ) == {
            "achieved": 41,
            "waiting_for_date": 1,
            "waiting_for_worker": 1,
        }

    with subprocess.Popen(
        **command(url, "goals_busy_worker", "--max-progress-count", "1")
    ) as worker:
        try:
            assert "It is achieved" in manage(url, "set_goal")
        finally:
            worker.send_signal(signal.SIGTERM)
    assert worker.returncode == 0
