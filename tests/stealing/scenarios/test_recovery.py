"""Whole peers in small simulated worlds: what becomes of calls when things go wrong."""

import pytest

from swimpool.sims.cluster.world import World
from swimpool.sims.trace import Fate
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.protocol.messages import Grant
from tests.sims.worlds import (
    answers,
    assert_finishes,
    finished_calls,
    followers,
    held_by,
    repeated_calls,
    working,
)

either_storage = pytest.mark.parametrize("directory", [True, False])


def intercept_a_grant(world, action):
    """Acts while the next range between two followers is on its way."""
    caught = []

    def meddle(sender, to, message):
        if caught or sender.is_seed or to.is_seed:
            return 0.0
        if not (isinstance(message, Grant) and message.ranges):
            return 0.0
        caught.append(message)
        world.clock.after(0.0, action, sender, to)
        return 0.5

    world.network.interceptor = meddle
    world.run_until(lambda: caught, within_s=60)


@either_storage
@pytest.mark.parametrize("death", ["kill", "vanish"])
def test_a_range_in_transit_survives_the_death_of_both_ends(directory, death):
    world = working(5, directory=directory, calls=100, spread=0.5)
    intercept_a_grant(world, lambda *ends: [getattr(end, death)() for end in ends])
    assert_finishes(world)
    assert len(repeated_calls(world)) <= 2


@either_storage
def test_a_range_survives_a_broken_stream_between_living_ends(directory):
    world = working(5, directory=directory, calls=100, spread=0.5)
    intercept_a_grant(world, lambda victim, thief: world.reset_streams(thief))
    assert_finishes(world)
    assert not repeated_calls(world)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("with_the_seed", [False, True])
def test_when_three_of_five_are_killed_their_calls_are_back_within_two_seconds(seed, with_the_seed):
    world = working(5, seed=seed, calls=100, call_s=5.0)
    world.run(2.0)
    doomed = ([world.seed] * with_the_seed + followers(world))[:3]
    orphans = set().union(*map(held_by, doomed))
    for element in doomed:
        element.kill()
    assert orphans
    world.run_until(lambda: orphans <= set().union(*map(held_by, world.living)), within_s=2.0)


@either_storage
@pytest.mark.parametrize("death", ["kill", "vanish", "evict"])
def test_the_death_of_the_seed_costs_only_its_running_call(directory, death):
    world = working(4, directory=directory, calls=60)
    world.run(4.5)
    getattr(world.seed, death)()
    assert_finishes(world)
    assert len(repeated_calls(world)) == 1


def test_one_peer_at_a_time_finishes_the_run():
    world = World(Workload(calls=20, generations=2))
    while not world.ended:
        element = world.start()
        world.run(4.0)
        element.kill()
        world.run(3.0)
    assert_finishes(world)
    assert sum(run.fate is Fate.FINISHED for run in world.trace.executions) == 20


def test_all_may_die_at_once():
    world = working(4, calls=40)
    world.run(5.5)
    safe = finished_calls(world)
    for element in world.living:
        element.vanish()
    world.start()
    assert_finishes(world)
    assert safe
    assert not safe & repeated_calls(world)


@either_storage
def test_a_seed_that_wakes_up_deposed_works_on(directory):
    world = working(3, directory=directory, calls=120)
    sleeper = world.seed
    sleeper.stop()
    world.run_until(lambda: world.seed is not sleeper, within_s=30)
    world.run(5.0)
    sleeper.resume()
    woke_at = world.now
    assert_finishes(world)
    assert world.trace.finishers != [sleeper.trace]
    assert any(r.peer is sleeper.trace and r.began_at > woke_at for r in world.trace.executions)


def test_a_seed_that_is_cut_off_but_renews_its_lease_stays():
    world = working(3, calls=45)
    seed = world.seed
    world.partition([seed.host], [element.host for element in followers(world)])
    assert_finishes(world)
    assert world.trace.finishers == [seed.trace]


@pytest.mark.parametrize("lane", ["lease", "ledger"])
def test_a_seed_whose_disk_hangs_for_good_stands_aside(lane):
    world = working(3, calls=30)
    stuck = world.seed
    stuck.hang_disk(lease=lane == "lease", ledger=lane == "ledger")
    assert_finishes(world)
    assert world.trace.finishers != [stuck.trace]
    assert not repeated_calls(world)


@pytest.mark.parametrize("lane", ["lease", "ledger"])
def test_a_peer_whose_disk_hangs_as_it_becomes_the_seed_stands_aside(lane):
    world = World(Workload(calls=4))
    stuck = world.start()
    world.run_until(lambda: world.directory.claims, step_s=0.0001)
    stuck.hang_disk(lease=lane == "lease", ledger=lane == "ledger")
    world.start()
    assert_finishes(world)


def test_a_lone_seed_goes_on_when_its_disk_comes_back():
    world = working(1, calls=10)
    (alone,) = world.living
    alone.hang_disk()
    world.run(300.0)
    alone.heal_disk()
    assert_finishes(world)
    assert not repeated_calls(world)


def test_a_call_that_crashes_three_workers_fails_alone():
    world = working(3, calls=30, call_faults={7: CallFault.CRASHES, 20: CallFault.CRASHES_ONCE})
    assert [call for call, token in answers(world).items() if token is None] == [7]
    assert len({run.peer for run in world.trace.by_call[7]}) == len(world.trace.by_call[7]) == 3


@either_storage
@pytest.mark.parametrize("call_s", [0.002, 2.0])
def test_a_call_that_kills_its_element_is_found_and_spares_the_seed(directory, call_s):
    workload = Workload(
        calls=60, call_s=call_s, think_s=1.0, call_faults={45: CallFault.KILLS_ELEMENT}
    )
    world = World(workload, directory=directory)
    world.when_gone = lambda element: world.ended or world.clock.after(0.1, world.start)
    for _ in range(5):
        world.start()
    assert [call for call, token in answers(world).items() if token is None] == [45]
    runs = world.trace.by_call[45]
    assert 8 <= len(runs) <= 12
    for run in runs[-7:]:  # a peer may have been seed for a moment, until it met a rival
        assert all(len(term) == 2 and term[1] <= run.began_at for term in run.peer.terms)


def test_a_peer_that_cannot_load_the_function_leaves_it_to_others():
    world = World(Workload(calls=10))
    world.start().can_load = False
    world.run(5.0)
    world.start()
    assert_finishes(world)


def test_the_summary_names_only_so_many_benched_peers():
    world = World(Workload(calls=40, call_s=1.0))
    for _ in range(40):
        world.start().can_load = False
    world.run(10.0)
    assert len(world.seed.peer.summarize(world.now).benched) == 32


def test_calls_that_no_peer_can_load_fail():
    world = World(Workload(calls=10))
    for _ in range(2):
        world.start().can_load = False
    assert list(answers(world).values()) == [None] * 10


def test_calls_are_cancelled_wherever_they_wait():
    world = working(4, calls=40, call_s=2.0, cancel_after_s=1.0)
    results = answers(world)
    cancelled = world.trace.finishers[0].script.cancelled
    assert len(cancelled) >= 16
    assert set(results) == set(range(40)) - cancelled == set(world.trace.by_call)


def test_a_script_that_dies_at_one_point_fails_the_run_after_five_seeds():
    world = World(Workload(calls=2, think_s=1.0))
    for _ in range(7):
        world.start()
    for _ in range(5):
        world.run_until(lambda: world.seed and not world.seed.trace.exit_cause)
        world.seed.evict(warned=False)
    world.finish()
    assert "under 5 seeds in a row" in world.trace.end.reason


def test_a_peer_with_edited_code_leads_if_no_other_does():
    world = working(1, calls=10, generations=2)
    world.run(1.5)
    world.seed.kill()
    edited = world.start(edited=True)
    assert_finishes(world)
    assert (edited.trace.script.began_in, len(repeated_calls(world))) == (2, 1)


@pytest.mark.parametrize("peers", [2, 3])
def test_the_last_call_is_run_when_a_grant_and_a_steal_arrive_together(peers):
    for seed in range(10):
        world = World(Workload(calls=30, call_s=0.05, spread=0.5, generations=5), seed=seed)
        world.busy_s = 0.01
        for _ in range(peers):
            world.start()
        world.finish(within_s=10)


def test_a_retry_is_not_given_for_ever_to_a_live_peer_that_the_seed_cannot_reach():
    world = working(3, calls=3, call_s=5.0, spread=0.0, call_faults={2: CallFault.CRASHES})
    [culprit] = [e for e in world.living if 2 in held_by(e)]
    unreachable = next(e for e in followers(world) if e is not culprit)
    world.partition([world.seed.host], [unreachable.host])
    assert [call for call, token in answers(world).items() if token is None] == [2]


@pytest.mark.parametrize("seed", range(4))
def test_copies_that_newcomers_took_from_the_ledger_are_recalled_by_the_next_seed(seed):
    world = working(4, seed=seed, calls=400, call_s=5.0)
    world.seed.vanish()
    newcomers = [world.start() for _ in range(3)]
    for each in newcomers:
        world.partition([each.host], [other.host for other in world.elements if other is not each])
    world.run_until(lambda: all(map(held_by, newcomers)))
    world.network.heal()
    world.run_until(
        lambda: (
            all(e.peer.reporter.seed == world.seed.member for e in world.living)
            if world.seed
            else False
        )
    )
    world.run(8.0)
    held = [call for element in world.living for call in held_by(element)]
    assert len(held) - len(set(held)) <= len(world.living)


@pytest.mark.parametrize("after_s", [6.0, 6.07, 6.14, 6.21])
def test_a_killed_seed_loses_only_the_results_of_its_last_tenth_of_a_second(after_s):
    world = working(1, calls=400, call_s=0.03)
    world.run(after_s)
    killed_at = world.now
    world.seed.kill()
    world.start()
    assert_finishes(world)
    firsts = (world.trace.by_call[call][0] for call in repeated_calls(world))
    assert min(first.ended_at for first in firsts) > killed_at - 0.11
