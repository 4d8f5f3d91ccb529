"""The same project, with Clearway in its second database and few settings at their defaults."""

import os
from importlib.util import find_spec

from site_config.settings import *  # noqa: F403
from site_config.settings import DATABASES

_usual = DATABASES["default"]
_OPTIONS = {
    "sqlite3": {"transaction_mode": "IMMEDIATE"},
    "postgresql": {"isolation_level": 4, "server_side_binding": True},  # Serializable.
    "mysql": {"isolation_level": "serializable", "init_command": "SET sql_mode = 'TRADITIONAL'"},
}[_usual["ENGINE"].rpartition(".")[2]]
if "server_side_binding" in _OPTIONS and find_spec("psycopg_pool"):
    _OPTIONS["pool"] = {"min_size": 1, "max_size": 2, "timeout": 5}

DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.devnull},  # It has no tables.
    "goals": _usual | {"OPTIONS": _OPTIONS, "CONN_HEALTH_CHECKS": True},
    "reports": dict(_usual),
}
DATABASE_ROUTERS = ["site_config.unusual.ShopRouter"]
CLEARWAY = {"DATABASE": "goals"}
INSTALLED_APPS = ["clearway.django", "shop"]
ROOT_URLCONF = None
EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"
USE_TZ = False


class ShopRouter:
    def db_for_read(self, model, **hints):
        return "goals" if model._meta.app_label == "shop" else "default"

    db_for_write = db_for_read
