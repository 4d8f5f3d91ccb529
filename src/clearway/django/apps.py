"""What Django needs to know of this app."""

from __future__ import annotations

from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class ClearwayConfig(AppConfig):
    """Registers the system checks, and imports the `goals` module of every installed app."""

    name = "clearway.django"
    label = "clearway"
    verbose_name = "Clearway"

    def ready(self) -> None:
        import_module("clearway.django.checks")
        autodiscover_modules("goals")
