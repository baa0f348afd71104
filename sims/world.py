"""A cluster in miniature. Scenarios and tests start elements in it, harm them, and run it."""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random

from swimpool.p2p.wire import PEER_ID_BYTES, Member, PeerId
from swimpool.sims.audit import Audit, Violation
from swimpool.sims.clock import Clock
from swimpool.sims.directory import CONTACTS, RunDirectory
from swimpool.sims.element import Element
from swimpool.sims.network import Network
from swimpool.sims.record import Life, Record
from swimpool.sims.workload import Program, Quirk, Workload, host_name
from swimpool.stealing.claims import Launch
from swimpool.stealing.config import DEFAULT_REPLICAS, Config, Storage
from swimpool.stealing.protocol.events import Contacts
from swimpool.stealing.resources import Capacity

LAUNCH = Launch("array-1", False, "simulated", ("sweep.py",), (("__main__", b"as launched"),))
EDITED = replace(LAUNCH, code=(("__main__", b"as edited"),))
BROWSE_S = 0.12  # an mDNS responder waits up to so long


class World:
    def __init__(
        self, workload: Workload, *, seed: int = 0, directory: bool = True, workers: int = 1
    ) -> None:
        """This `seed` is the random one. The property of that name is the peer."""
        self.rng = Random(seed)
        self.clock = Clock()
        self.on_disk = directory
        self.workers = workers  # of each element
        self.rooms: tuple[
            Capacity, ...
        ] = ()  # the places have these in turn; a worker for each CPU
        self.replicas = DEFAULT_REPLICAS
        self.worker_start_s = 0.1
        self.busy_s = 0.0  # events that come within so long of each other are polled for once
        self.calls_may_kill = True
        self.sick: dict[str, Quirk] = {}  # what every call does on these hosts
        self.failing_s = math.inf  # a call that raises or crashes does so within this time
        self.program = Program(workload, self.fork_rng())
        self.record = Record(self.clock)
        self.audit = Audit(self)
        self.network = Network(self.clock, self.fork_rng())
        self.directory = RunDirectory(self.clock, self.fork_rng(), self.audit)
        self.elements: list[Element] = []
        self.by_id: dict[PeerId, Element] = {}
        self.when_gone: Callable[[Element], None] | None = None

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def living(self) -> list[Element]:
        return [element for element in self.elements if element.alive]

    @property
    def seed(self) -> Element | None:
        """The living peer that took office last, if it still holds it."""
        seeds = [element for element in self.elements if element.is_seed]
        return max(seeds, key=lambda element: element.life.offices[-1][0], default=None)

    @property
    def ended(self) -> bool:
        return self.audit.end is not None

    def fork_rng(self) -> Random:
        return Random(self.rng.getrandbits(64))

    def start(
        self,
        *,
        host: str | None = None,
        place: int | None = None,
        time_limit_s: float = math.inf,
        edited: bool = False,
    ) -> Element:
        """An `edited` element finds other code on disk than the launch began with."""
        number = len(self.elements)
        place = number if place is None else place
        # Ethernet and InfiniBand. Their length decides how much gossip fits into a datagram.
        addresses = tuple(f"{net}.{place // 250}.{place % 250 + 1}" for net in ("10.141", "172.20"))
        name = self.rng.randbytes(PEER_ID_BYTES)
        member = Member(name, host or host_name(place), str(number), addresses, 40000)
        storage = Storage.DIRECTORY if self.on_disk else Storage.REPLICAS
        config = Config(
            storage, EDITED if edited else LAUNCH, self.workers, self.replicas, time_limit_s
        )
        if self.rooms:
            room = self.rooms[place % len(self.rooms)]
            config = replace(
                config, workers=room.cpus, gpus=room.gpus, memory_bytes=room.memory_bytes
            )
        life = Life(number, place, config.workers, self.now)
        element = self.by_id[member.id] = Element(self, member, config, life)
        self.elements.append(element)
        self.record.lives.append(life)
        if self.on_disk:
            self.directory.register(member)
        return element

    def partition(self, some: list[str], others: list[str], *, one_way: bool = False) -> None:
        """Drops the packets from some hosts to others, and unless `one_way` those back."""
        self.audit.on_fault(silence=True)
        self.network.cut(some, others)
        if not one_way:
            self.network.cut(others, some)

    def degrade(self, *, loss: float = 0.0, udp: bool = True, stale_s: float = 0.0) -> None:
        """Sets the share of packets that are lost, and how long new files may stay invisible."""
        if loss or stale_s or not udp:
            self.audit.on_fault(silence=True)
        self.network.loss, self.network.udp, self.directory.stale_s = loss, udp, stale_s

    def sicken(self, host: str, quirk: Quirk = Quirk.RAISES) -> None:
        """Every call that begins there fails in this way, until the host is taken out of `sick`."""
        self.audit.on_fault()
        self.sick[host] = quirk

    def reset_streams(self, element: Element) -> None:
        self.audit.on_fault(silence=True)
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
                self.audit.fail_stuck(f"still waiting after {within_s:g} s")
            self.run(step_s)
        return self.now - began

    def finish(self, within_s: float = 600.0) -> None:
        self.run_until(lambda: self.ended, within_s, step_s=0.1)

    def browse(self, element: Element) -> None:
        """Answers `WantContacts` as mDNS would."""
        element.time.after(BROWSE_S * self.rng.random(), self._answer_browse, element)

    def on_gone(self, element: Element) -> None:
        if self.when_gone:
            self.when_gone(element)

    def _answer_browse(self, element: Element) -> None:
        heard = [
            other.member
            for other in self.elements
            if other.peer and not other.stopped and other is not element
            if self.network.connects(element, other)
        ]
        element.deliver(Contacts(tuple(self.rng.sample(heard, min(CONTACTS, len(heard))))))
