"""From a database URL to its dialect. Drivers are imported only when they are needed."""

from __future__ import annotations

import importlib
from urllib.parse import unquote

import sqlalchemy as sa

from clearway.db.dialect import Dialect, import_driver
from clearway.errors import ConfigurationError
from clearway.values import brief

_BACKENDS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_EXAMPLES = "sqlite:///clearway.db or postgresql://user:password@host/database"


def parse(url: str | sa.URL) -> sa.URL:
    """Check the URL's form. Messages never repeat it, since it may hold a password."""
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(
            f"the database URL is malformed; it should look like {_EXAMPLES}"
        ) from None
    scheme = parsed.get_backend_name()
    if scheme not in _BACKENDS:
        raise ConfigurationError(
            f"the database URL has the unknown scheme {brief(scheme)}; "
            f"use one of {', '.join(_BACKENDS)}"
        )
    if scheme == "sqlite":
        from clearway.db.sqlite import absolute

        return absolute(parsed)
    if "@" in (parsed.host or ""):
        raise ConfigurationError("the database URL is malformed; write an @ in a password as %40")
    # libpq spells a socket's folder as a host with its slashes escaped.
    return parsed.set(host=unquote(parsed.host)) if parsed.host else parsed


def backend(url: sa.URL) -> str:
    return _BACKENDS[url.get_backend_name()]


def dialect_for(url: sa.URL, patience: float) -> Dialect:
    name = backend(url)
    if name == "postgresql":
        import_driver("psycopg", '"clearway[postgres]"')
    dialect: Dialect = importlib.import_module(f"clearway.db.{name}").DIALECT(url, patience)
    return dialect
