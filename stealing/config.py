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
    REMOTE = "the seed says so. This peer is behind a tunnel, and keeps nothing for the run"


_TIMINGS = {
    Storage.NONE: PrivateTiming(),
    Storage.DIRECTORY: Timing(),
    Storage.REPLICAS: NetworkTiming(),
    Storage.REMOTE: NetworkTiming(),
}


@dataclass(frozen=True)
class Config:
    storage: Storage
    launch: Launch  # as this peer would start it
    workers: int  # with none, it only serves its script
    replicas: int = DEFAULT_REPLICAS  # the seed and its heirs; each costs a copy of the ledger
    time_limit_s: float = math.inf  # from the peer's start
    idle_timeout_s: float = math.inf
    cpus: int = 0  # it counts as having at least one for each worker
    gpus: int = 0
    memory_bytes: int = UNLIMITED
    outdated_launch: str = ""  # one whose calls depend on a file that has changed since
    quiet: bool = False  # it does not announce that it has joined, or taken office
    has_script: bool = True  # without one, it is seed only while no peer with a script is there
    interactive: bool = False  # its script is a notebook, which is never replayed as a whole

    @property
    def is_client(self) -> bool:
        """Whether a person started it to drive the run, so that it is never a late element."""
        return self.interactive or (self.launch.by_hand and not self.workers)

    @property
    def capacity(self) -> Capacity:
        if not self.workers:
            return Capacity(0, 0, 0, self.time_limit_s)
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
