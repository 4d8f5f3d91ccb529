"""Data sets that lie beside the checkout, and are not part of it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not distributed with Clearway; it is read from ../shared/data")
    return path
