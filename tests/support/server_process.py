"""What every throwaway server shares: a directory, a port, a process and their removal."""

import atexit
import contextlib
import glob
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import psutil

PATIENCE = 60  # seconds for a server to initialise, start or stop

# Reads the server's current process id, a line for each change. Its input ends only if the
# owner died without cleaning up, which no exit handler can cover.
WATCHDOG = """
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then kill -s "$1" "$pid"; kill -s CONT "$pid"; sleep 1; fi
rm -rf "$2"
"""


class ServerNotInstalled(Exception):
    """The server's binaries were not found. The message says how to get them."""


class ServerError(Exception):
    """The server is installed but does not work. The message ends with its log."""


class ServerProcess(ABC):
    """A private server on a loopback port, with its data in a temporary directory.

    `stop()` and `kill()` keep the port and the data for another `start()`. `close()` removes
    everything, and so do the end of a `with` block and the end of this process, however it ends.
    """

    stop_signal: ClassVar[signal.Signals]  # a clean shutdown that does not wait for clients
    abort_signal: ClassVar[signal.Signals]  # the quickest exit that leaves nothing behind

    def __init__(self, *, durable: bool = False) -> None:
        self.binary = self.find_binary()
        self.durable = durable
        self.port = free_port()
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._has_run = False
        self._closed = False
        # The servers refuse to run as root, and root's own TMPDIR may be closed to other users.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self.directory = Path(
            tempfile.mkdtemp(prefix="clearway-", dir="/tmp" if self._user else None)
        )
        if self._user:
            os.chown(self.directory, self._user.pw_uid, self._user.pw_gid)
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        abort = self.abort_signal.name.removeprefix("SIG")
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, "watchdog", abort, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(self.close)

    @classmethod
    @abstractmethod
    def find_binary(cls) -> Path:
        """The server's executable. Raises `ServerNotInstalled` if there is none."""

    @abstractmethod
    def _initialise_command(self) -> list[str | Path]:
        """The command that creates `self.data`."""

    @abstractmethod
    def _serve_command(self) -> list[str | Path]:
        """The command that runs the server in the foreground."""

    @abstractmethod
    def _is_ready(self) -> bool:
        """Whether it accepts connections. Never asks the port: a stranger may have taken it."""

    @property
    def pid(self) -> int | None:
        """The id of the main process, while it runs."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> Self:
        """Start the server, unless it runs, and wait until it accepts connections."""
        if self._closed:
            raise ServerError("this server was closed, and its data is gone")
        if self.pid:
            return self
        if not self.data.exists():
            self._spawn(self._initialise_command())
            if self._reap() != 0:
                shutil.rmtree(self.data, ignore_errors=True)
                raise self._error("could not create its data directory")
        for _ in range(3):
            if self._serve():
                self._has_run = True
                return self
            if self._has_run or _is_free(self.port):
                break
            self.port = free_port()  # someone took the port after it was chosen
        raise self._error("did not start")

    def stop(self) -> None:
        """Shut down cleanly, disconnecting any clients."""
        self._end(self.stop_signal)

    def kill(self) -> None:
        """Crash: SIGKILL the server and its children, and wait until they are gone."""
        if self.pid:
            main = psutil.Process(self.pid)
            main.suspend()  # so that it neither forks nor reacts to a child's death
            children = main.children(recursive=True)
            for process in [*children, main]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            deadline = time.monotonic() + PATIENCE
            while any(map(is_alive, children)) and time.monotonic() < deadline:
                time.sleep(0.01)
        self._reap()

    def close(self) -> None:
        """End the server and delete its data."""
        if self._closed or os.getpid() != self._owner:  # a forked child owns nothing
            return
        self._end(self.abort_signal)
        shutil.rmtree(self.directory, ignore_errors=True)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._closed = True
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _serve(self) -> bool:
        self._spawn(self._serve_command())
        deadline = time.monotonic() + PATIENCE
        while self.pid and time.monotonic() < deadline:
            if self._is_ready():
                return True
            time.sleep(0.02)
        self.kill()
        return False

    def _spawn(self, command: list[str | Path]) -> None:
        identity: dict[str, Any] = {}
        if self._user:
            identity = {"user": self._user.pw_uid, "group": self._user.pw_gid, "extra_groups": []}
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PG", "MYSQL", "MARIADB"))}
        env |= {"LC_ALL": "C", "HOME": str(self.directory), "TMPDIR": str(self.directory)}
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    command,
                    cwd=self.directory,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for the tests, which then clean up
                    **identity,
                )
        except PermissionError as error:
            who = self._user.pw_name if self._user else "this user"
            raise ServerError(f"{who} may not run {command[0]}") from error
        self._watchdog.stdin.write(b"%d\n" % self._process.pid)

    def _end(self, signum: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(signum)
            self._process.send_signal(signal.SIGCONT)  # a test may have frozen it
        self._reap()

    def _reap(self) -> int | None:
        """Wait for the process to exit, killing it if it will not, and return its status."""
        process = self._process
        if process is None:
            return None
        try:
            process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.kill()
        self._process = None
        self._watchdog.stdin.write(b"\n")
        return process.returncode

    def _error(self, problem: str) -> ServerError:
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return ServerError("\n".join([f"{self.binary} {problem}:", *tail]))


def find_executables(names: Iterable[str], patterns: Iterable[str]) -> list[Path]:
    """Executables on PATH, then in the directories that match, highest version first."""
    directories = os.get_exec_path()
    for pattern in patterns:
        directories += sorted(glob.glob(pattern), key=lambda d: (len(d), d), reverse=True)
    found = (shutil.which(name, path=directory) for directory in directories for name in names)
    return [Path(path).resolve() for path in found if path]


def is_alive(process: psutil.Process) -> bool:
    """Zombies count as dead: in a container, nothing may be there to reap them."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port() -> int:
    # Below the ephemeral range, so that no outgoing connection takes it during a restart.
    # SystemRandom, because tests seed the shared generator alike in every worker.
    return next(filter(_is_free, random.SystemRandom().sample(range(20000, 32000), 200)))


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
