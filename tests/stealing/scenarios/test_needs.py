"""Sizes, locality, steal hints and idleness, in simulated worlds, which check each peer's means."""

from collections import Counter
from dataclasses import replace

import pytest

from swimpool.sims.cluster.world import World
from swimpool.sims.report.metrics import measure, metrics
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.trace import ExitCause
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.protocol.messages import Fetched
from swimpool.stealing.resources import Capacity, Needs, Size
from tests.sims.worlds import answers, assert_finishes, working


def started(workload, rooms, peers):
    world = World(workload)
    world.capacities = rooms
    for _ in range(peers):
        world.start()
    return world


def test_with_inputs_on_3_of_30_hosts_nine_calls_in_ten_are_local_at_little_cost():
    spec = Spec("locality", peers=30, calls=600, spread=0.0)
    local, plain = (metrics(simulate(s)) for s in (spec, replace(spec, scenario="calm")))
    assert local["local_share"] >= 0.9
    assert local["makespan_s"] <= 1.05 * plain["makespan_s"]


def test_calls_whose_hosts_never_come_are_shared_out_all_the_same():
    world = started(Workload(calls=200, data_hosts=1000), (), 4)
    assert_finishes(world)
    assert measure(world)["efficiency"] > 0.95


def test_a_large_call_does_not_wait_for_the_small_ones_behind_it():
    sizes = (*[Size()] * 3, Size(4), *[Size()] * 196)
    world = started(Workload(calls=200, spread=0.5, job_calls=1, sizes=sizes), (Capacity(4, 0),), 1)
    assert_finishes(world)
    (run,) = world.trace.by_call[3]
    assert run.began_at < 3 < 40 < world.trace.ended_at


def test_calls_that_wait_for_a_gpu_leave_no_cpu_idle():
    workload = Workload(calls=80, job_calls=20, sizes=(Size(1, 1), Size(), Size(), Size()))
    world = started(workload, (Capacity(4, 1),), 1)
    assert_finishes(world)
    assert measure(world)["efficiency"] > 0.9


def test_the_few_peers_with_a_gpu_find_its_calls_even_if_they_join_late():
    world = started(
        Workload(calls=90, sizes=(Size(1, 1),)), (Capacity(1, 1), *[Capacity(1, 0)] * 19), 21
    )
    world.run(10)
    late = world.start(index=40)
    assert_finishes(world)
    assert late.trace.first_call_at < 12
    assert world.trace.ended_at < 36


def test_a_peer_that_is_short_of_time_hands_its_calls_on_and_leaves():
    world = started(Workload(calls=40, call_s=4.0, needs=Needs(Size(duration_s=4.0))), (), 1)
    world.run(1)
    short = world.start(time_limit_s=5.0)
    assert_finishes(world)
    assert [run.peer for run in world.trace.executions].count(short.trace) == 1
    assert short.trace.exit_cause is ExitCause.EXITED
    assert measure(world)["duplicates"] == 0


def test_retries_outlast_the_seed_and_each_goes_to_a_new_peer():
    world = working(
        5, calls=10, call_s=2.0, needs=Needs(retries=2), call_faults={0: CallFault.RAISES}
    )
    world.run_until(lambda: len(world.trace.by_call.get(0, ())) == 2)
    tried = [run.peer for run in world.trace.by_call[0]]
    world.seed.evict()
    answers(world)
    finished = [run.peer for run in world.trace.by_call[0] if run.ended_at - run.began_at > 1.9]
    assert len(set(tried)) == 2
    assert len(finished) == len(set(finished)) == 3


def test_a_hung_call_is_ended_on_time_and_a_suspended_one_is_not():
    world = working(
        2, calls=2, call_s=8.0, needs=Needs(timeout_s=9.0), call_faults={1: CallFault.HANGS}
    )
    (sound,) = world.trace.by_call[0]
    world.elements[sound.peer.number].stop()
    world.run(2.5)
    world.elements[sound.peer.number].resume()
    assert answers(world) == {0: sound.token, 1: None}
    (hung,) = world.trace.by_call[1]
    assert hung.ended_at - hung.began_at == pytest.approx(9.0, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_as_many_long_calls_as_workers_all_start_at_once(seed):
    world = World(Workload(calls=32, call_s=60.0, think_s=5.0), seed=seed)
    for _ in range(32):
        world.start()
    world.run_until(lambda: world.trace.first_submit_at)
    world.run_until(lambda: len(world.trace.executions) == 32, within_s=2)


def test_a_large_argument_moves_once_to_each_peer():
    world = World(Workload(calls=400, call_s=0.05, blob_bytes=1 << 20), workers=2)
    received = []

    def count(sender, to, message):
        if isinstance(message, Fetched):
            received.extend(to.id for blob in message.found if len(blob.data) == 1 << 20)
        return 0.0

    world.network.interceptor = count
    for _ in range(8):
        world.start()
    assert_finishes(world)
    assert len(received) == len(set(received)) == 7


@pytest.mark.parametrize("seed", range(3))
def test_no_peer_is_left_with_a_third_call_while_another_has_had_one(seed):
    spec = Spec("calm", seed, peers=16, calls=320, generations=10, call_time=0.1, spread=0.0)
    assert metrics(simulate(spec))["efficiency"] > 0.85


@pytest.mark.parametrize("cut_off_from", ["nobody", "the seed", "everybody"])
def test_a_small_seed_gives_way_only_to_a_large_peer_that_cannot_reach_it(cut_off_from):
    world = started(
        Workload(calls=4, sizes=(Size(cpus=4),)), (Capacity(1), Capacity(1), Capacity(4)), 2
    )
    world.run(200.0)
    assert [len(element.trace.terms) for element in world.elements].count(1) == 1
    large = world.start()
    far = {"nobody": [], "the seed": [world.seed], "everybody": world.elements[:2]}[cut_off_from]
    world.partition([large.host], [element.host for element in far])
    assert_finishes(world)
    assert bool(large.trace.terms) == bool(far)


def test_calls_fail_with_the_reason_when_no_peer_that_fits_can_load_them():
    world = started(Workload(calls=4, sizes=(Size(cpus=4),)), (Capacity(1), Capacity(4)), 1)
    world.run(1.0)
    world.start().can_load = False
    assert list(answers(world).values()) == [None] * 4


@pytest.mark.parametrize(("call_s", "most"), [(1e-4, 1), (1e-4, 7), (1.0, 3)])
def test_no_worker_makes_more_calls_than_its_jobs_allow(call_s, most):
    workload = Workload(calls=120, job_calls=10, call_s=call_s, needs=Needs(worker_calls=most))
    world = started(workload, (Capacity(2, 0),), 3)
    assert_finishes(world)
    calls = Counter((id(run.peer), run.worker) for run in world.trace.executions)
    assert max(calls.values()) == most
