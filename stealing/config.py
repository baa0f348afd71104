"""What a peer is told when it starts."""

import enum
import math
from dataclasses import dataclass
from functools import cached_property

from swimpool.stealing.claims import Launch
from swimpool.stealing.resources import UNLIMITED, Capacity
from swimpool.stealing.settings import NetworkTiming, PrivateTiming, Timing

DEFAULT_REPLICAS = 3


class Storage(enum.Enum):
    """The kind of run, by what makes a result safe. It decides the election, log and timing."""

    NONE = "a private run, which dies with its script"
    DIRECTORY = "it is synced to the run directory"
    REPLICAS = "the seed and all its heirs hold it"


_TIMINGS = {
    Storage.NONE: PrivateTiming(),
    Storage.DIRECTORY: Timing(),
    Storage.REPLICAS: NetworkTiming(),
}


@dataclass(frozen=True)
class Config:
    storage: Storage
    launch: Launch  # as this peer would start it
    workers: int
    replicas: int = DEFAULT_REPLICAS  # the seed and its heirs; each costs a copy of the ledger
    time_limit_s: float = math.inf  # from the peer's start
    idle_timeout_s: float = math.inf
    cpus: int = 0  # it counts as having at least one for each worker
    gpus: int = 0
    memory_bytes: int = UNLIMITED
    outdated_launch: str = ""  # one whose calls depend on a file that has changed since
    quiet: bool = False  # it does not announce that it has joined, or taken office

    @property
    def capacity(self) -> Capacity:
        return Capacity(
            max(self.cpus, self.workers), self.gpus, self.memory_bytes, self.time_limit_s
        )

    @cached_property
    def timing(self) -> Timing:
        return _TIMINGS[self.storage]

    @cached_property
    def shared(self) -> bool:
        """Whether other peers may come."""
        return self.storage is not Storage.NONE
