"""What the simulated script asks for, and what each of its calls does when it is run."""

import enum
import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from swimpool.stealing.ids import BlobId, JobId, blob_id
from swimpool.stealing.ledger.entries import Job, Origin
from swimpool.stealing.resources import NO_NEEDS, Needs, Size, host_key

MAX_JOB_CALLS = 4096
DATA_COPIES = 3
MAX_TREE_DEPTH = 12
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
    aborts: bool = False  # the script aborts those calls instead of cancelling them
    descendants: int = 0  # further calls, which calls submit, in unbalanced trees
    fanout: int = 4  # the mean number of a parent's children
    parent_s: float = 0.001  # what a parent takes, apart from its waiting
    races: float = 0.0  # the share of parents' rounds that end with their first result
    stage_calls: int = 0  # each call needs the results of two in the previous stage of so many
    lost_bodies: frozenset[int] = frozenset()  # the first results of these calls cannot be read


@dataclass
class Block:
    """Calls that are submitted together. A call's one argument is its number, in four bytes."""

    calls: Sequence[int]
    blobs: dict[BlobId, bytes]
    needs: Needs | None
    origin: Origin | None = None
    by_reference: bool = False

    def __post_init__(self) -> None:
        self.count = len(self.calls)
        self.function = self.function_key = blob_id(FUNCTION)
        self.inputs = self.inputs_key = array("I", self.calls).tobytes()

    def subset(self, indices: Sequence[int]) -> "Block":
        origin = self.origin and self.origin.of_subset(indices)
        return replace(self, calls=[self.calls[index] for index in indices], origin=origin)


@dataclass(frozen=True, slots=True)
class Round:
    """Children that a parent submits together, and then waits for."""

    blocks: list[Block]
    is_race: bool = False  # it waits only for the first to end
    aborts: bool = False  # and then aborts the others, or else leaves them running


def call_keys(inputs: bytes) -> list[bytes]:
    return [inputs[at : at + 4] for at in range(0, len(inputs), 4)]


class Program:
    """A workload as blocks of calls. Calls are numbered from 0 across all of them."""

    def __init__(self, workload: Workload, rng: Random) -> None:
        self.workload = workload
        self.blocks: list[Block] = []
        self.jobs: dict[JobId, Job] = {}  # all that any script or call has submitted
        self._rng = rng
        self.seconds = [self._draw_seconds() for _ in range(workload.calls)]
        count = min(workload.generations, workload.calls)
        edges = [workload.calls * g // count for g in range(count + 1)]
        self.generations = [self._generation(edges[g], edges[g + 1]) for g in range(count)]
        self.rounds: dict[int, list[Round]] = {}  # of each parent
        self.parents: dict[int, int] = {}  # of each child
        self.depth = 0
        self._grow_trees()
        for call in workload.long_calls.keys() & range(len(self.seconds)):
            self.seconds[call] = workload.long_calls[call]

    @property
    def repeats_parents(self) -> bool:
        """Whether a waiting call may be ended with no fault: for its memory, GPUs or timeout."""
        workload = self.workload
        return bool(self.rounds and (workload.sizes or workload.needs.timeout_s < math.inf))

    def ancestors(self, call: int) -> Iterator[int]:
        while call in self.parents:
            yield (call := self.parents[call])

    def inputs_of(self, call: int) -> list[int]:
        """The calls whose results are its arguments."""
        width = self.workload.stage_calls
        if not width or call < width:
            return []
        first = call - call % width - width
        return sorted({call - width, first + (call + 1) % width})

    def calls(self, job: JobId, start: int = 0, stop: int | None = None) -> Sequence[int]:
        return memoryview(self.jobs[job].inputs).cast("I")[start:stop]

    def _generation(self, start: int, stop: int) -> list[Block]:
        workload, first = self.workload, len(self.blocks)
        while start < stop:
            single = len(self.blocks) - first < workload.singles or workload.data_hosts
            count = 1 if single or workload.stage_calls else min(workload.job_calls, stop - start)
            self._add_block(start, count)
            start += count
        return self.blocks[first:]

    def _add_block(self, start: int, count: int) -> Block:
        argument = f"{start}+{count}".encode().ljust(self.workload.blob_bytes)
        blobs = (FUNCTION, argument) if self.workload.blob_bytes else (FUNCTION,)
        calls = range(start, start + count)
        self.blocks.append(Block(calls, {blob_id(b): b for b in blobs}, self._needs()))
        return self.blocks[-1]

    def _grow_trees(self) -> None:
        """Turns random leaves into parents."""
        workload, rng = self.workload, self._rng
        leaves = [(call, 0) for call in range(workload.calls * bool(workload.descendants))]
        while leaves and (left := workload.calls + workload.descendants - len(self.seconds)):
            at = rng.randrange(len(leaves))
            leaves[at], leaves[-1] = leaves[-1], leaves[at]
            parent, depth = leaves.pop()
            first, count = len(self.seconds), min(left, rng.randint(1, 2 * workload.fanout - 1))
            self.seconds += [self._draw_seconds() for _ in range(count)]
            self.seconds[parent] = workload.parent_s
            self.parents |= dict.fromkeys(range(first, first + count), parent)
            self.depth = max(self.depth, depth + 1)
            if depth + 1 < MAX_TREE_DEPTH:
                leaves += ((child, depth + 1) for child in range(first, first + count))
            cut = rng.randrange(count) if workload.races else 0
            parts = (first, cut), (first + cut, count - cut)
            self.rounds[parent] = [self._round(*part) for part in parts if part[1]]

    def _round(self, first: int, count: int) -> Round:
        rng = self._rng
        if rng.random() < 0.5:
            blocks = [self._add_block(first, count)]
        else:
            blocks = [self._add_block(call, 1) for call in range(first, first + count)]
        return Round(blocks, rng.random() < self.workload.races, rng.random() < 0.5)

    def _draw_seconds(self) -> float:
        sigma = math.sqrt(math.log1p(self.workload.spread**2))
        return self.workload.call_s * self._rng.lognormvariate(-(sigma**2) / 2, sigma)

    def _needs(self) -> Needs | None:
        workload, needs = self.workload, self.workload.needs
        if workload.sizes:
            needs = replace(needs, size=workload.sizes[len(self.blocks) % len(workload.sizes)])
        if hosts := workload.data_hosts:
            indices = self._rng.sample(range(hosts), min(hosts, DATA_COPIES))
            needs = replace(needs, hosts=tuple(host_key(host_name(index)) for index in indices))
        return None if needs == NO_NEEDS else needs
