"""Whom a peer takes for the seed, and how that seed fares."""

from swimpool.p2p.swim.membership import State
from swimpool.p2p.wire import Loss, Received, StreamLost
from swimpool.stealing.protocol.messages import Vacant, Wake
from swimpool.stealing.settings import Timing
from tests.stealing.harness import ME, OTHER, SEED, THIRD, Harness, leadership


def following(leadership):
    """The time is then 1."""
    peer = Harness(SEED, OTHER, THIRD)
    peer.view.offer(leadership, True, peer.now)
    peer.drive(peer.view).wait(1)
    return peer, peer.view


def test_it_moves_only_to_a_higher_term_or_within_a_term_to_a_lower_id():
    peer, view = following(leadership(2, OTHER))
    assert not view.offer(leadership(1, SEED), True, peer.now)
    assert not view.offer(leadership(2, THIRD), True, peer.now)
    assert view.offer(leadership(2, SEED), True, peer.now)
    assert view.offer(leadership(3, THIRD), True, peer.now)
    assert view.leadership == leadership(3, THIRD)


def test_a_seed_is_cut_off_from_a_failed_connection_until_it_is_heard():
    peer, view = following(leadership())
    peer.give(StreamLost(SEED, Loss.RESET))
    peer.give(StreamLost(OTHER, Loss.SILENT))
    assert view.doubt_since is None
    peer.give(StreamLost(SEED, Loss.SILENT))
    assert (view.cut_off_since, view.doubt_since, view.trouble_since) == (1, 1, None)
    peer.give(Received(SEED, Wake()))
    assert view.doubt_since is None


def test_a_seed_is_suspect_then_absent_and_may_still_come_back():
    peer, view = following(leadership())
    peer.learn(SEED, State.SUSPECT)
    assert (view.trouble_since, view.absent_since) == (1, None)
    peer.wait(1)
    peer.learn(SEED, State.DEAD)
    assert (view.trouble_since, view.absent_since, view.vacated) == (1, 2, False)
    peer.learn(SEED, State.ALIVE)
    assert (view.trouble_since, view.absent_since) == (None, None)


def test_a_seed_that_the_membership_does_not_know_is_absent():
    view = Harness().view
    view.offer(leadership(), True, 1)
    assert view.absent_since == 1


def test_a_seed_whose_death_is_certain_does_not_come_back():
    peer, view = following(leadership())
    peer.learn(SEED, State.DEAD, certain=True)
    peer.learn(SEED, State.ALIVE)
    assert (view.vacated, view.absent_since) == (True, 1)


def test_only_the_seed_itself_can_vacate_its_term():
    peer, view = following(leadership(2))
    peer.give(Vacant(2), OTHER)
    peer.give(Vacant(1), SEED)
    assert not view.vacated
    peer.give(Vacant(2), SEED)
    assert (view.vacated, view.trouble_since, view.absent_since) == (True, 1, 1)


def test_a_new_seed_is_not_doubted_for_the_last_ones_troubles():
    peer, view = following(leadership())
    peer.give(Vacant(1), SEED)
    view.offer(leadership(2, OTHER), True, peer.now)
    assert (view.vacated, view.doubt_since, view.absent_since) == (False, None, None)


def test_an_heir_waits_one_turn_for_each_live_heir_before_it():
    peer, view = following(leadership(heirs=[THIRD, OTHER, ME]))
    assert view.turn_s() == 2 * Timing.turn_s
    peer.learn(THIRD, State.DEAD)
    assert view.turn_s() == Timing.turn_s


def test_other_peers_come_after_all_heirs():
    peer, view = following(leadership(heirs=[OTHER, THIRD]))
    peer.learn(SEED, State.DEAD)
    assert view.turn_s() == 2 * Timing.turn_s
