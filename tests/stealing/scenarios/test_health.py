"""Sick hosts and bad inputs, in simulated worlds."""

import math
from collections import Counter
from random import Random

import pytest

from swimpool.sims.cluster.worker import Worker
from swimpool.sims.cluster.world import World
from swimpool.sims.report.metrics import measure
from swimpool.sims.scenarios.batch_scheduler import Array
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.protocol.messages import Resume
from swimpool.stealing.resources import Capacity, Needs, Size
from swimpool.stealing.settings import Timing
from tests.sims.worlds import answers

SOUND_SEED = ["a", *["sick"] * 6, "b", "b"]
SICK_SEED = [*["sick"] * 6, "a", "b", "b"]
AT_ONCE_S = 0.001


def cluster(
    hosts, sickness=CallFault.RAISES, *, failing_s=AT_ONCE_S, workers=1, retries=0, **workload
):
    """The first host is the seed's. All have joined when the script submits."""
    workload = {"calls": 200, "call_s": 0.3, "think_s": 1.0, **workload}
    world = World(Workload(needs=Needs(retries=retries), **workload), workers=workers)
    world.failing_s = failing_s
    if sickness:
        world.sicken("sick", sickness)
    world.start(host=hosts[0])
    world.run(0.2)
    for host in hosts[1:]:
        world.start(host=host)
    return world


def failed(world):
    """Runs to the end, and returns the calls that the script saw fail."""
    runs = world.trace.executions
    return {call for call, token in answers(world).items() if token is None or runs[token].raised}


def hosts_of(world, executions):
    return [world.elements[each.peer.number].host for each in executions]


def verdicts(world):
    """By host, whether it is still set aside."""
    ledger = world.directory.fold(world.elements[0].trace.launch.id)
    return {entry.host: entry.holds for entry in ledger.set_aside.values()}


def wait_for_verdict(world):
    world.run_until(lambda: verdicts(world) == {"sick": True}, within_s=30, step_s=0.1)


@pytest.mark.parametrize("hosts", [SOUND_SEED, SICK_SEED])
@pytest.mark.parametrize(("sickness", "retries"), [(CallFault.RAISES, 1), (CallFault.CRASHES, 0)])
def test_no_call_fails_if_it_can_be_repeated(hosts, sickness, retries):
    world = cluster(hosts, sickness, retries=retries, calls=100)
    assert failed(world) == set()
    assert verdicts(world) == {"sick": True}
    assert all(hosts_of(world, runs).count("sick") < 2 for runs in world.trace.by_call.values())


@pytest.mark.parametrize("hosts", [SOUND_SEED, SICK_SEED])
@pytest.mark.parametrize("failing_s", [AT_ONCE_S, math.inf])
def test_with_no_retries_a_sick_host_fails_a_few_calls_for_each_worker(hosts, failing_s):
    world = cluster(hosts, failing_s=failing_s)
    assert 18 <= len(failed(world)) <= 30
    assert measure(world)["duplicates"] == 0
    assert verdicts(world) == {"sick": True}


def test_a_host_is_stopped_and_named_before_any_long_call_has_ended():
    world = cluster(["a", "sick"], workers=4, calls=80, call_s=600.0)
    world.run(300.0)
    assert len(world.trace.executions) <= 4 + 30
    (warning,) = world.seed.peer.summarize(world.now).warnings
    assert warning.startswith("sick gets only a call of f now and then")


def test_two_sick_hosts_do_not_vouch_for_each_other():
    world = cluster(["a", "sick", "sick", "ill", "ill"], retries=1, calls=60)
    world.sicken("ill")
    assert failed(world) == set()
    assert verdicts(world) == {"sick": True, "ill": True}


def test_a_host_that_falls_sick_is_set_aside_until_it_is_mended():
    world = cluster(SOUND_SEED, None, calls=400)
    world.run(3.0)
    world.sicken("sick")
    wait_for_verdict(world)
    world.sick.clear()
    assert len(failed(world)) <= 30
    assert verdicts(world) == {"sick": False}
    assert hosts_of(world, world.trace.executions[-90:]).count("sick") > 45


def test_a_host_that_fails_most_calls_is_set_aside_once_they_succeed_elsewhere(monkeypatch):
    monkeypatch.setattr(Timing, "failures_to_pause", 1000)
    world = cluster(["a", "sick"], retries=1, failing_s=math.inf, calls=80)
    assert failed(world) == set()
    assert verdicts(world) == {"sick": True}
    assert hosts_of(world, world.trace.executions).count("sick") < 25


def test_the_verdict_outlasts_the_seed_and_binds_peers_that_come_later():
    world = cluster(SOUND_SEED)
    wait_for_verdict(world)
    world.seed.kill()
    world.run(2.0)
    late = [world.start(host="sick").trace for _ in range(4)]
    assert len(failed(world)) <= 30
    assert sum(each.peer in late for each in world.trace.executions) <= 4
    assert verdicts(world) == {"sick": True}


@pytest.mark.parametrize("replaced", [True, False])
def test_when_the_sound_hosts_leave_calls_wait_for_another_but_not_for_ever(replaced):
    world = cluster(["sick", "sick", "a"], retries=1, calls=60)
    wait_for_verdict(world)
    world.elements[2].evict()
    world.run(10.0)
    (reason,) = world.seed.peer.summarize(world.now).waiting
    assert "keep failing on every host" in reason
    if replaced:
        world.start(host="b")
    assert bool(failed(world)) is not replaced
    assert verdicts(world) == {"sick": replaced}


@pytest.mark.parametrize(("retries", "most"), [(0, 30), (1, 0)])
def test_a_sick_host_that_comes_up_first_waits_for_a_second(retries, most):
    world = cluster(["sick"] * 6, retries=retries, think_s=0.001)
    world.run(5.0)
    for host in "abb":
        world.start(host=host)
    assert len(failed(world)) <= most


def test_a_sick_host_that_stays_alone_goes_on_after_ten_seconds():
    world = cluster(["sick"] * 2)
    assert len(failed(world)) == 200
    assert world.trace.ended_at < 13.0


def test_on_a_single_host_a_repeat_goes_to_another_peer_at_once():
    world = cluster(["a"] * 3, None, retries=2, calls=3, call_faults={0: CallFault.RAISES})
    assert failed(world) == {0}
    assert len({each.peer for each in world.trace.by_call[0]}) == 3
    assert world.trace.ended_at < 3.0


def test_the_only_host_that_fits_is_not_kept_waiting_by_smaller_ones():
    world = World(Workload(calls=40, call_s=0.1, sizes=(Size(1, 1),)))
    world.capacities = Capacity(1, 0), Capacity(1, 1)
    world.start()
    world.sicken(world.start().host)
    assert len(failed(world)) == 40
    assert world.trace.ended_at < 6.0


def test_a_lost_order_to_resume_is_sent_again():
    world = cluster(
        ["a", "a"], None, calls=60, call_faults=dict.fromkeys(range(60), CallFault.RAISES)
    )
    world.failing_s = math.inf
    lost = []

    def lose_the_first(sender, to, message):
        if isinstance(message, Resume) and not lost:
            lost.append(to)
            world.clock.after(0.1, world.reset_streams, to)
            return 1.0
        return 0.0

    world.network.interceptor = lose_the_first
    assert len(failed(world)) == 60
    assert sum(each.peer is lost[0].trace for each in world.trace.executions) > 20


BAD_INPUTS = {
    "all": range(120),
    "the first half": range(60),
    "the second half": range(60, 120),
    "every other, at random": Random(0).sample(range(120), 60),
    "nine in ten": Random(0).sample(range(120), 108),
}


@pytest.mark.parametrize("failing_s", [AT_ONCE_S, math.inf])
@pytest.mark.parametrize("bad", BAD_INPUTS)
def test_a_sweep_whose_inputs_fail_is_hardly_slowed_and_blames_no_host(bad, failing_s, monkeypatch):
    def sweep():
        call_faults = dict.fromkeys(BAD_INPUTS[bad], CallFault.RAISES)
        world = cluster(
            "abcabc", None, failing_s=failing_s, calls=120, call_s=1.0, call_faults=call_faults
        )
        assert failed(world) == set(call_faults)
        assert measure(world)["duplicates"] == 0
        assert verdicts(world) == {}
        return world.trace.ended_at

    seconds = sweep()
    monkeypatch.setattr(Timing, "failures_to_pause", 1000)
    assert seconds <= sweep() + 2.5  # about the time of two calls, where a worker makes twenty


def test_one_bad_argument_is_offered_to_every_peer_and_fails_alone():
    world = cluster("abc", None, calls=30, call_faults={3: CallFault.UNLOADABLE})
    world.run(10.0)
    assert world.seed.trace.script.waiting == {3}
    world.start(host="d")
    assert failed(world) == {3}
    assert set(hosts_of(world, world.trace.by_call[3])) == set("abcd")


def test_many_bad_arguments_fail_alone_without_each_visiting_every_peer():
    call_faults = dict.fromkeys(range(20, 280), CallFault.UNLOADABLE)
    world = cluster("abcd", None, calls=300, call_faults=call_faults)
    assert failed(world) == set(call_faults)
    tries = Counter(each.call in call_faults for each in world.trace.executions)
    assert (tries[False], tries[True] < 260 + 4 * 20) == (40, True)


def test_the_wait_for_an_able_peer_ends_even_if_no_seed_lives_that_long():
    world = World(Workload(calls=4, call_faults={3: CallFault.UNLOADABLE}))
    array = Array(world, 1)
    array.time_limit_s = 15.0
    array.launch()
    assert failed(world) == {3}


@pytest.mark.parametrize("call_s", [0.3, 30.0])
def test_bad_arguments_do_not_bring_a_sick_host_back(call_s):
    call_faults = dict.fromkeys((3, 40, 80), CallFault.UNLOADABLE)
    world = cluster(
        ["a", "sick", "sick"], call_s=call_s, calls=120, job_calls=40, call_faults=call_faults
    )
    world.finish(within_s=4000)
    assert len(failed(world) - set(call_faults)) <= 22
    assert verdicts(world) == {"sick": True}


def test_good_calls_of_a_benched_job_stay_away_from_a_host_that_is_set_aside():
    call_faults = dict.fromkeys(range(60, 80), CallFault.UNLOADABLE)
    world = cluster(["a", "sick"], retries=0, call_faults=call_faults)
    assert len(failed(world) - set(call_faults)) <= 15
    assert verdicts(world) == {"sick": True}


def test_a_late_peer_does_not_take_a_slow_failure_for_a_sound_call():
    world = cluster(["a", "a", "sick"], failing_s=2.0, call_s=4.0, calls=100)
    world.run_until(lambda: verdicts(world) == {"sick": True}, step_s=0.1)
    world.elements[2].evict()
    world.start(host="sick")
    world.run_until(lambda: world.ended or verdicts(world) != {"sick": True}, step_s=0.1)
    assert verdicts(world) == {"sick": True}


def test_a_long_call_does_not_keep_trials_from_the_idle_workers_beside_it():
    world = cluster(["a", "b"], None, workers=2, calls=100, call_s=10.0)
    world.run(5.0)
    long_call = world.elements[1].peer.executor.held()[0].start
    world.program.seconds[long_call] = 1000.0
    world.run_until(lambda: long_call in world.trace.by_call)
    assert hosts_of(world, world.trace.by_call[long_call]) == ["b"]
    world.run(1.0)
    world.sicken("b")
    world.run(20.0)
    world.sick.clear()
    before = len(world.trace.executions)
    world.run(80.0)
    assert hosts_of(world, world.trace.executions[before:]).count("b") >= 4


def test_trials_are_lent_by_a_peer_with_more_workers_than_calls():
    world = World(Workload(calls=40, call_s=10.0, think_s=1.0, sizes=(Size(1, 1),)))
    world.capacities, world.failing_s = (Capacity(64, 1), Capacity(1, 1)), AT_ONCE_S
    world.start(host="a")
    world.run(0.2)
    world.sicken(world.start(host="b").host)
    world.run(3.0)
    world.sick.clear()
    world.run(30.0)
    sound = [each for each in world.trace.executions if not each.raised]
    assert "b" in hosts_of(world, sound)


def test_a_worker_that_is_still_importing_does_not_vouch_for_its_host(monkeypatch):
    run, warm = Worker.run, set()

    def import_first(worker, chunk):
        import_s = 0.0 if worker in warm else 3.0 + worker.order.worker / 10
        warm.add(worker)
        world.clock.after(import_s, run, worker, chunk)

    monkeypatch.setattr(Worker, "run", import_first)
    world = cluster(["a", "sick"], workers=8, calls=300)
    assert len(failed(world)) <= 45
