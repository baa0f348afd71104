"""Where the seed sends the calls that nobody holds."""

import math
from dataclasses import replace
from unittest.mock import patch

from swimpool.p2p.swim.membership import State
from swimpool.stealing.config import Storage
from swimpool.stealing.ledger.entries import (
    Benched,
    Crashed,
    Outcome,
    Retried,
    Span,
    Started,
    Withdrawn,
)
from swimpool.stealing.ledger.history import Joined
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Grant, PeerInfo, Report
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.resources import Capacity, Needs, Size
from swimpool.stealing.seed.families import Families
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.held_back import SAMPLE_JOBS
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.placement import Placement
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.settings import RECOVERY
from tests.stealing.harness import JOB, ME, OTHER, THIRD, Harness, leadership
from tests.stealing.parts import job, member, result, saved

CALL = job("g", 1)
SPAN = Span(CALL.id, 0, 1)
GPU_JOB = replace(JOB, needs=Needs(Size(gpus=1)))


class Seed(Harness):
    def __init__(self, *members, **options):
        super().__init__(**options)
        out, membership, config, rng = self.out, self.membership, self.config, self.rng
        self.ledger = ledger = Ledger()
        self.recovery = recovery = Recovery(out, membership, ledger, term=1)
        self.followers = followers = Followers(out, membership, leadership(1, ME), config, self.now)
        log = Log(1, ledger)
        health = HostHealth(out, log, followers, recovery.ownership, rng, self.now)
        families = Families(out, self.blobs, log, recovery)
        self.placement = Placement(
            out, config, membership, self.blobs, ledger, recovery, followers, health, families, rng
        )
        for each in (ME, *members):
            self.admit(each)

    def admit(self, member, gpus=0):
        info = PeerInfo(True, math.inf, "", capacity=Capacity(gpus=gpus))
        self.learn(member, State.ALIVE)
        self.followers.admit(member, Report(session=1, number=0, info=info), self.now)
        self.ledger.apply(Joined(member, workers=1))

    def place(self, job, *history):
        """Returns the results of the calls that fail."""
        self.ledger.replay([job, *history])
        self.recovery.note_orphans(job.id)
        return self.failures()

    def look_again(self):
        assert self.placement.deadline == self.now + RECOVERY.look_again_s
        self.now = self.placement.deadline
        return self.failures()

    def failures(self):
        failed = self.placement.poll(self.now)
        self.poll()  # brings out its grants to itself
        return failed

    def granted(self):
        return [(to, r.start, r.stop) for to, grant in self.sent(Grant) for r in grant.ranges]


def long_in_office(*members):
    seed = Seed(*members)
    seed.now += RECOVERY.stranger_s
    return seed


def crashes(count):
    return [Crashed(SPAN, ME.id, ME.host, number, "was aborted") for number in range(count)]


def deaths(count):
    return [Started(SPAN, dead.id, dead.host) for dead in map(member, range(10, 10 + count))]


def test_new_calls_go_into_the_seeds_own_queue_once():
    seed = Seed(OTHER)
    seed.place(JOB, result(JOB, 2, 4))
    assert seed.granted() == [(ME, 0, 2), (ME, 4, 8)]
    seed.place(JOB)
    assert seed.granted() == []


def test_calls_that_only_some_peers_can_run_are_dealt_out_among_them():
    seed = Seed()
    seed.admit(OTHER, gpus=1)
    seed.admit(THIRD, gpus=1)
    seed.place(GPU_JOB)
    holders, starts, stops = zip(*seed.granted(), strict=True)
    assert (set(holders), starts, stops) == ({OTHER, THIRD}, (0, 4), (4, 8))


def test_calls_that_no_peer_can_run_wait_for_one_that_can():
    seed = Seed(OTHER)
    assert seed.place(GPU_JOB) == seed.look_again() == seed.granted() == []
    assert "needs 1 CPU and 1 GPU" in seed.placement.reasons()[0]
    seed.admit(THIRD, gpus=1)
    seed.look_again()
    assert (seed.granted(), seed.placement.reasons()) == ([(THIRD, 0, 8)], [])


def test_in_a_private_run_they_fail_since_no_peer_will_come():
    [failure] = Seed(storage=Storage.NONE).place(GPU_JOB)
    assert (failure.outcome, failure.start, failure.stop) == (Outcome.UNFIT, 0, 8)


def test_calls_that_no_peer_can_load_wait_a_while_and_fail_with_the_reason():
    seed = Seed()
    failed = seed.place(JOB, Benched(JOB.function, ME.id, ME.host, b"ImportError"))
    while not failed and seed.now < 60:
        failed = seed.look_again()
    assert ([each.body for each in failed], seed.now) == ([b"ImportError"], RECOVERY.able_peer_s)


def test_a_call_that_has_gone_wrong_goes_to_another_host_and_is_not_stolen_back():
    seed = Seed(member(7, ME.host), OTHER)
    seed.place(replace(CALL, needs=Needs(retries=1)), Retried(SPAN, ME.id, number=1, seconds=1.0))
    [(holder, grant)] = seed.sent(Grant)
    assert (holder, grant.ranges[0].avoid_hosts, grant.ranges[0].attempts) == (OTHER, (ME.host,), 1)


def test_a_call_that_may_have_killed_a_peer_is_kept_from_the_seed_if_it_can_be():
    for members, holder in (([OTHER], OTHER), ([], ME)):
        seed = Seed(*members)
        seed.place(CALL, *deaths(1))
        assert seed.granted() == [(holder, 0, 1)]


def test_a_call_that_has_killed_several_peers_waits_for_the_other_calls():
    seed = Seed(OTHER)
    seed.place(JOB)
    seed.place(CALL, *deaths(RECOVERY.deaths_to_wait))
    seed.look_again()
    assert seed.granted() == [(ME, 0, 8)]
    seed.ledger.apply(result(JOB, 0, 8))
    seed.look_again()
    assert seed.granted() == [(OTHER, 0, 1)]


def test_a_call_fails_when_it_has_crashed_too_many_workers_or_killed_too_many_peers():
    for history in (crashes(RECOVERY.crashes_to_fail), deaths(RECOVERY.deaths_to_fail)):
        assert long_in_office(OTHER).place(CALL, *history[1:]) == []
        [failure] = long_in_office(OTHER).place(CALL, *history)
        assert failure.outcome is Outcome.LOST


def test_a_seed_that_has_met_nobody_takes_no_live_holder_for_a_calls_last_death():
    """Chaos seed 963026646."""
    seed, holder = Seed(), Started(SPAN, OTHER.id, OTHER.host)
    assert seed.place(CALL, *deaths(RECOVERY.deaths_to_fail - 1), holder) == []
    seed.admit(OTHER)
    seed.recovery.on_report(OTHER.id, [Move(CALL.id, 0, 1, OTHER.id, 1)], seed.now)
    assert seed.look_again() == seed.granted() == []


def test_such_a_call_fails_if_the_stranger_never_answers():
    seed = Seed()
    failures = seed.place(CALL, *deaths(RECOVERY.deaths_to_fail))
    while not failures:
        failures = seed.look_again()
    assert (failures[0].outcome, seed.now) == (Outcome.LOST, RECOVERY.stranger_s)


def gpu_calls(seed, count):
    calls = [replace(CALL, id=b"%d" % number, needs=GPU_JOB.needs) for number in range(count)]
    for call in calls:
        seed.place(call)
    return calls


def test_many_calls_that_wait_cost_a_sample_at_each_look_and_all_go_when_they_can():
    seed = Seed()
    gpu_calls(seed, 10 * SAMPLE_JOBS)
    with patch.object(Placement, "_place", autospec=True, side_effect=Placement._place) as place:
        seed.look_again()
    assert place.call_count == SAMPLE_JOBS
    seed.admit(OTHER, gpus=1)
    seed.look_again()
    assert seed.granted() == [(OTHER, 0, 1)] * 10 * SAMPLE_JOBS
    assert seed.placement.deadline == seed.placement.stuck_since == math.inf


def test_waiting_calls_that_were_cancelled_no_longer_count():
    seed = Seed()
    seed.ledger.apply(Withdrawn(Span(gpu_calls(seed, 3 * SAMPLE_JOBS)[-1].id, 0, 1)))
    seed.place(CALL)
    seed.look_again()
    assert seed.placement.stuck_since == math.inf


def placed_after(*history):
    """The range that the seed grants, or else the result with which the call fails."""
    seed = long_in_office()
    failed = seed.place(CALL, *history)
    return failed[0] if failed else seed.sent(Grant)[0][1].ranges[0]


def test_the_third_crash_without_progress_fails_a_call_and_the_second_costs_it_a_state():
    saves = [saved(CALL, steps, ME, state=b"%d" % steps) for steps in (3, 5, 8)]
    states = [each.state.id for each in saves]
    # The first of these crashes ends the attempt that made the saves.
    trusting, wary = (placed_after(*saves, *crashes(count)) for count in (2, 3))
    assert (trusting.states, trusting.distrusted) == ((states[2], states[1]), 0)
    assert (wary.states, wary.distrusted) == ((states[1],), 8)
    assert placed_after(*saves, *crashes(4)).outcome is Outcome.LOST


def test_deaths_count_against_a_call_only_since_it_last_advanced():
    def lives(steps):
        peers = map(member, range(100, 100 + len(steps)))
        for peer, reached in zip(peers, steps, strict=True):
            yield from (Started(SPAN, peer.id, peer.host), saved(CALL, reached, peer))

    assert placed_after(*lives(range(1, 30))).strikes == 1
    assert placed_after(*lives([7] * 9)).outcome is Outcome.LOST
