"""Real deadlocks in which the transaction under test is the victim."""

from concurrent.futures import ThreadPoolExecutor

from clearway.db.transaction import Transaction
from support.sql import run

TAKE = "UPDATE traps SET n = n + 1 WHERE id = {}"


class Trap:
    """A transaction that calls `walk_in` loses a deadlock, the first `times` times.

    The victim holds one row, and the other side holds a second and waits for the first. The victim
    then closes the cycle. PostgreSQL aborts it because the other side never looks for deadlocks,
    and InnoDB because it has written less.
    """

    def __init__(self, db, times):
        self.db, self.times, self.entered = db, times, 0
        self._thread = ThreadPoolExecutor(1)
        db.run("CREATE TABLE traps (id INTEGER PRIMARY KEY, n INTEGER NOT NULL)")
        db.run("INSERT INTO traps VALUES " + ", ".join(f"({n}, 0)" for n in range(1, 200)))
        self._other = db.connect()
        if db.kind == "postgresql":
            run(self._other, "SET deadlock_timeout = '1h'")
            self._other.commit()

    def walk_in(self, connection):
        self.entered += 1
        if self.entered > self.times:
            return
        self._thread.submit(lambda: None).result()  # The other side has ended its last round.
        run(connection, TAKE.format(1))
        run(self._other, "UPDATE traps SET n = n + 1 WHERE id >= 2")
        self._thread.submit(lambda: (run(self._other, TAKE.format(1)), self._other.rollback()))
        self.db.wait_until_blocked()
        run(connection, TAKE.format(2))

    def in_the_engine(self, monkeypatch):
        """Spring the trap in whichever of the engine's transactions next inserts events."""
        insert = Transaction.insert

        def insert_and_walk_in(tx, table, rows):
            insert(tx, table, rows)
            if rows and table.name == "clearway_events":
                self.walk_in(tx.connection)

        monkeypatch.setattr(Transaction, "insert", insert_and_walk_in)
