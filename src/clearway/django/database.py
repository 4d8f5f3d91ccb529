"""A database of `DATABASES`, and when the engine works on Django's own connection to it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.transaction import atomic

from clearway.db import migrations, urls
from clearway.db.database import Database
from clearway.db.dialect import Dialect
from clearway.db.transaction import Transaction
from clearway.django.conf import NO_URL, database_alias
from clearway.django.connections import django_connection, is_under_test, url_of
from clearway.errors import ConfigurationError, SchemaError


def _migrate_command() -> str:
    alias = database_alias()
    return f"run `manage.py migrate{'' if alias == DEFAULT_DB_ALIAS else f' --database {alias}'}`"


class DjangoDatabase(Database):
    """It follows `DATABASES`, whose name Django's test runner changes."""

    def __init__(self, patience: float) -> None:
        super().__init__(NO_URL, patience=patience)
        self._name: object = None
        self._dialect: Dialect | None = None

    def follow_settings(self) -> None:
        connection = django_connection()
        if self._dialect is None or self._name != connection.settings_dict["NAME"]:
            self.close()
            url = url_of(connection)
            is_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
            self.url = url if is_memory else urls.parse(url)
            self._hosts, self._schema_checked = None, False
            self._dialect = urls.dialect_for(self.url, self.patience)
            self._name = connection.settings_dict["NAME"]

    @property
    def dialect(self) -> Dialect:
        if self._dialect is None:
            self.follow_settings()
        assert self._dialect is not None
        return self._dialect

    @property
    def is_borrowed(self) -> bool:
        """Whether no other connection could see, or write to, what this thread is working on."""
        connection = django_connection()
        if connection.vendor == "sqlite":
            raw = connection.connection
            if connection.is_in_memory_db() or (raw is not None and raw.in_transaction):
                return True
        # A connection of the engine's own would also keep the test database from being dropped.
        return is_under_test()

    def migrate(self) -> list[int]:
        raise ConfigurationError(f"in Django, {_migrate_command()}")

    def check_schema(self) -> None:
        self.follow_settings()
        if self._schema_checked:
            return
        try:
            if self.is_borrowed:
                raw = django_connection()
                raw.ensure_connection()
                self.dialect.recognise(raw.connection)
                migrations.check_version(migrations.stored_version(self.dialect, raw.connection))
                self._schema_checked = True
            else:
                super().check_schema()
        except SchemaError as error:
            advice = str(error).replace(migrations.ADVICE, _migrate_command())
            raise SchemaError(advice) from None

    @contextmanager
    def borrowed(self, *, writing: bool) -> Iterator[Transaction]:
        """On Django's connection: in its transaction, with a savepoint for a commit."""
        self.check_schema()
        connection = django_connection()
        with atomic(connection.alias):
            if writing and connection.vendor == "sqlite":
                # Write before reading: only then does SQLite wait its turn for the lock.
                connection.connection.execute("UPDATE clearway_meta SET version = 0 WHERE 0")
            yield Transaction(self.dialect, connection.connection, own=False)

    def autocommit(self) -> AbstractContextManager[Transaction]:
        return self.borrowed(writing=False) if self.is_borrowed else super().autocommit()

    def transaction(self) -> AbstractContextManager[Transaction]:
        return self.borrowed(writing=True) if self.is_borrowed else super().transaction()

    def statement(self) -> AbstractContextManager[Transaction]:
        return self.borrowed(writing=True) if self.is_borrowed else super().statement()

    def joining(self, given: Any) -> AbstractContextManager[Transaction]:
        if getattr(given, "alias", None) == database_alias():
            return self.borrowed(writing=True)
        return super().joining(given)
