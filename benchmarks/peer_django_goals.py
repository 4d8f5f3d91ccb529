"""django-goals. The `worker` knob picks its `threaded`, `busy` or `blocking` worker.

A handler's write commits in the job's own transaction. There is no bulk enqueue, so
`enqueue_bulk` shares one transaction. The threaded worker sleeps a second between the hops of a
chain: pass a small `--jobs` there. `poll_s` only tells the runner about that fixed sleep.

With the pinned versions the blocking worker hangs on its first notification: it queries the
connection whose lock psycopg's `notifies()` is holding.
"""

from __future__ import annotations

from typing import Any

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from psycopg.conninfo import conninfo_to_dict

from harness import Kind, Peer, chunks
from probe import APP_INSERT, Probe

_probe: Probe


def noop(goal: object) -> object:
    from django_goals.models import AllDone  # Importable only after django.setup().

    _probe.hit()
    return AllDone()


def write(goal: object) -> object:
    done = noop(goal)
    with connection.cursor() as cursor:
        cursor.execute(APP_INSERT)
    return done


def schedule(kind: Kind, after: list[Any] | None = None) -> Any:
    from django_goals import models

    return models.schedule(f"{__name__}.{kind}", precondition_goals=after)


class Adapter(Peer):
    defaults = {"worker": "threaded", "threads": "4", "poll_s": "1"}
    sizes = {
        "enqueue_one": 600,
        "enqueue_bulk": 800,
        "drain_noop": 900,
        "drain_write": 900,
        "wakeup": 15,
        "chain": 200,
        "fan_in": 2_000,
    }
    unfinished_sql = "SELECT FROM django_goals_goal WHERE state <> 'achieved'"
    succeeded_sql = "SELECT count(*) FROM django_goals_goal WHERE state = 'achieved'"

    def configure(self) -> None:
        params = conninfo_to_dict(self.dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": params.pop("dbname")}
        settings.configure(
            DATABASES={"default": database | {"OPTIONS": params}}, INSTALLED_APPS=["django_goals"]
        )
        django.setup()

    def install(self) -> None:
        self.configure()
        call_command("migrate", verbosity=0)

    def enqueue_each(self, kind: Kind, count: int) -> None:
        for _ in range(count):
            schedule(kind)

    def enqueue_bulk(self, kind: Kind, count: int) -> None:
        for n in chunks(count):
            with transaction.atomic():
                self.enqueue_each(kind, n)

    def enqueue_chain(self, count: int) -> None:
        with transaction.atomic():
            goal = schedule("noop")
            for _ in range(count - 1):
                goal = schedule("noop", after=[goal])

    def enqueue_fan_in(self, count: int) -> None:
        with transaction.atomic():
            schedule("noop", after=[schedule("noop") for _ in range(count)])

    def work(self, probe: Probe) -> None:
        global _probe
        _probe = probe
        self.configure()
        flavour = self.settings["worker"]
        arguments = ["--threads", self.settings["threads"]] if flavour == "threaded" else []
        call_command(f"goals_{flavour}_worker", *arguments)

    def close(self) -> None:
        connection.close()
