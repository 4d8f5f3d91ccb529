"""Workers on separate hosts, whose packets are dropped. The hub relays them to the server."""

import pytest

from support.namespaces import Network
from support.proxy import Proxy
from support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.databases("postgresql", "mysql")


@pytest.fixture
def network():
    with Network(hosts=2) as network:
        yield network


@pytest.fixture
def hub(url, network):
    with Proxy(url, network.listener()) as proxy:
        yield proxy


def test_one_of_two_hosts_is_cut_off(network, hub, scene):
    victim = scene.worker(url=hub.url, prefix=network.on(0))
    scene.load()
    pinned = {gate: scene.pin(gate, gate)[0] for gate in ("waits", "holds")}
    rescuer = scene.worker(url=hub.url, prefix=network.on(1))

    network.drop(0)
    for gate in pinned:
        scene.workers.open(gate)  # The victim's handlers go on, and cannot commit.

    for goal in pinned.values():
        assert scene.ends(goal) == ["crashed", "achieved"]
    scene.loses_its_lease(victim)
    scene.progresses()
    network.heal()
    scene.works_alone(victim, rescuer)
    scene.audit()


def test_only_a_handlers_connection_is_dropped(network, hub, scene):
    """As when a firewall forgets it. The lease is renewed, so no other worker steps in."""
    worker = scene.worker(url=hub.url, prefix=network.on(0), lease=10)
    lease = scene.lease_of(worker)
    scene.load()
    hub.catch_commit("holding", answered=True)
    goal, _ = scene.pin("holds", "holding")
    hub.trap = None

    network.drop(0, hub.marked.port)
    scene.workers.open("holding")

    eventually(lambda: scene.workers.outcomes(goal), 10 + PATIENCE)
    assert scene.ends(goal) == ["interrupted", "achieved"]
    assert scene.lease_of(worker) == lease
    scene.audit()
