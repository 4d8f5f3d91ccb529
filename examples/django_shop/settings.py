"""For trying the shop out on your own machine."""

from pathlib import Path

INSTALLED_APPS = ["clearway.django", "shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parent / "shop.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},  # Views then wait for the worker's writes.
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
ROOT_URLCONF = "shop.urls"
SECRET_KEY = "not a secret"
DEBUG = True
