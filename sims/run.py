"""Runs a scenario from its first element to its last: the faults, then the liveness phase."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from swimpool.sims.audit import Violation
from swimpool.sims.element import Element
from swimpool.sims.scenarios import Stage, stage
from swimpool.sims.spec import Spec
from swimpool.sims.world import World

STEP_S = 0.5
STALL_S = 900.0  # without the end of any call, in the liveness phase
DISMISSAL_S = 300.0  # for every peer that can read the run directory to learn of the end
JOINING_S = 5.0
SERIAL_RUNS = 10  # the liveness phase may last as long as so many runs on one worker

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
    staged = stage(spec)
    violation = None
    try:
        with _rare_collections():
            _endure(staged, progress)
            _dismiss(staged)
    except Violation as error:
        violation = error
    return Run(spec, staged.world, staged.faults_for_s if staged.faults.over else None, violation)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A thousand tables of a thousand members make each full collection take seconds."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _endure(staged: Stage, progress: Progress) -> None:
    world, seconds = staged.world, staged.world.program.seconds
    world.clock.at(staged.faults_for_s, staged.faults.begin_liveness)
    stall_s = STALL_S + max(seconds)
    give_up_at = staged.faults_for_s + 2 * STALL_S + SERIAL_RUNS * sum(seconds)
    while not world.ended:
        world.run(STEP_S)
        progress(world)
        if world.now > max(world.record.progress_at, staged.faults_for_s) + stall_s:
            world.audit.fail_stuck(f"no call has ended for {stall_s:.0f} s")
        if world.now > give_up_at:
            world.audit.fail_stuck("calls keep running, but the run goes on and on")


def _dismiss(staged: Stage) -> None:
    """Goes on until the peers have left, since one of them might yet end the run again."""
    world = staged.world
    while lingering := [element for element in world.living if _can_learn_of_the_end(element)]:
        if world.now > world.audit.ended_at + (DISMISSAL_S if world.on_disk else 2 * STEP_S):
            world.audit.fail("everybody leaves", f"{lingering[0]} outstays the run")
        world.run(STEP_S)


def _can_learn_of_the_end(element: Element) -> bool:
    world = element.world
    if world.on_disk:
        return not element.stopped and not element.lease_lane.hung
    # With no run directory only the peers can tell it, so it must have been in touch with them.
    return not world.audit.silences and element.life.started_at < world.audit.ended_at - JOINING_S
