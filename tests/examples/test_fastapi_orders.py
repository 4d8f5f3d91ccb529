import json
import os
import re
import subprocess
import sys
import urllib.request

import pytest

from support.data import ROOT
from support.waiting import eventually

EXAMPLE = ROOT / "examples/fastapi_orders"


@pytest.fixture
def call(url, tmp_path):
    """Send a request to the example's own server, and return the body of the answer."""
    log = tmp_path / "uvicorn.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "orders:api", "--port", "0"],
            env=os.environ | {"CLEARWAY_DATABASE_URL": url},
            cwd=EXAMPLE,
            stdout=output,
            stderr=output,
        )

    def send(method, path, body=None):
        data = body and json.dumps(body).encode()
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(address + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read().decode()

    try:
        address = eventually(lambda: re.search(r"running on (http://\S+)", log.read_text()))[1]
        yield send
    finally:
        server.kill()
        server.wait()
        print(log.read_text())  # Shown if the test has failed.


def test_an_order_ships_once_it_is_reserved_and_paid(call, workers, db):
    workers.start("--processes", 1, app="orders:app", env={"PYTHONPATH": str(EXAMPLE)})
    placed = json.loads(call("POST", "/orders", {"item": "teapot", "quantity": 2}))
    assert (placed["id"], placed["status"]) == (1, "placed")
    eventually(lambda: json.loads(call("GET", "/orders/1"))["status"] == "reserved")

    call("POST", "/orders/1/payment")
    call("POST", "/orders/1/payment")
    shipped = call("GET", "/orders/1?wait=30")
    assert f"```output\n{shipped}\n```" in (EXAMPLE / "README.md").read_text()

    call("POST", "/orders", {"item": "teapot", "quantity": 50})
    stuck = json.loads(call("GET", "/orders/2?wait=30"))
    assert stuck["status"] == "placed"
    assert "not enough of teapot in stock" in stuck["problem"]
    assert db.run("SELECT available FROM stock") == [(8,)]
