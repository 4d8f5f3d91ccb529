"""A web server that connects and then forks: `python -m chaos.web_server PROCESSES EACH`.

Every process submits each kind of work in turn. Any error ends the run with a traceback.
"""

import itertools
import os
import signal
import sqlite3
import sys
from contextlib import closing

from sqlalchemy import make_url

from chaos.chaos_app import EFFECTS, app, submit
from support.sql import connect, run

LIFETIME = 80


def submissions(process, each):
    kinds = zip(range(each), itertools.cycle(EFFECTS))
    return [(kind, f"web-{process}-{number}") for number, kind in kinds]


def session(url):
    if url.startswith("sqlite"):
        return os.getpid()
    query = "SELECT pg_backend_pid()" if url.startswith("postgres") else "SELECT CONNECTION_ID()"
    return app.transaction(lambda connection: run(connection, query))


def serve(url, process, each):
    signal.alarm(LIFETIME)
    for kind, name in submissions(process, each):
        if kind != "request":
            submit(app, kind, name)
            continue
        plain = url.startswith("sqlite")  # With the driver's own timeout of 5 s.
        with closing(sqlite3.connect(make_url(url).database) if plain else connect(url)) as own:
            run(own, "SELECT count(*) FROM effects")
            submit(app, kind, name, own)


def main(processes, each):
    url = os.environ["CLEARWAY_DATABASE_URL"]
    app.counts()
    app.transaction(lambda connection: run(connection, "SELECT 1"))
    before, children = session(url), []
    for process in range(1, processes):
        if not (pid := os.fork()):
            assert session(url) != before
            serve(url, process, each)
            app.close()
            return  # An ordinary exit, which runs every destructor.
        children.append(pid)
    serve(url, 0, each)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * len(children)
    assert session(url) == before


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
