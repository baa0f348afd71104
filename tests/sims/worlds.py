"""Small scripted worlds, for tests of the simulator and of the protocols."""

from swimpool.sims.cluster.world import World
from swimpool.sims.trace import Fate
from swimpool.sims.workload import Workload


def working(peers, *, directory=True, seed=0, workers=1, **workload):
    """A world in which every peer has begun a call, and knows all the others."""
    world = World(Workload(**workload), seed=seed, directory=directory, workers=workers)
    for _ in range(peers):
        world.start()
    world.run_until(
        lambda: all(
            e.trace.first_call_at is not None and len(e.peer.membership.live) == peers - 1
            for e in world.elements
        ),
        within_s=30,
    )
    return world


def followers(world):
    return [element for element in world.living if not element.is_seed]


def held_by(element):
    """The calls in its deque and its workers."""
    program = element.env.program
    ranges = element.peer.executor.held()
    return {call for held in ranges for call in program.calls(held.job.id, held.start, held.stop)}


def finished_calls(world):
    return {each.call for each in world.trace.executions if each.fate is Fate.FINISHED}


def repeated_calls(world):
    return {call for call, executions in world.trace.by_call.items() if len(executions) > 1}


def answers(world):
    """Runs to the end, and returns what the one script that finished has seen."""
    world.finish(within_s=1200)
    (finisher,) = world.trace.finishers
    return finisher.script.results


def assert_finishes(world):
    results = answers(world)
    assert sorted(results) == list(range(world.program.workload.calls))
    assert None not in results.values()
