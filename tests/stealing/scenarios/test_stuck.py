"""Simulated worlds in which one worker is stopped, or one call hangs."""

from random import Random

import pytest

from swimpool.sims.cluster import element as elements
from swimpool.sims.cluster.worker import Worker
from swimpool.sims.cluster.world import World
from swimpool.sims.trace import Fate
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.protocol.events import WorkerContinued, WorkerStopped
from swimpool.stealing.resources import Capacity, Needs, Size
from swimpool.stealing.seed.overdue import MAX_OVERDUE
from swimpool.stealing.settings import RECOVERY
from tests.sims.worlds import assert_finishes, followers, repeated_calls, working


class StoppableWorker(Worker):
    """Its call cannot end while it is stopped. It tells the peer what the shell would."""

    stopped = False
    held_up = None

    def stop(self):
        self._env.trace.on_fault(silence=True)
        self.stopped = True
        self._tell(WorkerStopped(self._number, self.halt().reached))

    def wake(self):
        if self.stopped:
            self.stopped = False
            self._tell(WorkerContinued(self._number))
        if end := self.held_up:
            self.held_up = None
            self._end(*end)

    def die(self, how, fate):
        self.held_up = None
        self.wake()
        super().die(how, fate)

    def _end(self, *end):
        if self.stopped:
            self.held_up = end
        else:
            super()._end(*end)


@pytest.fixture(autouse=True)
def stoppable_workers(monkeypatch):
    monkeypatch.setattr(elements, "Worker", StoppableWorker)


@pytest.mark.parametrize("directory", [True, False])
@pytest.mark.parametrize("on_the_seed", [True, False])
@pytest.mark.parametrize("seed_dies", [True, False])
def test_the_call_of_a_worker_that_never_wakes_runs_elsewhere(directory, on_the_seed, seed_dies):
    world = working(3, directory=directory, calls=30, call_s=3.0)
    [worker] = (world.seed if on_the_seed else followers(world)[0]).busy_workers
    call = worker.running.call
    worker.stop()
    if seed_dies:
        world.run(5.0)
        world.seed.kill()
    assert_finishes(world)
    assert call in repeated_calls(world)
    assert seed_dies or repeated_calls(world) == {call}


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_the_one_other_peer_with_a_gpu_finds_the_call_of_a_stopped_worker(seed):
    world = World(Workload(calls=2, call_s=10.0, sizes=(Size(gpus=1),)), seed=seed)
    world.capacities = tuple(Capacity(1, int(place in (3, 9)), 1 << 30) for place in range(16))
    for _ in world.capacities:
        world.start()
    world.run_until(lambda: any(element.busy_workers for element in world.living))
    world.run(3.0)
    next(worker for element in world.living for worker in element.busy_workers).stop()
    world.finish(within_s=40)


def test_a_lone_worker_that_wakes_goes_on_with_its_call_whatever_its_timeout():
    world = working(1, calls=3, call_s=3.0, needs=Needs(timeout_s=5.0))
    [worker] = world.seed.busy_workers
    worker.stop()
    world.run(60.0)
    worker.wake()
    assert_finishes(world)
    assert not repeated_calls(world)


def test_a_worker_that_wakes_in_a_call_that_is_done_is_replaced():
    world = working(1, workers=2, calls=9, call_s=10.0)
    worker = world.seed.busy_workers[0]
    execution = worker.running
    worker.stop()
    world.run(25.0)
    assert world.trace.by_call[execution.call][-1].fate is Fate.FINISHED
    worker.held_up = None  # as if it had most of the call still ahead
    worker.wake()
    world.run(2.0)
    assert execution.fate is Fate.INTERRUPTED
    assert len(world.seed.busy_workers) == 2
    assert_finishes(world)


@pytest.mark.parametrize("peers", [1, 2])
def test_the_copy_of_a_briefly_stopped_call_ends_once_that_has_returned(peers):
    world = World(Workload(calls=1, call_s=100.0, think_s=50.0), workers=2)
    for _ in range(peers):
        world.start()
    world.run_until(lambda: any(element.busy_workers for element in world.living))
    [worker] = [worker for element in world.living for worker in element.busy_workers]
    world.run(90.0)
    worker.stop()
    world.run(2.0)
    worker.wake()
    world.run(10.0)
    assert [each.fate for each in world.trace.by_call[0]] == [Fate.FINISHED, Fate.INTERRUPTED]
    assert_finishes(world)


@pytest.mark.parametrize("seed", range(12))
def test_workers_that_stop_and_wake_at_random_lose_no_call(seed):
    rng = Random(seed)
    call_s = rng.choice([0.005, 0.1, 2.0])
    calls = min(2000, int(60 / call_s))
    world = working(3, seed=seed, directory=seed % 2, workers=2, calls=calls, call_s=call_s)
    for turn in range(10):
        world.run(rng.uniform(0, 0.5))
        element = rng.choice(world.living or world.elements)
        if workers := [each for each in element.busy_workers if not each.stopped]:
            workers[0].stop()
            world.clock.after(rng.uniform(0, 6), workers[0].wake)
        if turn == 5 and seed % 3 == 0 and not world.ended:
            element.kill()
    assert_finishes(world)


def watch(world, seconds):
    world.run(seconds)
    return world.seed.peer.summarize(world.now)


def test_a_hung_call_is_overdue_by_the_longest_of_its_kind_under_any_seed():
    world = working(3, calls=12, call_s=10.0, call_faults={0: CallFault.HANGS})
    [holder] = [e for e in world.living if e.busy_workers[0].running.call == 0]
    assert not watch(world, 45).overdue_calls
    [call] = watch(world, 15).overdue
    assert (call.host, call.element) == (holder.host, holder.member.label)
    assert (call.seconds, call.longest_s) == (pytest.approx(59, abs=2), pytest.approx(10))
    world.seed.kill()
    world.run(10.0)
    assert watch(world, 60).overdue_calls == 1


def test_only_the_oldest_of_many_are_named():
    hung = dict.fromkeys(range(1, 21), CallFault.HANGS)
    summary = watch(
        working(1, workers=24, calls=30, call_faults=hung), RECOVERY.least_overdue_s + 4
    )
    assert (summary.overdue_calls, len(summary.overdue)) == (20, MAX_OVERDUE)


@pytest.mark.parametrize(
    "workload",
    [
        {"calls": 2, "call_s": 100.0},
        {"calls": 400, "call_s": 1.0, "spread": 1.0},
        {"calls": 4, "call_faults": {0: CallFault.HANGS}, "sizes": (Size(duration_s=100.0),)},
    ],
    ids=["none has ended", "uneven", "declared"],
)
def test_calls_that_are_merely_long_are_not_overdue(workload):
    world = working(2, **workload)
    assert not any(watch(world, 1).overdue_calls for _ in range(90))


def test_time_that_the_seed_spent_suspended_makes_no_call_overdue():
    world = working(1, workers=2, calls=4, call_faults={0: CallFault.HANGS})
    world.run(5)
    seed = world.seed
    seed.stop()
    world.run(600.0)
    seed.resume()
    assert not watch(world, 5).overdue_calls
    assert watch(world, RECOVERY.least_overdue_s).overdue_calls == 1
