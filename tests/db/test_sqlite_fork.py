"""SQLite's file locks belong to a process, and a fork copies only its record of them."""

import multiprocessing

import pytest

from support.waiting import PATIENCE

pytestmark = pytest.mark.databases("sqlite")


def test_a_childs_commits_outlast_its_parents_last_connection(app):
    fork = multiprocessing.get_context("fork")
    connected, closed = fork.Event(), fork.Event()

    def schedule():
        app.schedule("before")
        connected.set()
        closed.wait(PATIENCE)
        app.schedule("after")

    child = fork.Process(target=schedule)
    with app._database.autocommit() as in_use:  # As by another thread.
        assert in_use.now
        child.start()
    assert connected.wait(PATIENCE)
    app.close()
    closed.set()
    child.join()
    assert [goal.handler for goal in app.goals()] == ["after", "before"]
