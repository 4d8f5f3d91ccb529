"""Making and emptying Clearway's tables for Django's commands, on Django's connection."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from django.db.transaction import atomic

from clearway.db import migrations, schema, urls
from clearway.django.conf import database_alias
from clearway.django.connections import url_of

_PROGRESS = """
CREATE VIEW clearway_progress AS
SELECT id, goal_id, number, outcome, outcome = 'yielded' AS success, worker, started_at, duration,
    message, traceback
FROM clearway_attempts
UNION ALL
SELECT id, id, attempts, state, state = 'achieved', worker, started_at, duration, '', NULL
FROM clearway_goals WHERE state = 'achieved' AND attempts > 0"""


def migrate_to(version: int, apps: object, editor: Any) -> None:
    """What `clearway migrate` or a DBA has applied already is left as it is."""
    connection = editor.connection
    if connection.alias != database_alias():
        return
    dialect = urls.dialect_for(url_of(connection), 0)
    connection.ensure_connection()
    cursor = dialect.cursor(connection.connection)
    if connection.vendor == "sqlite":
        cursor.execute("PRAGMA journal_mode = WAL").fetchall()
    with nullcontext() if connection.vendor == "mysql" else atomic(connection.alias):
        stored = migrations.stored_version(dialect, connection.connection)
        for number, script in migrations.scripts(dialect.name).items():
            for statement in migrations.statements(script) if stored < number <= version else ():
                cursor.execute(statement)
        cursor.execute("DROP VIEW IF EXISTS clearway_progress")
        cursor.execute(_PROGRESS)


def flush_statements(connection: Any) -> list[str]:
    """What leaves the tables as a migration makes them, with the clock that tests move set back."""
    existing = set(connection.introspection.table_names())
    if schema.meta.name not in existing:
        return []
    emptied = existing & schema.metadata.tables.keys() - {schema.meta.name, schema.mutexes.name}
    deletes = [f"DELETE FROM {table}" for table in sorted(emptied)]
    return [*deletes, f"UPDATE {schema.meta.name} SET clock_offset = 0"]
