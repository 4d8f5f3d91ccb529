"""SQLite on a disk that fills up."""

import errno
import os
import sqlite3
import subprocess

import pytest

from clearway.errors import DatabaseUnavailableError
from support.waiting import eventually

pytestmark = pytest.mark.databases("sqlite")

MEBIBYTES = 48


@pytest.fixture
def disk(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can mount a small disk")
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={MEBIBYTES}m", "tmpfs", folder]
    done = subprocess.run(mount, capture_output=True, text=True, check=False)
    if done.returncode:
        pytest.skip(f"a small disk cannot be mounted here: {done.stderr}")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def url(database, disk):
    return f"sqlite:///{disk / 'clearway.db'}"


def fill(file):
    with file.open("wb", buffering=0) as ballast, pytest.raises(OSError) as full:  # noqa: PT011, PT012
        for _ in range(MEBIBYTES + 1):
            ballast.write(bytes(1 << 20))
    assert full.value.errno == errno.ENOSPC


def test_the_disk_fills_up(disk, scene, db):
    worker = scene.worker()
    scene.load(tolerating=(DatabaseUnavailableError, sqlite3.OperationalError))
    waiting, _ = scene.pin("waits", "waiting")
    reader = db.connect()  # It keeps the log from being reused, so that every commit needs room.
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM effects").fetchall()
    eventually(lambda: db.run("PRAGMA wal_checkpoint")[0][1] * 4096 > 0.99 * log_size(disk))
    holding, _ = scene.pin("holds", "holding")

    fill(disk / "ballast")
    scene.workers.open("holding")
    scene.workers.open("waiting")

    for kind in ("goals", "event", "order"):
        with pytest.raises(DatabaseUnavailableError, match=r"clearway\.db: .*disk is full"):
            scene.submit(scene.app, kind, f"refused-{kind}")
    eventually(lambda: "disk is full" in worker.output())
    assert scene.app.get(holding).state == "running"
    reader.rollback()
    (disk / "ballast").unlink()

    assert scene.ends(waiting)[-1] == "achieved"
    assert scene.ends(holding)[0] in ("interrupted", "crashed")
    scene.progresses()
    scene.audit()
    assert not [name for name in db.effects() if name.startswith("refused")]
    assert db.run("PRAGMA integrity_check") == [("ok",)]


def log_size(disk):
    return (disk / "clearway.db-wal").stat().st_size
