"""Whole peers in calm simulated worlds: how calls reach the workers."""

from collections import Counter

import pytest

from swimpool.sims.cluster.world import World
from swimpool.sims.report.metrics import measure, metrics
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.protocol.messages import RollCall
from swimpool.stealing.seed.steal_hints import StealHints
from swimpool.stealing.settings import STEALING
from tests.sims.worlds import assert_finishes, finished_calls, repeated_calls, working

TOKEN_BYTES = 4  # a simulated call's result
PORTION = 2


def in_worker(element):
    return sum(map(len, element.peer.executor.in_hand()))


def watch(world):
    """Counts the messages on streams, by kind."""
    sent = Counter()

    def meddle(sender, to, message):
        sent[type(message).__name__] += 1
        return 0.0

    world.network.interceptor = meddle
    return sent


@pytest.fixture
def bulky(monkeypatch):
    monkeypatch.setattr(STEALING, "bulky_bytes", 1)
    monkeypatch.setattr(STEALING, "bulky_bytes_per_s", 0)
    monkeypatch.setattr(STEALING, "portion_bytes", PORTION * TOKEN_BYTES)


@pytest.mark.parametrize(("call_s", "calls_in_worker"), [(0.05, 2), (0.5, 1)])
def test_the_next_call_waits_in_the_worker_only_if_calls_are_brief(call_s, calls_in_worker):
    world = working(1, calls=100, call_s=call_s)
    world.run(10.5 * call_s)
    assert in_worker(world.elements[0]) == calls_in_worker


def test_the_last_brief_calls_stay_where_a_thief_can_get_them():
    world = working(1, calls=20, call_s=0.05)
    world.run_until(lambda: len(finished_calls(world)) == 17, step_s=0.01)
    assert in_worker(world.elements[0]) == 1


def test_no_brief_call_waits_in_a_worker_while_a_generation_spreads():
    world = working(8, calls=8 * 100, call_s=0.1, generations=100)
    assert_finishes(world)
    assert measure(world)["efficiency"] >= 0.85


def test_a_brief_call_is_not_stuck_behind_one_that_never_ends():
    world = working(2, calls=100, call_s=0.05, call_faults={30: CallFault.HANGS})
    world.run_until(lambda: len(finished_calls(world)) == 99, within_s=6)
    assert not repeated_calls(world)


def test_a_crash_is_not_blamed_on_the_brief_call_that_waits():
    world = working(2, calls=100, call_s=0.05, call_faults={30: CallFault.CRASHES_ONCE})
    assert_finishes(world)
    assert repeated_calls(world) == {30}


@pytest.mark.slow
def test_in_a_small_run_each_peer_steals_its_share_of_a_generation_once():
    world = working(16, calls=32 * 60, call_s=0.1, generations=60, think_s=0.01)
    assert len(finished_calls(world)) < 32 * 40
    world.run_until(lambda: len(finished_calls(world)) >= 32 * 40, step_s=0.001)
    sent, before = watch(world), len(world.trace.transfers)
    world.run_until(lambda: len(finished_calls(world)) >= 32 * 50, step_s=0.001)
    thefts = [each for each in world.trace.transfers[before:] if each.stolen]
    assert Counter(sum(map(len, theft.calls)) for theft in thefts) == {2: 15 * 10}
    assert sent["Lifeline"] == sent["Wake"] == 0


def test_without_steal_hints_work_still_spreads(monkeypatch):
    monkeypatch.setattr(StealHints, "poll", lambda *_: None)
    world = working(8, calls=800, call_s=1.0, think_s=2.0)
    assert_finishes(world)
    assert measure(world)["efficiency"] >= 0.95


def early_results(world):
    """The most that the script has had before their turn."""
    arrived, turn, most = set(), 0, 0
    for _, _, calls in world.trace.deliveries:
        arrived.update(calls)
        while turn in arrived:
            turn += 1
        most = max(most, len(arrived) - turn)
    return most


def test_bulky_results_reach_the_script_about_in_order(bulky):
    world = working(4, calls=400, call_s=0.05, think_s=2.0)
    assert_finishes(world)
    assert early_results(world) <= 4 * (PORTION + 2)
    assert not repeated_calls(world)
    assert measure(world)["efficiency"] >= 0.9


@pytest.mark.parametrize("trouble", ["hangs", "cannot load"])
def test_bulky_calls_do_not_go_to_and_fro_if_the_seed_runs_none(bulky, trouble):
    call_faults = {0: CallFault.HANGS} if trouble == "hangs" else {}
    world = World(Workload(calls=400, call_s=0.05, think_s=2.0, call_faults=call_faults))
    for _ in range(4):
        world.start()
    world.run_until(lambda: any(each.is_seed for each in world.elements), step_s=0.01)
    next(each for each in world.elements if each.is_seed).can_load = trouble != "cannot load"
    world.run_until(lambda: len(finished_calls(world)) >= 399, within_s=60)
    assert sum(len(calls) for each in world.trace.transfers for calls in each.calls) < 5 * 400


def test_other_results_come_from_all_over_the_job():
    world = working(4, calls=400, call_s=0.05, think_s=2.0)
    assert_finishes(world)
    assert early_results(world) > 100


@pytest.mark.parametrize("first", [0, 20])
@pytest.mark.slow
def test_chaos_breaks_no_promise_with_bulky_results(bulky, first):
    for seed in range(first, first + 20):
        run = simulate(Spec("chaos", seed))
        assert not run.violation, run.complaint()
        assert metrics(run)["lost"] == 0 or metrics(run)["failure"]


@pytest.mark.parametrize("seed", range(5))
def test_no_call_is_repeated_when_newcomers_steal_before_the_seed_has_heard_of_them(seed):
    world = World(Workload(calls=16, call_s=20.0), seed=seed)
    world.start()
    world.start()
    world.run(5)
    delays_s = {world.start(): 0.25 * at for at in range(1, 17)}
    world.network.interceptor = lambda _, to, message: (
        delays_s.pop(to, 0.0) if isinstance(message, RollCall) else 0.0
    )
    world.finish()
    assert not repeated_calls(world)
