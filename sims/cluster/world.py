"""A cluster in miniature. Scenarios and tests start elements in it, inject faults, and run it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from swimpool.p2p.wire import PEER_ID_BYTES, Member
from swimpool.sims.cluster.element import Element
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.invariants.check import Violation
from swimpool.sims.trace import PeerTrace
from swimpool.sims.workload import CallFault, Workload, host_name
from swimpool.stealing.claims import Launch
from swimpool.stealing.config import DEFAULT_REPLICAS, Config, Storage

LAUNCH = Launch("array-1", False, "simulated", ("sweep.py",), (("__main__", b"as launched"),))
EDITED = replace(LAUNCH, code=(("__main__", b"as edited"),))


class World(Environment):
    def __init__(
        self, workload: Workload, *, seed: int = 0, directory: bool = True, workers: int = 1
    ) -> None:
        """`seed` is the random seed here, whereas `World.seed` is the peer that runs the script."""
        super().__init__(workload, seed, directory)
        self.workers = workers  # of each element
        self.replicas = DEFAULT_REPLICAS
        self.elements: list[Element] = []
        self.when_gone: Callable[[Element], None] = lambda element: None

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def living(self) -> list[Element]:
        return [element for element in self.elements if element.alive]

    @property
    def seed(self) -> Element | None:
        """The living peer that became the seed last, if it still is one."""
        seeds = [element for element in self.elements if element.is_seed]
        return max(seeds, key=lambda element: element.trace.terms[-1][0], default=None)

    @property
    def ended(self) -> bool:
        return self.trace.end is not None

    def start(
        self,
        *,
        host: str | None = None,
        index: int | None = None,
        time_limit_s: float = math.inf,
        edited: bool = False,
        **settings: Any,
    ) -> Element:
        """An `edited` element finds other code on disk than the launch began with.

        `settings` replace fields of its `Config`.
        """
        number = len(self.elements)
        index = number if index is None else index
        # Ethernet and InfiniBand. Their length decides how much gossip fits into a datagram.
        addresses = tuple(f"{net}.{index // 250}.{index % 250 + 1}" for net in ("10.141", "172.20"))
        name = self.rng.randbytes(PEER_ID_BYTES)
        zone = "remote" * (settings.get("storage") is Storage.REMOTE)
        member = Member(name, host or host_name(index), str(number), addresses, 40000, zone)
        storage = Storage.DIRECTORY if self.on_disk else Storage.REPLICAS
        launch = EDITED if edited else LAUNCH
        config = Config(storage, launch, self.workers, self.replicas, time_limit_s)
        if self.capacities:
            size = self.capacities[index % len(self.capacities)]
            config = replace(
                config, workers=size.cpus, gpus=size.gpus, memory_bytes=size.memory_bytes
            )
        config = replace(config, **settings)
        trace = PeerTrace(
            number, index, member, config.launch, config.capacity, config.workers, self.now
        )
        element = Element(self, config, trace, lambda: self.when_gone(element))
        self.elements.append(element)
        return element

    def partition(self, some: list[str], others: list[str], *, one_way: bool = False) -> None:
        """Drops the packets from some hosts to others, and unless `one_way` those back."""
        self.trace.on_fault(silence=True)
        self.network.cut(some, others)
        if not one_way:
            self.network.cut(others, some)

    def degrade(self, *, loss: float = 0.0, udp: bool = True, stale_s: float = 0.0) -> None:
        """Sets the share of packets that are lost, and how long new files may stay invisible."""
        if loss or stale_s or not udp:
            self.trace.on_fault(silence=True)
        self.network.loss, self.network.udp, self.directory.stale_s = loss, udp, stale_s

    def sicken(self, host: str, fault: CallFault = CallFault.RAISES) -> None:
        """Every call that begins there fails in this way, until the host is taken out of `sick`."""
        self.trace.on_fault()
        self.sick[host] = fault

    def reset_streams(self, element: Element) -> None:
        self.trace.on_fault(silence=True)
        self.network.reset(element)

    def run(self, seconds: float) -> None:
        """Lets time pass. Raises `Violation` as soon as a promise is broken."""
        try:
            self.clock.advance(self.now + seconds)
        except Violation:
            raise
        except Exception as error:
            raise Violation("no exception", f"{type(error).__name__}: {error}", self.now) from error

    def run_until(
        self, condition: Callable[[], object], within_s: float = 600.0, step_s: float = 0.01
    ) -> float:
        """Returns how long the condition took to come true."""
        began = self.now
        while not condition():
            if self.now >= began + within_s:
                self.fail_stuck(f"still waiting after {within_s:g} s")
            self.run(step_s)
        return self.now - began

    def finish(self, within_s: float = 600.0) -> None:
        self.run_until(lambda: self.ended, within_s, step_s=0.1)

    def fail_stuck(self, detail: str) -> NoReturn:
        if self.seed is None:
            self.term_checks.fail("the run ends", f"{detail}; there is no seed")
        waiting = self.seed.trace.script.waiting
        detail += f"; the script on {self.seed} waits for {len(waiting)} calls"
        self.term_checks.fail("the run ends", detail, min(waiting, default=None))
