"""What Django needs to know of this app."""

from __future__ import annotations

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules


class ClearwayConfig(AppConfig):
    name = "clearway.django"
    label = "clearway"
    verbose_name = "Clearway"

    def ready(self) -> None:
        from clearway.django.references import check_constraints

        checks.register(check_constraints, checks.Tags.models)
        post_migrate.connect(_after_flush, sender=self)
        autodiscover_modules("goals")


def _after_flush(using: str, **details: Any) -> None:
    """`flush` empties only managed tables, and then sends this signal without a plan."""
    from clearway.db import schema
    from clearway.django.conf import database_alias

    if "plan" in details or using != database_alias():
        return
    connection = connections[using]
    existing = set(connection.introspection.table_names())
    with connection.cursor() as cursor:
        for table in schema.metadata.tables.values():
            if table.name in existing and table not in (schema.meta, schema.mutexes):
                cursor.execute(f"DELETE FROM {table.name}")
