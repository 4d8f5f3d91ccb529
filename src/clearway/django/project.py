"""The project's one `App`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.core.signals import setting_changed
from django.dispatch import receiver

from clearway.app import App
from clearway.assets.model import EventRow
from clearway.django import conf
from clearway.django.connections import ambient_connection, drop_broken, recycle
from clearway.django.database import DjangoDatabase
from clearway.django.hosted import DjangoTransaction
from clearway.goals.retention import Sparing
from clearway.worker.context import Context
from clearway.worker.runtime import Registration, Runtime, Settings
from clearway.worker.units import Unit


class DjangoRuntime(Runtime):
    takes_any_name = True

    def register(self, registration: Registration, aliases: Iterable[str]) -> None:
        """A coroutine gets a thread, whose connection is the one that its async ORM calls use."""
        if registration.is_async:
            function = async_to_sync(registration.function)
            registration = replace(registration, function=function, is_async=False)
        super().register(registration, aliases)

    def resolve(self, name: str) -> Registration | None:
        from clearway.django.paths import registration_for

        return registration_for(name, self.settings)

    def host(self, unit: Unit) -> DjangoTransaction:
        return DjangoTransaction(unit, unit.flush)

    def announce(self, rows: Sequence[EventRow]) -> None:
        """Listeners may use the ORM in a thread that never runs an attempt."""
        super().announce(rows)
        if self.listeners:
            drop_broken()

    def sparing(self) -> Sparing:
        from clearway.django.references import release_or_spare

        return release_or_spare


@contextmanager
def _in_transaction(goal: Context) -> Iterator[None]:
    hosted = goal._attempt.transaction()
    assert isinstance(hosted, DjangoTransaction)
    recycle()
    hosted.enter()
    yield


def _settings() -> Settings:
    options = conf.app_options()
    options["middleware"] = [_in_transaction, *options.get("middleware", ())]
    return App(conf.NO_URL, connection_provider=ambient_connection, **options)._runtime.settings


@cache
def get_app() -> App:
    app, settings = App(conf.NO_URL), _settings()
    app._database = DjangoDatabase(settings.patience)
    app._runtime = DjangoRuntime(app._database, settings)
    return app


@receiver(setting_changed)
def _follow_override(setting: str, **details: Any) -> None:
    if setting == "CLEARWAY" or setting.startswith("GOALS_"):
        conf.forget()
        runtime = get_app()._runtime
        runtime.settings = _settings()
        runtime.forget_resolved()
