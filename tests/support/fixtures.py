"""Fixtures for every test: apps, a user's view of the database, and real workers."""

import pytest

from clearway import App
from support.sql import UserDatabase
from support.workers import Workers


@pytest.fixture
def make_app(url):
    """Make migrated apps on this test's database. Each is like another process's."""
    apps = []

    def make(**settings):
        apps.append(App(url, **settings))
        apps[-1].migrate()
        return apps[-1]

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def db(make_app, url, database):
    """The database as an application and a DBA see it, with a table `effects (name)`."""
    make_app()
    user = UserDatabase(url, database)
    yield user
    user.close()


@pytest.fixture
def workers(db, url, tmp_path):
    """Real `clearway worker`s for the handlers in `support.jobs`."""
    pool = Workers(url, tmp_path)
    yield pool
    pool.close()
