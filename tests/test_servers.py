"""The throwaway servers, and the fixtures that hand out their databases."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from sqlalchemy import make_url

from support.server_process import is_alive
from support.servers import SERVERS, ServerError, ServerNotInstalled


@pytest.fixture(params=SERVERS)
def server_class(request):
    try:
        SERVERS[request.param].find_binary()
    except ServerNotInstalled as error:
        pytest.skip(str(error))
    return SERVERS[request.param]


def query(server, url, *statements):
    with server.connect(url) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def family(pid):
    main = psutil.Process(pid)
    return [main, *main.children(recursive=True)]


def test_port_and_data_survive_a_kill_and_a_stop_but_not_a_close(server_class):
    with server_class(durable=True) as server:
        assert psutil.Process(server.pid).uids().effective != 0
        url = server.create_database()
        query(server, url, "CREATE TABLE t (n integer)")
        for count, end in enumerate([server.kill, server.stop], start=1):
            query(server, url, "INSERT INTO t VALUES (1)")
            processes = family(server.pid)
            end()
            assert not any(map(is_alive, processes))
            server.start()
            assert query(server, url, "SELECT count(*) FROM t") == [(count,)]
        processes = family(server.pid)
    assert not any(map(is_alive, processes))
    assert not server.directory.exists()
    with pytest.raises(ServerError, match="closed"):
        server.start()


def test_a_taken_port_is_avoided_at_first_and_an_error_on_restart(server_class):
    server = server_class()
    taken = server.port
    with socket.create_server(("127.0.0.1", taken)), server:
        assert server.port != taken
        server.stop()
        with (
            socket.create_server(("127.0.0.1", server.port)),
            pytest.raises(ServerError, match="already in use"),
        ):
            server.start()


def test_nothing_outlives_an_owner_that_was_killed(server_class):
    script = (
        f"from support.servers import {server_class.__name__} as Server\n"
        "server = Server().start()\n"
        "print(server.pid, server.directory, flush=True)\n"
        "input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        pid, directory = owner.stdout.readline().strip().split(maxsplit=1)
        processes = family(int(pid))
        owner.kill()
    deadline = time.monotonic() + 30
    while os.path.exists(directory) or any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.databases("postgresql", "mysql")
def test_a_database_is_dropped_under_an_open_transaction(database, database_servers):
    server = database_servers.get(database)
    url = server.create_database()
    connection = server.connect(url)
    try:
        for statement in ("CREATE TABLE t (n integer)", "BEGIN", "INSERT INTO t VALUES (1)"):
            connection.cursor().execute(statement)
        server.drop_database(url)
    finally:
        connection.close()
    with pytest.raises(connection.OperationalError, match=make_url(url).database):
        server.connect(url)


@pytest.mark.databases("postgresql", "mysql")
def test_only_scratch_databases_are_dropped(database, database_servers):
    with pytest.raises(ValueError, match="not a scratch database"):
        database_servers.get(database).drop_database(f"{database}:///not_made_by_the_tests")


@pytest.mark.parametrize("repeat", range(2))
def test_every_test_gets_an_empty_database(database, database_servers, url, repeat):
    if database == "sqlite":
        assert not os.path.exists(make_url(url).database)
    else:
        query(database_servers.get(database), url, "CREATE TABLE t (n integer)")


def test_the_developers_settings_are_hidden():
    assert not {"CLEARWAY_DATABASE_URL", "CLEARWAY_APP"} & set(os.environ)
