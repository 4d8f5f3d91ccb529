"""With `site_config.unusual`, and outside Django's test runner, as in production."""

from datetime import timedelta
from unittest import TestCase, mock, skipIf

from django.core.mail import send_mail
from django.db import connections

from clearway.django import app
from clearway.django.models import Goal, schedule, worker_turn
from shop import jobs
from shop.models import Note

ours, reports = connections["goals"], connections["reports"]
on_servers = skipIf(ours.vendor == "sqlite", "SQLite has no server")


def session_of(connection):
    function = "pg_backend_pid" if connection.vendor == "postgresql" else "CONNECTION_ID"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}()")
        return cursor.fetchone()[0]


def end_session(session):
    ending = "SELECT pg_terminate_backend(%s, 5000)" if ours.vendor == "postgresql" else "KILL %s"
    with app._database.autocommit() as tx:
        tx.cursor.execute(ending, [session])


def session(goal, alias):
    return session_of(connections[alias])


def be_expedited(goal):
    """The goal's row changes after the transaction's first read."""
    app.expedite(goal, deadline=timedelta(0))
    Note.objects.create(text="expedited")


def run(function, *args):
    goal = schedule(function, args=args)
    worker_turn()
    goal.refresh_from_db()
    assert (goal.state, goal.attempts) == ("achieved", 1), goal.error
    return goal


class Unusual(TestCase):
    def test_models_read_clearways_database(self):
        goal = run(jobs.note, "a")
        assert Goal.objects.get(id=goal.id) == Note.objects.get(text="a").processed_goal == goal
        assert goal.progress.get().created_at >= goal.created_at

    def test_the_email_backend_of_tests_does_not_make_this_one(self):
        send_mail("Hello", "", "shop@example.com", ["shop@example.com"])
        assert not app._database.is_borrowed

    @on_servers
    def test_a_handler_is_at_read_committed(self):
        run(be_expedited)

    @on_servers
    def test_health_checks_spare_an_attempt_the_lost_connection(self):
        end_session(run(session, "goals").result)
        run(session, "goals")

    @on_servers
    def test_connections_last_as_long_as_the_settings_say(self):
        assert run(session, "reports").result != run(session, "reports").result
        if ours.settings_dict["OPTIONS"].get("pool"):
            schedule(session, args=["goals"])
            assert (worker_turn(), ours.connection) == ((1, 1), None)
        else:
            assert run(session, "goals").result == run(session, "goals").result
        with mock.patch.dict(reports.settings_dict, CONN_MAX_AGE=None):
            assert run(session, "reports").result == run(session, "reports").result
        reports.close()
