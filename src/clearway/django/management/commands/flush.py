"""Django's `flush`, which by itself passes over unmanaged tables such as Clearway's."""

from __future__ import annotations

from typing import Any

from django.core.management.commands import flush
from django.db import connections

from clearway.django.conf import database_alias
from clearway.django.schema import flush_statements


class Command(flush.Command):
    """Empties Clearway's tables with the others: after the same question, in the same transaction.

    `post_migrate` would not do, since projects also send that, to create permissions.
    """

    def handle(self, *args: Any, **options: Any) -> None:
        connection = connections[options["database"]]
        operations, execute = vars(connection.ops), connection.ops.execute_sql_flush
        if connection.alias == database_alias():
            ours = flush_statements(connection)
            operations["execute_sql_flush"] = lambda theirs: execute([*theirs, *ours])
        try:
            super().handle(*args, **options)
        finally:
            operations.pop("execute_sql_flush", None)
