"""The stress tests' "0 deadlocks" is worth something only if the counter can show another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stress.harness import Deadlocks
from support.sql import UserDatabase, connect, run


@pytest.mark.databases("postgresql", "mysql")
def test_the_counter_sees_a_deadlock(url, database):
    db = UserDatabase(url, database)
    db.run("CREATE TABLE pair (id INTEGER PRIMARY KEY)")
    db.run("INSERT INTO pair VALUES (1), (2)")
    deadlocks = Deadlocks(db)
    lock = "SELECT id FROM pair WHERE id = ? FOR UPDATE"

    with closing(connect(url)) as one, closing(connect(url)) as two, ThreadPoolExecutor(2) as pool:
        run(one, lock, 1)
        run(two, lock, 2)
        crossed = [pool.submit(run, one, lock, 2), pool.submit(run, two, lock, 1)]
        victims = [future for future in crossed if future.exception()]

    assert len(victims) == 1
    assert deadlocks.total() == 1
    db.close()
