"""Running the `clearway` command as a user does."""

import os
import subprocess
import sys

from support.workers import TESTS


def clearway(*args, url=None, cwd=None):
    env = os.environ | {"PYTHONPATH": str(TESTS)} | ({"CLEARWAY_DATABASE_URL": url} if url else {})
    command = [sys.executable, "-m", "clearway", *map(str, args)]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, check=False)


def output(*args, **options):
    done = clearway(*args, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
