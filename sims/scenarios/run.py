"""Runs a scenario from its first element to its last: the faults, then the liveness phase."""

import gc
from collections.abc import Callable
from dataclasses import dataclass

from swimpool.sims.cluster.element import Element
from swimpool.sims.cluster.world import World
from swimpool.sims.invariants.check import Violation
from swimpool.sims.scenarios.build import Scenario, build
from swimpool.sims.scenarios.spec import Spec

STEP_S = 0.5
STALL_S = 900.0  # without the end of any call, in the liveness phase
EXIT_S = 300.0  # for every peer that can read the run directory to learn of the end
JOINING_S = 5.0
SERIAL_RUNS = 10  # the liveness phase may last as long as this many runs on one worker

Progress = Callable[[World], None]


@dataclass(frozen=True, slots=True)
class Run:
    spec: Spec
    world: World
    liveness_at: float | None  # None if the run ended while the faults went on
    violation: Violation | None

    def complaint(self) -> str:
        return f"Violated: {self.violation}\nTo see it again: {self.spec.command()}"


def simulate(spec: Spec, progress: Progress = lambda world: None) -> Run:
    scenario = build(spec)
    violation = None
    # With 1,000 peers that each list 1,000 members, a full garbage collection takes seconds.
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 1000)
    try:
        _run_to_the_end(scenario, progress)
        _wait_for_exits(scenario.world)
    except Violation as error:
        violation = error
    finally:
        gc.set_threshold(*thresholds)
    liveness_at = scenario.faults_for_s if scenario.faults.over else None
    return Run(spec, scenario.world, liveness_at, violation)


def _run_to_the_end(scenario: Scenario, progress: Progress) -> None:
    world, seconds = scenario.world, scenario.world.program.seconds
    world.clock.at(scenario.faults_for_s, scenario.faults.begin_liveness)
    stall_s = STALL_S + max(seconds)
    give_up_at = scenario.faults_for_s + 2 * STALL_S + SERIAL_RUNS * sum(seconds)
    while not world.ended:
        world.run(STEP_S)
        progress(world)
        if world.now > max(world.trace.progress_at, scenario.faults_for_s) + stall_s:
            world.fail_stuck(f"no call has ended for {stall_s:.0f} s")
        if world.now > give_up_at:
            world.fail_stuck("calls keep running, but the run goes on and on")


def _wait_for_exits(world: World) -> None:
    """Goes on until the peers have left, since one of them might yet end the run again."""
    while lingering := [element for element in world.living if _can_learn_of_the_end(element)]:
        if world.now > world.trace.ended_at + (EXIT_S if world.on_disk else 2 * STEP_S):
            world.term_checks.fail("everybody leaves", f"{lingering[0]} outstays the run")
        world.run(STEP_S)


def _can_learn_of_the_end(element: Element) -> bool:
    world = element.env
    if world.on_disk:
        return not element.stopped and not element.lease_queue.hung
    # With no run directory only the peers can tell it, so it must have been in touch with them.
    return not world.trace.silences and element.trace.started_at < world.trace.ended_at - JOINING_S
