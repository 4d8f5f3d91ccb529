"""Settings: `CLEARWAY`, and the `GOALS_*` ones that a django-goals project brings with it."""

from __future__ import annotations

import inspect
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS
from django.utils.module_loading import import_string

from clearway.app import App
from clearway.goals.model import Retry
from clearway.values import MAX_DURATION

UNLIMITED = 2**31 - 1
_OWN = {"database", "handler_packages"}
_ACCEPTED = _OWN | (inspect.signature(App).parameters.keys() - {"url", "connection_provider"})


def _given() -> dict[str, Any]:
    given = {key.lower(): value for key, value in getattr(settings, "CLEARWAY", {}).items()}
    if unknown := given.keys() - _ACCEPTED:
        known = ", ".join(sorted(key.upper() for key in _ACCEPTED))
        raise ImproperlyConfigured(f"CLEARWAY has no key {min(unknown).upper()}; it takes {known}")
    if isinstance(given.get("handler_packages"), str):
        raise ImproperlyConfigured('CLEARWAY["HANDLER_PACKAGES"] must be a list of packages')
    if given.get("database", DEFAULT_DB_ALIAS) not in settings.DATABASES:
        raise ImproperlyConfigured('CLEARWAY["DATABASE"] must be an alias in DATABASES')
    return given


def database_alias() -> str:
    return str(_given().get("database", DEFAULT_DB_ALIAS))


def handler_packages() -> list[str]:
    """Where dotted paths may lead, besides the installed apps."""
    return list(_given().get("handler_packages", ()))


def app_options() -> dict[str, Any]:
    """The arguments for `App`. `CLEARWAY` wins over `GOALS_*`, where None means no limit."""
    translations: dict[str, tuple[str, Any]] = {
        "DEFAULT_DEADLINE_SECONDS": ("default_deadline", lambda n: timedelta(seconds=n)),
        "RETENTION_SECONDS": (
            "retention",
            lambda n: MAX_DURATION if n is None else timedelta(seconds=n),
        ),
        "TIME_LIMIT_SECONDS": ("timeout", lambda n: timedelta(seconds=n) if n else None),
        "GIVE_UP_AT": ("retry", lambda n: Retry(attempts=n)),
        "MAX_PROGRESS_COUNT": ("max_progress_count", lambda n: n or UNLIMITED),
        "MAX_PICKUPS": ("max_pickups", lambda n: n or UNLIMITED),
    }
    options = {
        option: convert(getattr(settings, f"GOALS_{name}"))
        for name, (option, convert) in translations.items()
        if hasattr(settings, f"GOALS_{name}")
    }
    options |= {key: value for key, value in _given().items() if key not in _OWN}
    for key in ("middleware", "schedule_middleware"):
        options[key] = [import_string(m) if isinstance(m, str) else m for m in options.get(key, ())]
    return options


def wrap_in(setting: str, core: Any) -> Any:
    """Apply django-goals middleware. That package's own has no work left to do."""
    for path in reversed(getattr(settings, setting, ())):
        if not path.startswith("django_goals."):
            core = import_string(path)(core)
    return core
