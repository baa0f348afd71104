"""What calls need, and what a peer has. `Size` and `Needs` are part of the ledger's format."""

import math

from swimpool.p2p.record import record

UNLIMITED = 1 << 62


@record
class Size:
    """What one call takes up while it runs."""

    cpus: int = 1
    gpus: int | None = None  # None takes none, and hides none from the call
    memory_bytes: int = 0
    duration_s: float = 0.0


PLAIN = Size()


@record
class Needs:
    """How the calls of a job are to be run. None of it counts when results are reused."""

    size: Size = PLAIN
    timeout_s: float = math.inf
    retries: int = 0
    hosts: tuple[str, ...] = ()  # that have the data, as `host_key` names them
    worker_calls: int = 0  # a worker is replaced once it has made so many; 0 is no limit


NO_NEEDS = Needs()


@record
class Capacity:
    """What a peer has, or has free."""

    cpus: int = UNLIMITED
    gpus: int = UNLIMITED
    memory_bytes: int = UNLIMITED
    time_s: float = math.inf

    def holds(self, size: Size) -> bool:
        return (
            size.cpus <= self.cpus
            and (size.gpus or 0) <= self.gpus
            and size.memory_bytes <= self.memory_bytes
            and (size.duration_s <= self.time_s or not size.duration_s)
        )

    def at_once(self, size: Size) -> int:
        """How many such calls it holds."""
        pairs = (
            (self.cpus, size.cpus),
            (self.gpus, size.gpus),
            (self.memory_bytes, size.memory_bytes),
        )
        return min(have // need for have, need in pairs if need)

    def less(self, size: Size, calls: int = 1) -> "Capacity":
        return Capacity(
            max(0, self.cpus - calls * size.cpus),
            max(0, self.gpus - calls * (size.gpus or 0)),
            max(0, self.memory_bytes - calls * size.memory_bytes),
            self.time_s,
        )

    def exceeds(self, other: "Capacity") -> bool:
        """Whether it has more of anything but time."""
        return (
            self.cpus > other.cpus
            or self.gpus > other.gpus
            or self.memory_bytes > other.memory_bytes
        )


UNLIMITED_CAPACITY = Capacity()


def host_key(name: str) -> str:
    """Schedulers, file systems and the hosts themselves disagree about domains and case."""
    first = name.strip().lower().partition(".")[0]
    return name.strip() if first.isdigit() else first


def amounts(cpus: int, gpus: int | None, memory_bytes: int) -> str:
    """Such as "4 CPUs, 1 GPU and 2 GiB". What is None or, for memory, 0 is left out."""
    words = [f"{cpus} CPU{'s' * (cpus != 1)}"]
    if gpus is not None:
        words.append(f"{gpus} GPU{'s' * (gpus != 1)}")
    if memory_bytes:
        unit, shift = ("GiB", 30) if memory_bytes >> 30 else ("MiB", 20)
        words.append(f"{round(memory_bytes / (1 << shift), 2):g} {unit}")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
