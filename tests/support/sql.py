"""The database as an application and a DBA see it, through the bare drivers."""

import sqlite3
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

from sqlalchemy import make_url

from support.scratch import MySQLScratch, PostgresScratch
from support.waiting import eventually


def connect(url, *, autocommit=False):
    """A connection with the driver's and the server's defaults."""
    if url.startswith("sqlite"):
        level = None if autocommit else ""
        path = make_url(url).database
        return sqlite3.connect(path, timeout=30, isolation_level=level, check_same_thread=False)
    if url.startswith("postgres"):
        connection = PostgresScratch(url).connect()
        connection.autocommit = autocommit
    else:
        connection = MySQLScratch(url).connect()
        connection.autocommit(autocommit)
    return connection


def run(connection, sql, *params):
    """Run a statement with ? for its parameters, and return its rows. Names are strings."""
    with closing(connection.cursor()) as cursor:
        if params:
            is_sqlite = isinstance(connection, sqlite3.Connection)
            cursor.execute(sql if is_sqlite else sql.replace("?", "%s"), params)
        else:
            cursor.execute(sql)
        rows = cursor.fetchall() if cursor.description else []
        return [tuple(v.decode() if isinstance(v, bytes) else v for v in row) for row in rows]


def write(connection, name):
    """Leave an effect."""
    run(connection, "INSERT INTO effects (name) VALUES (?)", str(name))


class UserDatabase:
    def __init__(self, url, kind):
        self.url, self.kind = url, kind
        self._connections = []
        self._admin = self.connect(autocommit=True)
        self.run("CREATE TABLE effects (name VARCHAR(250) NOT NULL)")

    @property
    def sqlalchemy_url(self):
        driver = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}
        return make_url(self.url).set(drivername=driver[self.kind])

    def connect(self, *, autocommit=False):
        """It is closed at the end of the test."""
        self._connections.append(connect(self.url, autocommit=autocommit))
        return self._connections[-1]

    def run(self, sql, *params):
        return run(self._admin, sql, *params)

    def count(self, table, where="1 = 1"):
        return self.run(f"SELECT count(*) FROM {table} WHERE {where}")[0][0]

    def effects(self):
        return Counter(name for (name,) in self.run("SELECT name FROM effects"))

    @contextmanager
    def holding(self, table, *ids):
        """Keep rows locked from another transaction. Ids are UUIDs, or their hex digits."""
        with closing(connect(self.url)) as connection:
            mode = "NO KEY UPDATE" if self.kind == "postgresql" else "UPDATE"
            for id_ in ids:
                sql = f"SELECT 1 FROM {table} WHERE id = ? FOR {mode}"
                assert run(connection, sql, getattr(id_, "hex", id_))
            yield connection
            connection.rollback()

    def blocked(self):
        """How many of this database's sessions wait for a lock, by the server's own word."""
        if self.kind == "postgresql":
            return self.count(
                "pg_stat_activity",
                "datname = current_database() AND cardinality(pg_blocking_pids(pid)) > 0",
            )
        # InnoDB refreshes this view only once nobody has read it for 0.1 s.
        time.sleep(0.11)
        return self.count(
            "information_schema.innodb_trx JOIN information_schema.processlist "
            "ON id = trx_mysql_thread_id",
            "db = database() AND trx_state = 'LOCK WAIT'",
        )

    def wait_until_blocked(self, sessions=1):
        eventually(lambda: self.blocked() >= sessions)

    def close(self):
        for connection in self._connections:
            with suppress(Exception):
                connection.close()
