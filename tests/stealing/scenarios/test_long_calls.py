"""Calls that checkpoint, on simulated elements that live shorter than they take."""

import pytest

from swimpool.sims.report.metrics import metrics
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.trace import Fate
from swimpool.sims.workload import CallFault
from tests.sims.worlds import answers, assert_finishes, followers, held_by, working

EITHER_WAY = pytest.mark.parametrize("directory", [True, False])


@pytest.mark.slow
def test_calls_of_twice_an_elements_life_waste_little():
    sizes = {"peers": 6, "calls": 18, "call_time": 720.0, "spread": 0.0}
    run = simulate(Spec("preempt", **sizes, lifetime=360.0, save_time=0.1, deaths="kill"))
    found = metrics(run)
    assert (run.violation, found["given_up"], found["finished"]) == (None, 0, True)
    assert found["deaths"] > 25
    assert 0.02 < found["waste"] <= 0.035


@EITHER_WAY
def test_a_call_that_takes_twenty_lives_is_not_given_up(directory):
    world = working(4, directory=directory, calls=4, call_s=100.0, save_s=0.01)
    while not world.ended:
        world.run(5.0)
        if (last := world.trace.by_call[0][-1]).fate is Fate.RUNNING:
            world.elements[last.peer.number].kill()
            world.start()
    assert_finishes(world)
    assert len(world.trace.by_call[0]) > 20


def test_a_call_that_advances_and_then_kills_every_element_is_given_up():
    faults = {0: CallFault.KILLS_ELEMENT}
    world = working(2, calls=2, call_s=10.0, save_s=0.01, call_faults=faults)
    world.when_gone = lambda _: world.ended or world.start()
    assert answers(world)[0] is None
    assert sum(not each.advanced for each in world.trace.by_call[0]) == 8


@EITHER_WAY
@pytest.mark.parametrize("is_seed", [True, False])
def test_a_warned_peer_gives_up_all_but_its_running_call_and_that_repeats_no_step(
    directory, is_seed
):
    world = working(3, directory=directory, calls=9, call_s=60.0, save_s=0.1, steps=6)
    warned = world.seed if is_seed else followers(world)[0]
    world.run(2.0)
    running = warned.busy_workers[0].running
    warned.evict()
    world.run_until(lambda: world.seed not in (None, warned), within_s=1)
    world.run(0.5)
    assert held_by(warned) == {running.call}
    assert set().union(*map(held_by, world.living)) == set(range(9))
    assert 6 < world.run_until(lambda: not warned.alive) < 9
    assert_finishes(world)
    first, second = world.trace.by_call[running.call]
    assert first.saved_steps == 1
    assert second.ended_at - second.began_at == pytest.approx(50, abs=1)


def test_a_peer_leaves_when_the_grace_is_over():
    world = working(2, calls=2, call_s=60.0, save_s=0.1, steps=1)
    world.grace_s = 5.0
    (warned,) = followers(world)
    warned.evict()
    assert world.run_until(lambda: not warned.alive) == pytest.approx(5, abs=0.5)
    assert_finishes(world)


def test_a_time_limit_without_a_warning_costs_next_to_nothing():
    sizes = {"peers": 2, "calls": 2, "call_time": 400.0, "spread": 0.0}
    run = simulate(Spec("walltime", **sizes, time_limit=100.0, save_time=0.2, deaths="kill"))
    killed = [each for each in run.world.trace.executions if each.fate is Fate.DIED]
    assert len(killed) >= 8
    assert max(each.ended_at - each.saved_at for each in killed) < 2
