"""Hosts that share a run directory, on networks that are odd, walled off or gone."""

import re
import signal
import sys
from pathlib import Path

from tests.clusters.hosts import configure, firewall, on, sh
from tests.farm import wait_for
from tests.rigs.harness import in_rig
from tests.runs.test_takeover import ANSWER, SWEEP, is_safe, repeated, running

pytestmark = in_rig("hosts")

DROP = ("drop",)
REJECT = ("meta l4proto tcp reject with tcp reset", "reject")
COMPLAINT = "cannot be reached"


def interface(name, address=None):
    """The commands that add an interface whose cable leads nowhere."""
    return [
        f"link add {name} up type veth peer name {name}-end",
        f"link set {name}-end up",
        *([f"address add {address} dev {name}"] if address else []),
    ]


def test_hosts_with_odd_interfaces_and_names_join_with_no_setting(farm):
    # The rig has put a file of its own in this place.
    Path("/etc/hosts").write_text("127.0.0.1 localhost\n127.0.1.1 node1 node2 node3\n")
    nets = (78, 79, 77)
    for host in (1, 2):
        addresses = [f"address add 10.{net}.0.{host}/24 dev eth0" for net in nets]
        configure(host, "-4 address flush dev eth0", *addresses, *interface("eno2"))
        firewall(host, "ip daddr 10.78.0.0/24 drop", "ip daddr 10.79.0.0/24 reject")
    configure(3, "link set eth0 down", "link set eth0 name ib0", "link set ib0 up")
    for host in (2, 3):
        configure(host, *interface("docker0", "172.17.0.1/16"))

    farm.write(SWEEP)
    peers = [farm.start(under=on(1)).joined(), farm.start(under=on(2)), farm.start(under=on(3))]
    running(farm, [peer.joined() for peer in peers])
    farm.open("go")
    assert farm.finish() == peers[0].out == ANSWER
    assert repeated(farm) == []
    assert not any(COMPLAINT in peer.err or "is lost" in peer.err for peer in peers)


def walled_off(farm, rules):
    """Starts a seed that nobody can reach, and two peers, one on a host with no address."""
    firewall(1, *rules)
    configure(3, "address flush dev eth0")
    farm.write(SWEEP)
    seed = farm.start(under=on(1))
    running(farm, [seed])
    outsiders = [farm.start(under=on(host)) for host in (2, 3)]
    for outsider in outsiders:
        outsider.says(COMPLAINT)
        assert re.search(r"10\.77\.0\.1:\d+.*SWIMPOOL_BIND", outsider.err)
    return seed, outsiders


def test_peers_that_cannot_connect_say_so_and_the_run_can_be_watched_and_stopped(farm):
    seed, outsiders = walled_off(farm, DROP)
    status, output = (farm.command(name, farm.run) for name in ("status", "output"))
    assert (status.wait(), output.wait()) == (3, 0)
    assert "node1" in status.out
    assert output.out == ANSWER.splitlines(keepends=True)[0]
    assert farm.command("stop", farm.run).wait() == 0
    assert [peer.wait() for peer in (seed, *outsiders)] == [0] * 3
    assert "was stopped" in seed.err


def test_peers_whose_connections_are_refused_do_not_take_over_and_leave_at_the_end(farm):
    seed, outsiders = walled_off(farm, REJECT)
    farm.open("go")
    assert farm.finish([seed, *outsiders]) == seed.out == ANSWER
    assert [(peer.term, peer.out) for peer in outsiders] == [(0, "")] * 2


def test_a_listener_that_never_answers_on_a_dead_seeds_port_holds_nobody_up(farm):
    farm.write(SWEEP)
    seed = farm.start(under=on(1), SWIMPOOL_BIND="eth0:40211")
    lost = running(farm, [seed])
    is_safe(farm)
    seed.kill()
    wait_for(lambda: not seed.processes(), "the port to be free")
    listen = (
        "import signal, socket; s = socket.create_server(('', 40211)); "
        "print('listening', flush=True); signal.pause()"
    )
    stranger = farm.spawn(*on(1), sys.executable, "-c", listen)
    wait_for(lambda: stranger.out, "the stranger to listen")

    peers = [farm.start(under=on(host)) for host in (1, 2)]
    farm.open("go")
    assert farm.finish(peers) == "".join(peer.out for peer in peers) == ANSWER
    assert set(lost) <= set(repeated(farm)) <= set(map(str, range(20, 60)))


def test_without_udp_only_a_peer_that_is_really_silent_is_lost(farm):
    for host in (1, 2, 3):
        firewall(host, "meta l4proto udp drop")
    farm.write(SWEEP)
    seed = farm.start(under=on(1)).joined()
    healthy, silent = (farm.start(under=on(host)) for host in (2, 3))
    *_, lost = running(farm, [seed, healthy, silent])
    silent.signal(signal.SIGSTOP)
    farm.open("go")
    assert farm.finish([seed, healthy]) == seed.out == ANSWER
    assert seed.err.count("is lost") == 1
    assert repeated(farm) == [lost]


def test_the_next_element_runs_pending_calls_while_a_vanished_seeds_lease_runs_out(farm):
    farm.write(SWEEP)
    seed = farm.start(under=on(1))
    lost = running(farm, [seed])
    is_safe(farm)
    sh("net-split", 1)
    seed.kill()
    farm.open("go")
    successor = farm.start(under=on(2))
    assert farm.finish([successor]) == successor.out == ANSWER
    assert "the ledger has 60 results" in successor.err
    assert repeated(farm) == lost
