"""Numbered SQL files, one folder for each database, and the code that applies them.

Each file ends by setting the version in `clearway_meta`, so a DBA can run it as it stands.
Statements end with a semicolon at the end of a line, outside any `$$` body.
"""

from __future__ import annotations

import re
from importlib import resources

from clearway.db.dialect import Connection, Dialect
from clearway.errors import SchemaError

VERSION = 1
ADVICE = "run `clearway migrate` or app.migrate()"


def scripts(dialect_name: str) -> dict[int, str]:
    """The text of each migration, by its number."""
    files = resources.files(__name__).joinpath(dialect_name).iterdir()
    return dict(
        sorted(
            (int(file.name.partition("_")[0]), file.read_text(encoding="utf-8"))
            for file in files
            if file.name.endswith(".sql")
        )
    )


def statements(script: str) -> list[str]:
    uncommented = re.sub(r"(?m)^--.*", "", script)
    return re.findall(r"(\S(?:\$\$.*?\$\$|.)*?);[ \t]*$", uncommented, re.M | re.S)


def stored_version(dialect: Dialect, connection: Connection) -> int:
    """The schema's version, or 0 where there is none."""
    if not dialect.has_schema(connection):
        return 0
    cursor = dialect.cursor(connection)
    cursor.execute("SELECT version FROM clearway_meta WHERE id = 1")
    rows = cursor.fetchall()
    return int(rows[0][0]) if rows else 0


def check_version(version: int, database: str = "the database") -> None:
    """Refuse a schema that this release cannot work with."""
    if version > VERSION:
        raise SchemaError(
            f"{database} has schema version {version}, newer than this release's {VERSION}; "
            "upgrade clearway"
        )
    if version < VERSION:
        found = f"schema version {version} of {VERSION}" if version else "no Clearway tables"
        raise SchemaError(f"{database} has {found}; {ADVICE}")


def migrate(dialect: Dialect) -> list[int]:
    """Apply the missing migrations, one process at a time, and return their numbers."""
    with dialect.migrating() as connection:
        version = stored_version(dialect, connection)
        if version >= VERSION:
            check_version(version)
        missing = {n: script for n, script in scripts(dialect.name).items() if n > version}
        cursor = dialect.cursor(connection)
        for script in missing.values():
            for statement in statements(script):
                cursor.execute(statement)
    return list(missing)
