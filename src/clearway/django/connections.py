"""Django's connections: where they lead, and their upkeep in threads that serve no requests."""

from __future__ import annotations

import sys
from contextlib import suppress
from os import PathLike
from typing import Any
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa
from django.db import Error, connections

from clearway.django.conf import database_alias
from clearway.errors import ConfigurationError

_MYSQL_SYNONYMS = {"db": "database", "passwd": "password"}
_SET_BY_THE_ENGINE = {"client_flag", "charset", "collation", "client_encoding", "prepare_threshold"}


def django_connection() -> Any:
    """This thread's connection to Clearway's database."""
    return connections[database_alias()]


def ambient_connection() -> Any:
    """Django's connection while it is in a transaction."""
    connection = django_connection()
    return connection if connection.connection is not None and not connection.autocommit else None


def is_under_test() -> bool:
    """Whether Django's test runner, or pytest-django, has set up its environment.

    `mail.outbox` would not tell: the in-memory email backend makes one wherever it is used.
    """
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


def url_of(connection: Any) -> sa.URL:
    """For the engine's own connections: what Django gives the driver, as far as that is text."""
    if connection.vendor == "sqlite":
        name = str(connection.settings_dict["NAME"])
        is_uri = name.startswith("file:")
        return sa.URL.create("sqlite", database=unquote(urlsplit(name).path) if is_uri else name)
    if connection.vendor == "postgresql":
        given = connection.get_connection_params()
        if role := connection.settings_dict["OPTIONS"].get("assume_role"):
            escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
            given["options"] = f"{given.get('options', '')} -c role={escaped}"
        return _url("postgresql", given.pop("dbname", None), given)
    if connection.vendor == "mysql":
        given = {
            _MYSQL_SYNONYMS.get(k, k): v for k, v in connection.get_connection_params().items()
        }
        if not (name := given.pop("database", "")):
            raise ConfigurationError("Clearway needs the database's NAME in DATABASES")
        if not isinstance(tls := given.pop("ssl", None) or {}, dict):
            raise ConfigurationError('Clearway needs OPTIONS["ssl"] in DATABASES to be a dict')
        given = {key: value for key, value in given.items() if value is not False}
        given |= {f"ssl_{key}": value for key, value in tls.items()}
        is_mysqlclient = connection.Database.__name__ == "MySQLdb"
        return _url("mysql+mysqldb" if is_mysqlclient else "mysql", name, given)
    raise ConfigurationError(f"Clearway does not run on {connection.vendor}")


def _url(scheme: str, database: str | None, given: dict[str, Any]) -> sa.URL:
    query = {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in given.items()
        if isinstance(value, str | int | PathLike) and key not in _SET_BY_THE_ENGINE
    }
    host = port = None
    if not {"/", ","} & set(query.get("host", "")):  # Neither a socket's folder nor several hosts.
        host, port = query.pop("host", None), int(query.pop("port", 0)) or None
    elif "port" in query and "," not in query["port"]:
        query["port"] = ",".join([query["port"]] * len(query["host"].split(",")))
    user, password = query.pop("user", None), query.pop("password", None)
    return sa.URL.create(scheme, user, password, host, port, database, query)


def _idle() -> list[Any]:
    opened: Any = [] if is_under_test() else connections.all(initialized_only=True)
    return [one for one in opened if one.connection is not None and not one.in_atomic_block]


def recycle() -> None:
    """Do for an attempt what Django does around a request.

    With a `CONN_MAX_AGE` of 0 that would cost each goal a new connection, so Clearway's is kept.
    """
    for connection in _idle():
        given = connection.settings_dict
        is_kept = given["CONN_MAX_AGE"] == 0 and not given["OPTIONS"].get("pool")
        if is_kept and connection.alias == database_alias():
            connection.close_at = None
        with suppress(Error):  # Django lets go of a connection even if closing it fails.
            connection.close_if_unusable_or_obsolete()


def drop_broken() -> None:
    """Unlike `recycle`, this leaves the connections of a request in progress as they are."""
    for connection in _idle():
        if connection.errors_occurred and not connection.is_usable():
            with suppress(Error):
                connection.close()


def close_before_fork() -> None:
    for connection in connections.all(initialized_only=True):
        connection.close()
    for connection in connections.all():  # A pool belongs to the process, not to a thread.
        if hasattr(connection, "close_pool"):
            connection.close_pool()
