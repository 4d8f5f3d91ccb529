"""Throwaway servers for a benchmark run, on loopback and at their default durability."""

from __future__ import annotations

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.servers import MySQLServer, PostgresServer, ServerNotInstalled

__all__ = ["MySQLServer", "PostgresServer", "ServerNotInstalled", "redis"]


@contextmanager
def redis() -> Iterator[str | None]:
    """The URL of a Redis that keeps nothing on disk, or None if it is not installed."""
    if (binary := shutil.which("redis-server")) is None:
        yield None
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [binary, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(100):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()
