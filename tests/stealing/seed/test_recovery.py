"""When the seed takes calls for orphans."""

from pytest import approx

from swimpool.p2p.swim.membership import State
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Ask, Drop
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.settings import RECOVERY
from tests.stealing.harness import JOB, OTHER, THIRD, Harness
from tests.stealing.parts import result


class Seed(Harness):
    """It has granted all of JOB to OTHER, which has not confirmed that yet."""

    def __init__(self):
        super().__init__(OTHER, THIRD)
        self.ledger = Ledger()
        self.recovery = Recovery(self.out, self.membership, self.ledger, term=1)
        self.ledger.apply(JOB)
        self.granted = self.grant(OTHER)
        self.drive(self.recovery)

    def grant(self, holder):
        move = Move(JOB.id, 0, JOB.count, holder.id, self.recovery.ownership.fresh_hop())
        self.recovery.assign(move, self.now)
        return move

    def hear(self, sender, *moves):
        self.recovery.on_report(sender.id, moves, self.now)
        self.poll()

    def lose(self, holder):
        self.learn(holder, State.DEAD)
        self.recovery.on_death(holder.id, self.now)

    def orphans(self):
        noted = JOB.id in self.recovery.take_orphans()
        return self.recovery.ownership.unheld(JOB.id, 0, JOB.count) if noted else []


def test_a_new_seed_takes_all_pending_jobs_for_orphaned_by_a_death():
    peer, ledger = Harness(), Ledger()
    ledger.apply(JOB)
    assert Recovery(peer.out, peer.membership, ledger, term=2).take_orphans() == {JOB.id: True}


def test_a_dead_holders_calls_are_orphans_once_its_thieves_could_say_what_they_took():
    seed = Seed()
    seed.lose(OTHER)
    seed.wait(RECOVERY.grace_s / 2)
    assert seed.orphans() == []
    seed.hear(THIRD, Move(JOB.id, 4, 8, THIRD.id, seed.granted.hop + 1))
    seed.wait(RECOVERY.grace_s / 2)
    assert seed.orphans() == [(0, 4)]


def test_a_holder_that_comes_back_in_that_time_keeps_its_calls():
    seed = Seed()
    seed.lose(OTHER)
    seed.learn(OTHER, State.ALIVE)
    seed.wait(RECOVERY.grace_s)
    assert seed.orphans() == []


def test_disowned_calls_are_orphans_at_once():
    seed = Seed()
    seed.recovery.on_disowned((Move(JOB.id, 2, 5, OTHER.id, seed.granted.hop),))
    assert seed.orphans() == [(2, 5)]


def test_a_report_that_leaves_calls_out_leads_only_to_a_question():
    seed = Seed()
    seed.hear(OTHER)
    seed.wait(RECOVERY.confirm_s)
    assert seed.sent(Ask) == [(OTHER, Ask(1, (seed.granted,)))]
    assert seed.orphans() == []


def test_a_holder_that_has_confirmed_is_asked_only_after_a_long_silence():
    seed = Seed()
    seed.hear(OTHER, seed.granted)
    seed.wait_for(Ask)
    assert seed.now == approx(RECOVERY.quiet_s)


def test_a_live_holder_that_never_answers_is_given_up():
    seed = Seed()
    seed.wait_for(Ask)
    seed.wait(RECOVERY.unanswered_s - 1)
    assert seed.take(Ask) and seed.orphans() == []
    seed.wait(RECOVERY.ask_again_s)
    assert seed.orphans() == [(0, 8)]


def test_a_replaced_copy_that_turns_up_is_recalled():
    seed = Seed()
    seed.grant(THIRD)
    seed.hear(OTHER, seed.granted)
    assert seed.sent(Ask) == [(OTHER, Ask(1, (seed.granted,), recall=True))]


def test_a_result_makes_the_holder_of_the_other_copy_drop_it():
    seed = Seed()
    seed.grant(THIRD)
    seed.hear(OTHER, seed.granted)
    for sender, rival, call in ((OTHER, THIRD, 0), (THIRD, OTHER, 1)):
        seed.recovery.on_result(result(JOB, call, call + 1), sender.id)
        seed.poll()
        assert seed.sent(Drop) == [(rival, Drop((Span(JOB.id, call, call + 1),)))]


def test_a_peer_that_holds_finished_calls_is_told_to_drop_them():
    seed = Seed()
    seed.ledger.apply(result(JOB, 2, 5))
    seed.hear(OTHER, seed.granted)
    assert seed.sent(Drop) == [(OTHER, Drop((Span(JOB.id, 2, 5),)))]
