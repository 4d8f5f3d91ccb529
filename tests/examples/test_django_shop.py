import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.data import ROOT
from support.waiting import eventually

EXAMPLE = ROOT / "examples/django_shop"


def blocks(language):
    found = re.findall(
        rf"^```{language}\n(.*?)^```$", (EXAMPLE / "README.md").read_text(), re.M | re.S
    )
    return [block.splitlines() for block in found]


class Terminal:
    """Runs the README's lines in a copy of the example, whose server takes any free port."""

    def __init__(self, folder):
        self.folder, self.port = folder, "0"
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("shop.db*"))

    def _command(self, line):
        program, *args = shlex.split(line.replace("8000", self.port))
        return {
            "args": [sys.executable if program == "python" else program, *args],
            "cwd": self.folder,
            "env": os.environ | {"PYTHONUNBUFFERED": "1", "no_proxy": "*"},
            "text": True,
        }

    def run(self, line):
        done = subprocess.run(**self._command(line), capture_output=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def running(self, line, name, stop):
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(**self._command(line), stdout=output, stderr=output)
        try:
            yield log.read_text
        finally:
            process.send_signal(stop)
            process.wait()
            print(log.read_text())  # Shown if the test has failed.


@pytest.mark.skipif(shutil.which("curl") is None, reason="the README's commands need curl")
def test_one_order_is_invoiced_and_another_expires(tmp_path):
    (*_, migrate), (serve, work), orders, (show_first,), (*next_day, show_second) = blocks("sh")
    (invoiced,), (expired,) = blocks("output")
    terminal = Terminal(tmp_path / "shop")
    terminal.run(migrate)
    with terminal.running(f"{serve} --noreload", "server", signal.SIGKILL) as served:
        terminal.port = eventually(lambda: re.search(r"http://127.0.0.1:(\d+)/", served()))[1]
        with terminal.running(work, "worker", signal.SIGTERM) as worked:
            assert [terminal.run(line) for line in [*orders, orders[-1]]] == [
                '{"id": 1, "status": "placed"}',
                '{"id": 2, "status": "placed"}',
                '{"payment": "paid"}',
                '{"payment": "paid"}',
            ]
            eventually(lambda: "You paid 4200 cents." in worked())
            eventually(lambda: "charged" in terminal.run(show_second))
            assert terminal.run(show_first) == invoiced

        printed = worked() + "".join(map(terminal.run, next_day))
        assert terminal.run(show_second) == expired
        assert terminal.run(orders[-1].replace("/1/", "/2/")) == '{"payment": "timed out"}'
        assert terminal.run(show_first) == invoiced
    assert printed.count("Subject: Invoice") == 1
    assert "Invoices: 1. Cents: 4200." in printed
