"""Moving a project over, by the steps of docs/django-goals.md, from what django-goals wrote."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

from support import django_site
from support.data import ROOT
from support.sql import connect, run

pytestmark = pytest.mark.timeout(400)  # Each step is a process of its own.
needs_django_goals = pytest.mark.skipif(
    find_spec("django_goals") is None, reason="django-goals is not installed; it needs Python 3.12"
)

SETTINGS = """
import os
from sqlalchemy import make_url

url = make_url(os.environ["SITE_DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.database,
        "USER": url.username or "",
        "PASSWORD": url.password or "",
        "HOST": url.host or "",
        "PORT": url.port or "",
    }
}
INSTALLED_APPS = ["django_goals", "mill"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
GOALS_GIVE_UP_AT = 2
GOALS_MAX_PICKUPS = 1
"""

MODELS = """
from django.db import models
from django_goals.models import Goal
from django_goals.utils import GoalRelatedMixin


class Report(GoalRelatedMixin):
    sources = models.ManyToManyField(Goal, related_name="+")


class Receipt(models.Model):
    goal = models.ForeignKey("django_goals.Goal", models.PROTECT)


class Bookmark(models.Model):
    goal = models.ForeignKey(Goal, models.SET_NULL, null=True, db_constraint=False)


class Call(models.Model):
    name = models.TextField()
"""

JOBS = """
from django_goals.models import AllDone, Goal, RetryMeLater
from mill.models import Call


def work(goal, name, **details):
    Call.objects.create(name=name)
    return AllDone()


def fail(goal, name):
    raise ValueError(name)


def gather(goal, name):
    Call.objects.create(name=name)
    if goal.precondition_goals.exclude(state="achieved").exists():
        return RetryMeLater(message="more to come")
    return AllDone()


def named(name):
    return next(goal for goal in Goal.objects.all() if goal.instructions["args"] == [name])
"""

HISTORY = """
from datetime import timedelta
from unittest import mock
from django.utils import timezone
from django_goals.busy_worker import worker_turn
from django_goals.models import handle_waiting_for_worker, schedule, unblock_retry_goal
from mill.jobs import fail, gather, work
from mill.models import Bookmark, Receipt, Report

now, hour = timezone.now(), timedelta(hours=1)

def goal(name, *after, handler=work, **options):
    return schedule(handler, [name], precondition_goals=after, **options)

def work_off(moment):
    while any(worker_turn(moment)):
        pass

broken = goal("broken", handler=fail)
work_off(now + hour)

goal("forgotten")
done, later = goal("done"), goal("later", precondition_date=now + 24 * hour)
Receipt.objects.create(goal=goal("receipted"))
Bookmark.objects.create(goal=goal("bookmarked"))
Report.objects.create(processed_goal=goal("reported")).sources.add(goal("source"))
goal("stuck", broken)
goal("both", done, later, deadline=now + 48 * hour)
goal("asleep", done, later, handler=gather, preconditions_mode="any")
goal("killer").pickups.create()
waker = goal("waker", blocked=True)
goal("woken", waker, later, handler=gather, preconditions_mode="any")
work_off(now + 3 * hour)

unblock_retry_goal(waker.id)
worker_turn(now + 3 * hour, max_progress_count=1)
with mock.patch("django.utils.timezone.now", lambda: now + 3 * hour):
    goal("flaky", handler=fail, deadline=now)
    handle_waiting_for_worker()
goal("blocked", blocked=True)
goal("regardless", broken, precondition_failure_behavior="proceed")
ready = goal("ready", kwargs={"text": "za\\u017c\\u00f3\\u0142\\u0107", "deep": [{"x": 1.5}, None]})
Receipt.objects.create(goal=ready)
"""

DESCRIBE = """
import json
from mill.jobs import Goal

PROGRESS = "created_at", "success", "time_taken", "message"

print(json.dumps({
    goal.instructions["args"][0]: {
        "state": goal.state,
        "row": [
            goal.id, goal.handler, goal.instructions, goal.created_at, goal.deadline,
            goal.precondition_date, goal.preconditions_mode, goal.precondition_failure_behavior,
        ],
        "preconditions": sorted(other.id for other in goal.precondition_goals.all()),
        "progress": sorted(goal.progress.values_list(*PROGRESS)),
    }
    for goal in Goal.objects.all()
}, default=str))
"""

COUNTS = "Imported 11 unfinished goals, 6 achieved goals, 8 dependencies and 10 attempts."
NOTHING = "Imported 0 unfinished goals, 0 achieved goals, 0 dependencies and 0 attempts."


class Project:
    """A django-goals project with a history."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        (folder / "mill").mkdir(parents=True)
        files = {"__init__": "", "models": MODELS, "jobs": JOBS}
        for name, text in files.items():
            (folder / f"mill/{name}.py").write_text(text)
        (folder / "settings.py").write_text(SETTINGS)
        self.shell('call("makemigrations", "mill"); call("migrate")' + HISTORY)

    def manage(self, *args, succeeds=True):
        done = subprocess.run(
            [sys.executable, "-m", "django", *args],
            cwd=self.folder,
            env=os.environ | {"SITE_DATABASE_URL": self.url, "DJANGO_SETTINGS_MODULE": "settings"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    def shell(self, script):
        prelude = "from django.core.management import call_command as call\n"
        return self.manage("shell", "-v", "0", "-c", prelude + script)

    def advance(self, days):
        self.shell(
            "from datetime import timedelta; from clearway import django, testing;"
            f"testing.advance(django.app, timedelta({days})); testing.settle(django.app)"
        )

    def goals(self):
        return json.loads(self.shell(DESCRIBE))

    def sql(self, statement):
        with closing(connect(self.url, autocommit=True)) as connection:
            return run(connection, statement)

    def calls(self):
        return [name for (name,) in self.sql("SELECT name FROM mill_call ORDER BY id")]

    def edit(self, files, pattern, replacement):
        for path in self.folder.glob(files):
            path.write_text(re.sub(pattern, replacement, path.read_text()))
            shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)

    def install_clearway(self):
        self.edit("settings.py", '"django_goals"', '"clearway.django", "django_goals"')

    def change_imports(self):
        self.edit("mill/*.py", r"django_goals\.(models|utils)", "clearway.django.models")
        self.edit("mill/*.py", r"django_goals\.Goal", "clearway.Goal")

    def work(self):
        self.shell('call("goals_threaded_worker", "--once"); call("clearway", "check")')


@pytest.fixture
def project(url, tmp_path):
    return Project(tmp_path / "project", url)


def states(goals):
    return {name: goal["state"] for name, goal in goals.items()}


def without_states(goals):
    return {name: goal | {"state": None} for name, goal in goals.items()}


@needs_django_goals
@pytest.mark.databases("postgresql")
def test_a_project_moves_over(project, database_servers):
    before, earlier_calls = project.goals(), len(project.calls())
    project.install_clearway()
    project.change_imports()
    project.shell('call("makemigrations"); call("migrate", "clearway")')
    assert "violates foreign key constraint" in project.manage("migrate", succeeds=False)
    assert COUNTS in project.manage("import_django_goals", "--batch-size", "3")
    project.shell('call("migrate"); call("clearway", "check")')

    del before["forgotten"]
    after = project.goals()
    assert without_states(after) == without_states(before)
    assert states(after) == {
        **dict.fromkeys(["done", "receipted", "bookmarked", "reported", "source"], "achieved"),
        **dict.fromkeys(["ready", "regardless", "woken"], "waiting_for_worker"),
        **dict.fromkeys(["both", "asleep"], "waiting_for_preconditions"),
        **dict.fromkeys(["later", "flaky"], "waiting_for_date"),
        "waker": "achieved",
        "broken": "given_up",
        "stuck": "not_going_to_happen_soon",
        "killer": "it_is_a_killer_task",
        "blocked": "blocked",
    }
    assert f"{NOTHING} Skipped 11 goals" in project.manage("import_django_goals")

    project.work()
    assert sorted(project.calls()[earlier_calls:]) == ["ready", "regardless", "woken"]

    # The rest run on their dates, and retention purges them. No import may bring them back.
    project.advance(days=2)
    project.work()
    assert sorted(project.calls()[earlier_calls + 3 :]) == ["asleep", "both", "later", "woken"]
    flaky = project.goals()["flaky"]
    assert (flaky["state"], len(flaky["progress"])) == ("given_up", 2)
    project.advance(days=30)
    left = project.goals()
    assert {"both", "later", "done", "reported"}.isdisjoint(left)
    assert NOTHING in project.manage("import_django_goals")
    assert project.goals() == left

    # Removing django-goals, by the page's own commands.
    page = (ROOT / "docs/django-goals.md").read_text()
    (rewrite,) = re.findall(r"^perl .*?\.py$", page, re.M | re.S)
    subprocess.run(rewrite, shell=True, cwd=project.folder, check=True)
    project.edit("settings.py", '"django_goals", ', "")
    project.sql(re.search(r"^```sql\n(.*?)^```", page, re.M | re.S)[1])
    assert "No migrations to apply" in project.manage("migrate")
    assert "No changes detected" in project.manage("makemigrations", "--check")
    assert project.goals() == left

    server = database_servers.get("postgresql")
    project.url = server.create_database()
    try:
        assert "Applying mill.0002" in project.manage("migrate")
    finally:
        server.drop_database(project.url)


@needs_django_goals
@pytest.mark.databases("postgresql")
def test_keys_that_still_point_at_django_goals_and_a_cycle(project):
    project.shell(
        "from mill.jobs import *; from django_goals.models import schedule;"
        "hen = schedule('gone.away', ['hen'], precondition_goals=[named('later')]);"
        "hen.precondition_goals.add(schedule(work, ['egg'], precondition_goals=[hen]))"
    )
    project.sql("CREATE TABLE unmodelled (goal_id uuid REFERENCES django_goals_goal)")
    project.sql(
        "INSERT INTO unmodelled SELECT id FROM django_goals_goal "
        "WHERE instructions -> 'args' ->> 0 = 'forgotten'"
    )
    project.install_clearway()
    assert "migrate" in project.manage("import_django_goals", succeeds=False)
    project.manage("migrate")
    report = project.manage("import_django_goals")
    assert "13 unfinished goals, 7 achieved goals" in report
    assert "Repaired cycle" in report
    assert "No worker can run gone.away" in report
    project.manage("clearway", "check")

    # Retention knows nothing of these keys yet, so a goal has to be imported again.
    project.edit("mill/jobs.py", r"django_goals\.models", "clearway.django.models")
    project.work()
    assert project.sql("SELECT count(*) FROM clearway_goals WHERE error LIKE '%cycle%'") == [(1,)]
    project.advance(days=30)
    assert "ready" not in project.goals()
    project.change_imports()
    project.shell('call("makemigrations"); call("import_django_goals"); call("migrate")')
    project.work()
    assert project.goals()["ready"]["state"] == "achieved"
    assert project.calls().count("ready") == 1


@needs_django_goals
@pytest.mark.databases("postgresql")
def test_from_another_database_and_without_the_package(project):
    before = project.goals()
    project.change_imports()
    project.edit("settings.py", '"django_goals"', '"clearway.django"')
    project.edit("settings.py", '"default"', '"old"')
    new = 'DATABASES["default"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "new.db"}\n'
    project.edit("settings.py", r"\Z", new)
    shutil.rmtree(project.folder / "mill/migrations")
    project.manage("migrate", "--run-syncdb")
    assert COUNTS in project.manage("import_django_goals", "--database", "old")
    project.manage("clearway", "check")
    del before["forgotten"]
    assert without_states(project.goals()) == without_states(before)


def test_a_database_without_django_goals_is_refused(url):
    command = django_site.command(url, "import_django_goals")
    done = subprocess.run(**command, capture_output=True, check=False)
    assert done.returncode == 1
    assert "the database 'default' has no tables of django-goals" in done.stderr
