"""A program that is written against a release keeps working in every later one."""

import re
import subprocess
import sys
from pathlib import Path

from support.data import ROOT

HERE = Path(__file__).parent
PINNED = set((HERE / "surface.txt").read_text().splitlines())

USERS_FILE = """\
from datetime import timedelta

from clearway import App, Context, Goal
from clearway.assets import Asset, Run

app = App()

@app.handler
def invoice(goal: Context, order_id: int) -> int:
    return order_id

@app.handler(queue="mail")
async def email(goal: Context, to: str, *, copy: bool = False) -> None: ...

@app.consumer(Asset("a") & Asset("b"))
def consume(goal: Context, run: Run) -> None: ...

first: Goal = invoice.using(deadline=timedelta(minutes=5)).schedule(order_id=7)
email.using(precondition_goals=[first]).schedule("ann", copy=True)
invoice.using(deadline=timedelta(minutes=5)).schedule(order_id="7")  # arg-type
invoice.using(queue="q").schedule(order=7)  # call-arg
email.using(queue="q").schedule()  # call-arg
invoice.using(deadline=5).schedule(7)  # arg-type
invoice.using(dedline=None).schedule(7)  # call-arg
"""


def test_what_is_public_is_pinned_and_has_a_docstring():
    done = subprocess.run([sys.executable, HERE / "surface.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = set(done.stdout.splitlines())
    assert sorted(PINNED - found) == [], "released programs may use these"
    assert sorted(found - PINNED) == [], "these are new: see surface.py"


def test_the_manual_names_every_exported_name():
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    exported = re.findall(r"^clearway(?:\.[a-z]+)*\.(\w+)$", "\n".join(PINNED), re.M)
    assert len(exported) > 70
    assert sorted({name for name in exported if not re.search(rf"\b{name}\b", manual)}) == []


def test_mypy_catches_wrong_arguments_in_a_users_file(tmp_path):
    (tmp_path / "shop.py").write_text(USERS_FILE)
    # From the checkout, so that it shares the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "shop.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    expected = {
        (str(number), line.partition("  # ")[2])
        for number, line in enumerate(USERS_FILE.splitlines(), 1)
        if "  # " in line
    }
    assert set(re.findall(r"shop\.py:(\d+): error: .* \[([\w-]+)\]", report)) == expected, report
