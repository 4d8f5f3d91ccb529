"""Connections that their owners have set up in unusual ways."""

import sqlite3
import sys
from contextlib import closing, contextmanager
from uuid import uuid4

import psycopg
import pymysql
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row
from sqlalchemy.orm import Session

from clearway import App, ConfigurationError, InvalidInputError
from clearway.testing import run_until_idle
from support.sql import run

NAME = "é名🦆\\'%s"
has_autocommit = pytest.mark.skipif(sys.version_info < (3, 12), reason="new in Python 3.12")


def check_calls(app, connection):
    """Repeated keys make the engine read on the connection too."""
    key = f"{NAME} {uuid4()}"
    options = {"idempotency_key": key, "connection": connection}
    first = app.schedule(NAME, args=[NAME], connection=connection)
    goal = app.schedule(NAME, args=[NAME], precondition_goals=[first], **options)
    event = app.emit(NAME, partition_key=key, **options)
    assert app.schedule("other", **options) == goal
    assert app.emit(NAME, **options) == event
    connection.commit()
    assert (app.get(first), app.get(goal), app.events(partition_key=key)) == (first, goal, [event])


def sqlite_connection(url, **options):
    return closing(sqlite3.connect(sa.make_url(url).database, **options))


def mysql_connection(url, **options):
    address = sa.make_url(url).set(drivername="mysql+pymysql")
    return pymysql.connect(**address.get_dialect()().create_connect_args(address)[1] | options)


@pytest.mark.databases("sqlite")
def test_sqlite_factories_are_passed_over_and_kept(app, url):
    with sqlite_connection(url, detect_types=sqlite3.PARSE_DECLTYPES) as connection:
        connection.text_factory = bytes
        connection.row_factory = lambda cursor, row: {"row": row}
        check_calls(app, connection)
        assert connection.execute("SELECT 'a'").fetchall() == [{"row": (b"a",)}]


@has_autocommit
@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("autocommit", [False, True])
def test_sqlites_autocommit_attribute_decides_who_commits(app, url, autocommit):
    with sqlite_connection(url, autocommit=autocommit) as connection:
        goal = app.schedule("job", connection=connection)
        connection.rollback()
        assert app.goals() == [goal] * autocommit
        check_calls(app, connection)


@pytest.mark.databases("postgresql")
def test_psycopg_factories_and_pipelines_are_passed_over(app, url):
    options = {"row_factory": dict_row, "cursor_factory": psycopg.RawCursor}
    with psycopg.connect(url, **options) as connection:
        check_calls(app, connection)
        with connection.pipeline():
            check_calls(app, connection)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_psycopg_gets_its_encoding_back_after_each_call(app, url, encoding):
    with psycopg.connect(url, client_encoding=encoding) as connection:
        app.schedule(NAME, connection=connection)
        assert connection.info.parameter_status("client_encoding") == encoding
        check_calls(app, connection)
        with connection.pipeline():
            check_calls(app, connection)
        connection.autocommit = True
        check_calls(app, connection)
        assert connection.info.parameter_status("client_encoding") == encoding


@contextmanager
def in_encoding(db, encoding):
    name = f"clearway_test_{uuid4().hex}"
    db.run(f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    try:
        yield sa.make_url(db.url).set(database=name).render_as_string(hide_password=False)
    finally:
        db.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.databases("postgresql")
def test_a_database_in_sql_ascii_holds_any_name_and_one_in_latin1_is_refused(db):
    with in_encoding(db, "SQL_ASCII") as url, closing(App(url)) as app:
        app.migrate()
        goals = app.schedule_many([app.plan(NAME), app.plan("é")])
        assert [app.get(goal).handler for goal in goals] == [NAME, "é"]
        with psycopg.connect(url) as connection:
            check_calls(app, connection)
    with in_encoding(db, "LATIN1") as url, pytest.raises(ConfigurationError, match="is LATIN1"):
        App(url).migrate()


@pytest.mark.databases("postgresql")
def test_a_search_path_without_the_tables_is_named(app, url):
    with (
        closing(psycopg.connect(url, options="-c search_path=tenant")) as connection,
        pytest.raises(InvalidInputError, match=r"does not find Clearway's tables.*search_path"),
    ):
        app.schedule("job", connection=connection)


@pytest.mark.databases("mysql")
def test_mysql_cursors_decoding_and_modes_are_passed_over(app, url):
    for options in (
        {"cursorclass": pymysql.cursors.SSDictCursor},
        {"use_unicode": False},
        {"charset": "utf8"},
        {"sql_mode": "ANSI,NO_BACKSLASH_ESCAPES"},
    ):
        with mysql_connection(url, **options) as connection:
            check_calls(app, connection)
    with (
        mysql_connection(url, charset="sjis") as connection,
        pytest.raises(InvalidInputError, match="in sjis; use utf8mb4"),
    ):
        app.schedule("job", connection=connection)


@pytest.mark.databases("sqlite")
def test_a_session_with_several_binds_has_to_say_which(app, db):
    engine, orders = sa.create_engine(db.sqlalchemy_url), sa.Table("orders", sa.MetaData())
    with Session(binds={orders: engine}) as session:
        with pytest.raises(InvalidInputError, match="no default bind"):
            app.schedule("job", connection=session)
        connection = session.connection(bind_arguments={"clause": orders.select()})
        goal = app.schedule("job", connection=connection)
        assert app.goals() == []
        session.commit()
    engine.dispose()
    assert app.goals() == [goal]


def test_a_handlers_settings_reach_neither_the_engine_nor_the_next_handler(app, db, database):
    settings = {
        "sqlite": {"text_factory": bytes, "isolation_level": None},
        "postgresql": {"cursor_factory": psycopg.RawCursor, "row_factory": dict_row},
        "mysql": {"cursorclass": pymysql.cursors.DictCursor},
    }[database]
    if database == "sqlite" and sys.version_info >= (3, 12):
        settings["autocommit"] = True
    found = []

    @app.handler
    def job(goal):
        found.append({name: getattr(goal.connection, name) for name in settings})
        for name, value in settings.items():
            setattr(goal.connection, name, value)
        run(goal.connection, "INSERT INTO effects (name) VALUES ('effect')")
        assert app.schedule(None, idempotency_key="key").id == keyed.id

    keyed = app.schedule(None, idempotency_key="key")
    for _ in range(2):
        goal = job.schedule()
        run_until_idle(app)
        assert app.get(goal).state == "achieved"
    assert (found[0], db.effects()) == (found[1], {"effect": 2})
