"""Running the Django project in `tests/django_site`, each time in a process of its own."""

import os
import subprocess
import sys

from support.workers import TESTS

SITE = TESTS / "django_site"


def command(url, *args):
    return {
        "args": [sys.executable, "manage.py", *map(str, args)],
        "cwd": SITE,
        "env": os.environ | {"SITE_DATABASE_URL": url},
        "text": True,
    }


def manage(url, *args):
    """Return what the command printed. It must succeed."""
    done = subprocess.run(**command(url, *args), capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def shell(url, script, *options):
    """Run a script, in which `call` is `call_command`."""
    prelude = "from django.core.management import call_command as call\n"
    return manage(url, "shell", "--verbosity=0", *options, "-c", prelude + script)
