"""The faults that scenarios inject, and the healing that begins the liveness phase."""

from collections.abc import Callable

from swimpool.sims.cluster.element import Element
from swimpool.sims.cluster.world import World
from swimpool.sims.scenarios.batch_scheduler import Array

MASS_KILL_SHARE = 0.9


class Faults:
    def __init__(self, world: World, array: Array) -> None:
        self._world = world
        self._array = array
        self._rng = world.fork_rng()
        self.over = False
        self.outage_s = 20.0  # how long a passing fault lasts, on average

    def later(self, delay_s: float, action: Callable[[], object]) -> None:
        """Schedules the start or the end of a fault. Neither happens in the liveness phase."""
        self._world.clock.after(delay_s, lambda: self.over or self._world.ended or action())

    def repeat(self, every_s: float, action: Callable[[], object]) -> None:
        def again() -> None:
            action()
            self.repeat(every_s, action)

        self.later(self._rng.expovariate(1 / every_s), again)

    def strike(self, harm: Callable[[Element], object], seed_share: float = 0.0) -> None:
        """Harms a random element or, with that probability, the seed."""
        world = self._world
        if self._rng.random() < seed_share:
            if world.seed:
                harm(world.seed)
        elif living := world.living:
            harm(self._rng.choice(living))

    def suspend(self, element: Element) -> None:
        element.stop()
        self.later(self._outage_s(), element.resume)

    def hang_disk(self, element: Element) -> None:
        lease, ledger = self._rng.choice(((True, True), (True, False), (False, True)))
        element.hang_disk(lease=lease, ledger=ledger)
        self.later(self._outage_s(), element.heal_disk)

    def kill_script(self, element: Element) -> None:
        element.evict(warned=False)

    def mass_kill(self, share: float = MASS_KILL_SHARE) -> None:
        living = self._world.living
        self._rng.shuffle(living)
        living.sort(key=lambda element: not element.is_seed)
        for element in living[: int(share * len(living))]:
            self._array.preempt(element)

    def partition(self, *, one_way: bool = False) -> None:
        hosts = self._rng.sample(self._array.hosts, len(self._array.hosts))
        if len(hosts) > 1:
            cut = self._rng.randint(1, len(hosts) - 1)
            self._world.partition(hosts[:cut], hosts[cut:], one_way=one_way)
            self.later(self._outage_s(), self._world.network.heal)

    def begin_liveness(self) -> None:
        """Heals some hosts and one peer or more on them. All other faults stay for good."""
        world, array, rng = self._world, self._array, self._rng
        if world.ended:
            return
        self.over = array.harmless = array.replaces = True
        array.hosts = rng.sample(array.hosts, rng.randint(1, len(array.hosts)))
        array.unable_share = 0.0
        world.network.heal(array.hosts)
        # With no directory, a call that kills every copy of the ledger would restart the run.
        world.calls_may_kill = world.on_disk
        there = [e for e in world.living if e.host in array.hosts and not e.trace.exit_cause]
        healed = rng.sample(there, rng.randint(1, len(there))) if there else []
        for element in healed:
            element.heal_disk()
            element.resume()
        if not healed or world.capacities:  # index 0 has the capacity for any call
            array.start(0)

    def _outage_s(self) -> float:
        return self._rng.expovariate(1 / self.outage_s)
