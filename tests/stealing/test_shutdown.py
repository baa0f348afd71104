"""How a peer leaves a run that goes on."""

from dataclasses import replace

from swimpool.p2p.swim.membership import State
from swimpool.p2p.swim.messages import Gossip
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Storage
from swimpool.stealing.ledger.entries import Cleared
from swimpool.stealing.protocol.client import Lead
from swimpool.stealing.protocol.effects import Exit, Spill
from swimpool.stealing.protocol.events import Evicted, WorkerDied, WorkerReady
from swimpool.stealing.protocol.messages import PeerInfo, Report, Vacant
from swimpool.stealing.resources import Needs, Size
from swimpool.stealing.settings import EXECUTION
from swimpool.stealing.shutdown import Shutdown
from tests.stealing.harness import JOB, LAUNCH, ME, OTHER, SEED, Harness, grant, leadership
from tests.stealing.parts import result

RESULT = result(JOB, 0, 1)
EVICTED, DISMISSED = Exit(ExitReason.EVICTED), Exit(ExitReason.DISMISSED)


def shutdown_of(peer):
    parts = peer.membership, peer.view, peer.executor, peer.reporter, peer.election
    return Shutdown(peer.out, peer.config, *parts)


def following(heirs=(), **options):
    peer = Harness(SEED, **options)
    peer.drive(peer.view, peer.follower, peer.executor, peer.reporter, shutdown_of(peer))
    peer.follow(leadership(heirs=heirs))
    peer.follower.allow_spills(LAUNCH.id)
    peer.acknowledge()
    return peer


def idle(**options):
    peer = following(**options)
    peer.give(WorkerReady(1))
    return peer


def evicted_with_a_result():
    peer = following()
    peer.reporter.add(RESULT, peer.now)
    peer.give(Evicted(warned=False))
    assert not peer.take(Exit)
    return peer


def test_an_evicted_peer_says_goodbye_as_soon_as_its_results_are_safe():
    peer = evicted_with_a_result()
    peer.acknowledge()
    farewell, last = peer.take(Spill | Gossip | Exit)
    assert (farewell.records[0].state, last) == (State.LEFT, EVICTED)


def test_it_spills_them_and_goes_when_the_time_is_up():
    peer = evicted_with_a_result()
    assert peer.wait_for(Spill | Exit) == [Spill(LAUNCH.id, (RESULT,)), EVICTED]
    assert peer.now == EXECUTION.hand_over_s


def test_it_does_not_wait_for_a_dead_seed():
    peer = evicted_with_a_result()
    peer.learn(SEED, State.DEAD)
    assert peer.take(Spill | Exit) == [Spill(LAUNCH.id, (RESULT,)), EVICTED]


def test_only_a_warning_clears_its_calls_of_having_killed_it():
    for warned, entries in ((True, [Cleared(ME.id, for_good=True)]), (False, [])):
        peer = following()
        peer.give(Evicted(warned))
        assert peer.reported("entries") == entries


def test_an_evicted_seed_gives_up_its_term():
    peer = Harness(OTHER, storage=Storage.REPLICAS, replicas=1)
    peer.drive(peer.election, peer.reporter).wait_for(Lead)
    peer.give(Report(session=1, number=0, info=PeerInfo(True, 60.0, "")), OTHER)
    peer.drive(peer.reporter, shutdown_of(peer)).give(Evicted(warned=True))
    assert peer.wait_for(Exit) == [EVICTED]
    assert (OTHER, Vacant(1)) in peer.sent(Vacant)


def test_an_idle_peer_leaves_but_waits_anew_when_the_seed_is_in_trouble():
    peer = idle(idle_timeout_s=10.0)
    peer.wait(5)
    peer.learn(SEED, State.DEAD)
    assert (peer.wait_for(Exit), peer.now) == ([DISMISSED], 15)


def test_the_first_heir_stays_and_so_does_a_peer_with_calls():
    heir, busy = idle(heirs=[ME], idle_timeout_s=10.0), idle(idle_timeout_s=10.0)
    busy.give(grant(0, 1))
    for peer in (heir, busy):
        peer.wait(60)
        assert not peer.take(Exit)


def test_a_peer_with_too_little_time_for_the_waiting_calls_leaves():
    peer = idle(time_limit_s=60.0)
    peer.give(grant(0, 1, of=replace(JOB, needs=Needs(Size(duration_s=100.0)))))
    assert peer.wait_for(Exit) == [DISMISSED]
    assert peer.now == EXECUTION.last_look_s + EXECUTION.hand_over_s


def test_a_peer_that_can_start_no_worker_leaves_and_says_why():
    peer = following()
    for worker in range(1, EXECUTION.failed_starts + 1):
        peer.give(WorkerDied(worker, reached=0, how="exited with status 1"))
    [last] = peer.wait_for(Exit)
    assert last.cause == "this peer cannot start a worker. The last exited with status 1"
