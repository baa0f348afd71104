"""What a run does differently when it has more peers than a small one."""

from unittest.mock import patch

import pytest

from swimpool.p2p.swim.membership import Membership, State
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.protocol.messages import PeerInfo
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import RECOVERY, STEALING
from tests.sims.worlds import assert_finishes, followers, held_by, repeated_calls, working
from tests.stealing.harness import JOB, ME, SEED
from tests.stealing.parts import result

PEERS = STEALING.small_run_peers + 2


def busy_follower(world):
    return next(element for element in followers(world) if held_by(element))


def near_its_end(call_s):
    """Every peer but one has run out of work."""
    world = working(PEERS, calls=PEERS + 1, call_s=call_s, spread=0.0)
    world.run(call_s + 0.5)
    return world, next(element for element in world.living if held_by(element))


@pytest.mark.parametrize("call_s", [4.0, 2 * RECOVERY.backup_call_s])
def test_only_a_short_call_is_run_again_before_its_silent_holder_is_declared_dead(call_s):
    world, holder = near_its_end(call_s)
    assert not holder.is_seed
    holder.vanish()
    world.run_until(lambda: repeated_calls(world), step_s=0.05)
    state = world.seed.peer.membership.state(holder.trace.member.id)
    assert state is (State.SUSPECT if call_s < RECOVERY.backup_call_s else State.DEAD)
    assert_finishes(world)


def test_the_seed_finds_a_silent_holder_of_a_short_call_with_no_help_from_gossip():
    world, holder = near_its_end(4.0)
    seed, began = world.seed, world.now
    holder.vanish()
    with patch.object(Membership, "_on_accusation"):
        world.run_until(lambda: repeated_calls(world), step_s=0.05)
    assert seed.peer.membership.state(holder.trace.member.id) is State.SUSPECT
    assert world.now < began + 3.5


def test_a_call_that_has_run_for_long_gets_no_copy_although_others_of_its_kind_were_short():
    world = working(PEERS, calls=PEERS + 1, call_s=4.0, spread=0.0)
    waiting = set(range(PEERS + 1)) - set(world.trace.by_call)
    world.program.seconds[waiting.pop()] = 100.0
    world.run(10 + RECOVERY.backup_call_s)
    (holder := busy_follower(world)).vanish()
    world.run_until(lambda: repeated_calls(world), step_s=0.05)
    assert world.seed.peer.membership.state(holder.trace.member.id) is State.DEAD


def test_the_start_of_an_earlier_attempt_does_not_make_a_call_long():
    world, first = near_its_end(16.0)
    world.run(10)
    first.kill()
    world.run(12)
    (holder := busy_follower(world)).vanish()
    world.run_until(lambda: max(map(len, world.trace.by_call.values())) == 3, step_s=0.05)
    assert world.seed.peer.membership.state(holder.trace.member.id) is State.SUSPECT


def test_a_suspect_keeps_its_calls_while_the_others_have_work():
    world = working(PEERS, calls=20 * PEERS, call_s=2.0)
    world.run(3)
    silent, members = busy_follower(world), world.seed.peer.membership
    silent.stop()
    world.run_until(lambda: members.state(silent.peer.me.id) is State.SUSPECT, step_s=0.05)
    world.run(1)
    silent.resume()
    assert_finishes(world)
    assert not repeated_calls(world)


def test_a_dead_peers_calls_do_not_go_to_the_seed():
    world = working(PEERS, calls=10 * PEERS, call_s=2.0)
    world.run(3)
    lost, since = held_by(victim := busy_follower(world)), len(world.trace.transfers)
    victim.kill()
    world.run(1)
    placed = [each for each in world.trace.transfers[since:] if not each.stolen]
    assert {call for each in placed for calls in each.calls for call in calls} >= lost
    assert world.seed.trace not in [each.taker for each in placed]
    assert_finishes(world)


@pytest.mark.parametrize(("others", "wait_s"), [(1, 0.0), (99, 0.05), (2999, 0.1)])
def test_a_report_waits_for_more_results_unless_it_is_urgent(others, wait_s):
    reporter = Reporter(out := Outbox(ME), range(others))
    reporter.open_session(SEED, [], [], PeerInfo(True, 1.0, ""), -1.0)
    out.take()
    reporter.add(result(JOB, 0, 1), 0.0)
    reporter.poll(0.0)
    assert (reporter.deadline if not out.take() else 0.0) == pytest.approx(wait_s)
    reporter.add(last := result(JOB, 1, 2), 0.01)
    reporter.hurry()
    reporter.poll(0.01)
    assert out.take()[0].message.entries[-1] == last
