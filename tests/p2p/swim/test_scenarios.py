import os
import subprocess
import sys
from pathlib import Path

import pytest

from swimpool.p2p.codec import Codec
from swimpool.p2p.swim.effects import Changed, WantContacts
from swimpool.p2p.swim.messages import (
    SEAL_BYTES,
    Gossip,
    Join,
    Ping,
    Record,
    Snapshot,
    State,
    SwimMessage,
)
from swimpool.p2p.swim.settings import Settings
from swimpool.p2p.wire import MAX_DATAGRAM_BYTES, Loss, Member, Send, SendDatagram, StreamLost
from tests.p2p.swim.network import Network, make_member

seeds = pytest.mark.parametrize("seed", range(4))


def all_hold(observers, subjects, state):
    return lambda: all(a.machine.state(b.id) is state for a in observers for b in subjects)


def record_effects(net):
    seen = []
    net.tap = lambda node, effect: seen.append((node, effect))
    return seen


def test_simultaneous_joiners_find_each_other_and_each_is_announced_once():
    net = Network()
    first = net.add()
    nodes = [first, *(net.add(first) for _ in range(59))]
    net.until(lambda: net.agree(nodes), 10)
    assert len(net.changes) == len(net.reported(State.ALIVE)) == 60 * 59


def test_a_snapshot_is_not_gossiped_again():
    net = Network()
    nodes = net.group(6)
    seen = record_effects(net)
    joiner = net.add(nodes[0])
    net.run(10)
    assert net.agree([*nodes, joiner])
    sent = [e.message for n, e in seen if n is joiner and isinstance(e, SendDatagram)]
    assert {record.member for message in sent for record in message.records} == {joiner.me}


def test_a_contact_is_only_a_hint():
    net = Network()
    a, b = net.group(2)
    stale = net.add()
    net.kill(stale)
    net.changes.clear()
    assert net.call(a, "join", b.me) == net.call(a, "join", a.me) == []
    assert net.call(a, "join", stale.me)
    net.run(10)
    assert a.machine.state(stale.id) is None
    assert not net.changes


@seeds
@pytest.mark.parametrize("loss", [0, 1], ids=["udp", "no-udp"])
@pytest.mark.parametrize(
    ("size", "stopped", "limit_s"), [(2, 1, 8), (3, 1, 10), (5, 2, 10), (10, 9, 11), (30, 27, 16)]
)
def test_stopped_peers_are_soon_dead_everywhere(seed, loss, size, stopped, limit_s):
    net = Network(seed)
    net.loss = loss
    nodes = net.group(size)
    net.stop(*nodes[:stopped])
    assert net.until(all_hold(nodes[stopped:], nodes[:stopped], State.DEAD), limit_s) > 4
    assert net.agree(nodes[stopped:])
    assert not any(change.certain for _, _, change in net.changes)


@pytest.mark.parametrize("seed", range(12))
def test_without_udp_two_who_accuse_at_once_confirm_each_other(seed):
    """So soon after joining, they do not know yet that their gossip by datagram is lost."""
    net = Network(seed)
    net.loss = 1
    first = net.add()
    silent, *others = nodes = [first, net.add(first), net.add(first)]
    net.until(lambda: net.agree(nodes), 10)
    net.stop(silent)
    net.until(all_hold(others, [silent], State.DEAD), 10)


@pytest.mark.parametrize("loss", [0.05, 0.3, 1])
def test_lost_datagrams_cause_no_suspicion(loss):
    net = Network()
    net.loss = loss
    net.group(10)
    net.run(200)
    assert not net.reported(State.SUSPECT)


def test_helpers_bridge_a_broken_link():
    net = Network()
    a, b, *_ = net.group(5)
    net.blocked = lambda source, target: {source, target} == {a, b}
    net.run(100)
    assert not net.reported(State.SUSPECT)


def test_a_peer_that_was_suspected_waits_longer_before_it_accuses():
    def time_to_suspect(accusations):
        net = Network()
        a, b = net.group(2)
        net.stop(b)
        for incarnation in range(accusations):
            net.call(a, "on_datagram", b.id, Gossip((Record(a.me, incarnation, State.SUSPECT),)))
        return net.until(all_hold([a], [b], State.SUSPECT), 10)

    assert time_to_suspect(3) == pytest.approx(time_to_suspect(0) + 3, abs=0.2)


def test_round_trips_longer_than_a_period_kill_nobody():
    net = Network()
    net.group(5)
    net.latency_s = 0.6
    net.run(60)
    assert net.reported(State.SUSPECT)
    assert not net.reported(State.DEAD)


def test_a_killed_process_is_certainly_dead_within_milliseconds():
    net = Network()
    victim, *others = net.group(5)
    net.kill(victim)
    net.call(others[0], "on_stream_lost", StreamLost(victim.me, Loss.RESET))
    net.run(0.01)
    assert others[0].machine.state(victim.id) is State.DEAD
    net.until(all_hold(others, [victim], State.DEAD), 2)
    assert [c for _, _, c in net.reported(State.DEAD)] == [Changed(victim.me, State.DEAD, True)] * 4
    assert not net.reported(State.SUSPECT)


def test_proof_of_a_known_death_is_reported_once():
    net = Network()
    a, b = net.group(2)
    net.stop(b)
    net.until(all_hold([a], [b], State.DEAD), 8)
    gone = StreamLost(b.me, Loss.GONE)
    assert net.call(a, "on_stream_lost", gone) == [Changed(b.me, State.DEAD, True)]
    assert net.call(a, "on_stream_lost", gone) == []


@pytest.mark.parametrize("loss", [Loss.RESET, Loss.REFUSED, Loss.SILENT, Loss.REJECTED])
def test_streams_that_keep_failing_cause_no_loop_and_no_suspicion(loss):
    net = Network()
    a, b = net.group(2)
    effects = []
    for _ in range(100):
        effects += net.call(a, "on_stream_lost", StreamLost(b.me, loss))
        net.run(0.01)
    assert sum(isinstance(effect, Send) for effect in effects) <= 4
    assert not net.reported(State.SUSPECT)


@seeds
@pytest.mark.parametrize("loss", [0, 1], ids=["udp", "no-udp"])
def test_a_suspended_peer_comes_back_at_once_and_accuses_nobody(seed, loss):
    net = Network(seed)
    net.loss = loss
    sleeper, *others = nodes = net.group(5)
    net.stop(sleeper)
    net.run(60)
    assert all_hold(others, [sleeper], State.DEAD)()
    net.changes.clear()
    net.resume(sleeper)
    net.until(lambda: net.agree(nodes), 2)
    net.run(20)
    assert {change for _, _, change in net.changes} == {Changed(sleeper.me, State.ALIVE)}


def test_waking_abandons_the_probe_in_flight():
    net = Network()
    a, b = net.group(2)
    net.stop(b)
    seen = record_effects(net)
    net.until(lambda: any(isinstance(getattr(e, "message", 0), Ping) for _, e in seen), 2)
    net.call(a, "wake")
    net.run(1.5)
    assert a.machine.state(b.id) is State.ALIVE


def test_any_stream_message_makes_a_stranger_a_member():
    net = Network()
    a, b = net.add(), net.add()
    assert net.call(a, "on_contact", b.me) == [Changed(b.me, State.ALIVE)]
    assert net.call(a, "on_contact", b.me) == []
    net.until(lambda: net.agree([a, b]), 2)


def test_a_dead_peer_that_speaks_is_told_once_and_comes_back():
    net = Network()
    a, b = net.group(2)
    net.call(a, "on_stream_lost", StreamLost(b.me, Loss.GONE))
    assert sum(len(net.call(a, "on_contact", b.me)) for _ in range(100)) == 1
    assert not a.machine.is_live(b.id)
    net.run(0.01)
    assert net.agree([a, b])


@seeds
@pytest.mark.parametrize(("size", "side"), [(2, 1), (8, 1), (12, 6)])
@pytest.mark.parametrize("duration_s", [6, 60])
def test_a_partition_heals_without_deaths_within_a_side(seed, size, side, duration_s):
    net = Network(seed)
    nodes = net.group(size)
    left = {node.id for node in nodes[:side]}
    net.split(nodes[:side])
    net.run(duration_s)
    net.heal()
    net.until(lambda: net.agree(nodes), 15)
    net.run(10)
    assert all((n.id in left) != (c.member.id in left) for _, n, c in net.reported(State.DEAD))


def test_a_peer_that_hears_nothing_gets_nobody_else_killed():
    net = Network()
    deaf, *others = net.group(8)
    net.blocked = lambda source, target: target is deaf
    net.run(60)
    assert net.agree(others)
    assert {c.member for _, n, c in net.reported(State.DEAD) if n is not deaf} == {deaf.me}


@pytest.mark.parametrize("kind", [Join, Snapshot])
def test_a_death_in_a_snapshot_is_only_a_suspicion(kind):
    net = Network()
    a, b, c = nodes = net.group(3)
    effects = net.call(a, "on_stream", b.me, kind((Record(c.me, 0, State.DEAD),)))
    assert Changed(c.me, State.SUSPECT) in effects
    net.until(lambda: net.agree(nodes), 1)
    assert not net.reported(State.DEAD)


@pytest.mark.parametrize("kind", [Gossip, Join, Snapshot])
def test_a_suspected_stranger_is_not_taken_in(kind):
    """Under churn, newcomers would hand such suspects on faster than they can bury them."""
    net = Network()
    a, b = net.group(2)
    stranger = make_member(99)
    net.call(a, "on_stream", b.me, kind((Record(stranger, 0, State.SUSPECT),)))
    assert a.machine.state(stranger.id) is None
    refuted = net.call(a, "on_stream", b.me, kind((Record(stranger, 1),)))
    assert Changed(stranger, State.ALIVE) in refuted


def test_a_table_that_missed_a_death_does_not_revive_it_in_a_newcomer():
    net = Network()
    victim, *others = net.group(3)
    net.kill(victim)
    net.until(lambda: net.agree(others), 30)
    newcomer = net.add(others[0])
    net.until(lambda: net.agree([*others, newcomer]), 30)
    net.call(newcomer, "on_stream", others[1].me, Join((Record(victim.me),)))
    assert not newcomer.machine.is_live(victim.id)


def test_separate_groups_merge_through_the_rendezvous():
    net = Network()
    nodes = net.group(5) + net.group(5)
    net.rendezvous = nodes
    net.until(lambda: net.agree(nodes), 30)


def test_a_lone_peer_wants_contacts_more_often():
    alone, pair = Network(), Network()
    alone.add()
    pair.add(pair.add())
    alone.run(40)
    pair.run(40)
    assert alone.counts[WantContacts] > pair.counts[WantContacts] > 0


@pytest.mark.parametrize("loss", [0, 1], ids=["udp", "no-udp"])
def test_a_peer_that_leaves_is_never_suspected_and_falls_silent(loss):
    net = Network()
    net.loss = loss
    leaver, *others = net.group(12)
    net.changes.clear()
    net.call(leaver, "leave")
    seen = record_effects(net)
    net.run(10)
    assert all_hold(others, [leaver], State.LEFT)()
    assert {change for _, _, change in net.changes} == {Changed(leaver.me, State.LEFT, True)}
    assert all(node is not leaver for node, _ in seen)


def test_replayed_datagrams_neither_hide_a_death_nor_undo_it():
    net = Network()
    seen = record_effects(net)
    victim, *others = net.group(4)
    old = [(node, effect) for node, effect in seen if isinstance(effect, SendDatagram)]
    net.tap = None
    net.stop(victim)
    net.changes.clear()
    for _ in range(24):
        for node, effect in old:
            net.call(net.nodes[effect.to.id], "on_datagram", node.id, effect.message)
        net.run(0.5)
    assert all_hold(others, [victim], State.DEAD)()
    assert not net.reported(State.ALIVE)


def test_a_ping_for_the_last_owner_of_the_port_is_not_answered():
    net = Network()
    a, b = net.group(2)
    assert net.call(a, "on_datagram", b.id, Ping(1, make_member(9).id, ())) == []


def test_a_death_heard_before_the_join_stands():
    net = Network()
    a, b = net.group(2)
    ghost = make_member(9)
    for record in (Record(ghost, 0, State.DEAD), Record(ghost)):
        assert net.call(a, "on_datagram", b.id, Gossip((record,))) == []
    assert not a.machine.is_live(ghost.id)


def test_the_dead_are_forgotten_in_time():
    net = Network(settings=Settings(forget_s=100))
    victim, *others = net.group(4)
    net.stop(victim)
    net.run(90)
    assert others[0].machine.member(victim.id) == victim.me
    others.append(net.add(others[0]))
    net.run(30)
    assert all_hold(others, [victim], None)()


def test_datagrams_fit_with_the_longest_names_and_addresses():
    def make(index):
        addresses = tuple(f"{'fd00:' * 6}255.255.255.25{i % 6}" for i in range(8))
        return Member(index.to_bytes(8, "big"), "h" * 253, "é" * 20, addresses, 65535)

    codec, sizes = Codec(SwimMessage), []
    for members in (make, make_member):
        net = Network(make=members)
        seen = record_effects(net)
        nodes = net.group(40)
        net.stop(*nodes[:3])
        net.until(all_hold(nodes[3:], nodes[:3], State.DEAD), 30)
        sizes += [len(codec.encode(e.message)) for _, e in seen if isinstance(e, SendDatagram)]
    assert 1000 < max(sizes) <= MAX_DATAGRAM_BYTES - SEAL_BYTES


def test_a_run_is_the_same_under_any_hash_seed():
    script = """
from tests.p2p.swim.network import Network
net = Network()
net.tap = lambda node, effect: print(net.now, effect)
nodes = net.group(8)
net.split(nodes[:3])
net.run(15)
net.heal()
net.run(15)
"""
    traces = {
        subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[3],
            capture_output=True,
            check=True,
        ).stdout
        for hash_seed in ("1", "2")
    }
    assert len(traces) == 1
