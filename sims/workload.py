"""What the simulated script asks for, and what each of its calls does when it is run."""

import enum
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

from swimpool.stealing.ids import BlobId, JobId, blob_id
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.resources import NO_NEEDS, Needs, Size, host_key

MAX_JOB_CALLS = 4096
DATA_COPIES = 3
FUNCTION = b"def f(x): ..."


def host_name(index: int) -> str:
    return f"node{index:04}.cluster.example.org"


class CallFault(enum.Enum):
    RAISES = "raises"
    HANGS = "never ends"
    CRASHES = "crashes its worker"
    CRASHES_ONCE = "crashes its first worker"
    KILLS_ELEMENT = "kills its element"
    UNLOADABLE = "has an argument that no worker can load"


@dataclass(frozen=True, slots=True)
class Workload:
    calls: int = 100
    call_s: float = 1.0  # the mean
    spread: float = 0.0  # the standard deviation over the mean; the times are log-normal
    generations: int = 1  # each is submitted when the one before it is complete
    think_s: float = 0.001  # before each generation, and before the end
    job_calls: int = MAX_JOB_CALLS
    singles: int = 0  # calls of each generation that are submitted one by one
    regroups: bool = False  # each script puts the calls into other jobs
    blob_bytes: int = 0  # of an argument that each job has to itself
    cancel_after_s: float = math.inf  # then the script cancels half of a generation's last job
    call_faults: dict[int, CallFault] = field(default_factory=dict)  # by call
    needs: Needs = NO_NEEDS
    sizes: tuple[Size, ...] = ()  # the jobs have these in turn
    data_hosts: int = 0  # each input lies on DATA_COPIES of so many hosts, and is a job of its own
    save_s: float | None = None  # calls checkpoint, and stand still for so long at each save
    steps: int = 10_000  # of such a call; it offers its state after each
    long_calls: dict[int, float] = field(default_factory=dict)  # these take so many seconds


@dataclass
class Block:
    """Calls that are submitted together. A call's one argument is its number, in four bytes."""

    calls: Sequence[int]
    blobs: dict[BlobId, bytes]
    needs: Needs | None

    def __post_init__(self) -> None:
        self.count = len(self.calls)
        self.function = self.function_key = blob_id(FUNCTION)
        self.inputs = self.inputs_key = array("I", self.calls).tobytes()

    def subset(self, indices: Sequence[int]) -> "Block":
        return replace(self, calls=[self.calls[index] for index in indices])


def call_keys(inputs: bytes) -> list[bytes]:
    return [inputs[at : at + 4] for at in range(0, len(inputs), 4)]


class Program:
    """A workload as blocks of calls. Calls are numbered from 0 across all of them."""

    def __init__(self, workload: Workload, rng: Random) -> None:
        self.workload = workload
        self.blocks: list[Block] = []
        self.jobs: dict[JobId, Job] = {}  # all that any script has submitted
        self._rng = rng
        sigma = math.sqrt(math.log1p(workload.spread**2))
        self.seconds = [
            workload.call_s * rng.lognormvariate(-(sigma**2) / 2, sigma)
            for _ in range(workload.calls)
        ]
        for call, seconds in workload.long_calls.items():
            self.seconds[call] = seconds
        count = min(workload.generations, workload.calls)
        edges = [workload.calls * g // count for g in range(count + 1)]
        self.generations = [self._generation(edges[g], edges[g + 1]) for g in range(count)]

    def calls(self, job: JobId, start: int = 0, stop: int | None = None) -> Sequence[int]:
        return memoryview(self.jobs[job].inputs).cast("I")[start:stop]

    def _generation(self, start: int, stop: int) -> list[Block]:
        workload, first = self.workload, len(self.blocks)
        while start < stop:
            single = len(self.blocks) - first < workload.singles or workload.data_hosts
            count = 1 if single else min(workload.job_calls, stop - start)
            argument = f"{start}+{count}".encode().ljust(workload.blob_bytes)
            blobs = (FUNCTION, argument) if workload.blob_bytes else (FUNCTION,)
            calls = range(start, start + count)
            self.blocks.append(Block(calls, {blob_id(b): b for b in blobs}, self._needs()))
            start += count
        return self.blocks[first:]

    def _needs(self) -> Needs | None:
        workload, needs = self.workload, self.workload.needs
        if workload.sizes:
            needs = replace(needs, size=workload.sizes[len(self.blocks) % len(workload.sizes)])
        if hosts := workload.data_hosts:
            indices = self._rng.sample(range(hosts), min(hosts, DATA_COPIES))
            needs = replace(needs, hosts=tuple(host_key(host_name(index)) for index in indices))
        return None if needs == NO_NEEDS else needs
