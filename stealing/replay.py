"""Names a script's jobs, and matches their calls with those that the ledger already knows.

State: the jobs that the ledger held when the script began, and which calls of them it has taken.
Inputs: each block of calls that the script submits (`plan`), and answers to `Lookup` (`learn`).
Output: a `Plan`. It takes a known job whole if the content is the same. Otherwise it takes known
calls one by one, and puts the rest into a new job.
Invariant: each submitted call maps to a ledger call of its own, with the same function and
arguments. So a hundred equal calls of a random function are a hundred draws.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from swimpool.stealing.ids import BlobId, JobId, digest
from swimpool.stealing.ledger.entries import Job, Origin, Span
from swimpool.stealing.protocol.client import Answer, KnownJob
from swimpool.stealing.resources import Needs


class Calls(Protocol):
    """A block of calls to one function. The keys are fingerprints."""

    count: int
    function: BlobId
    inputs: bytes
    blobs: dict[BlobId, bytes]
    function_key: bytes
    inputs_key: bytes
    origin: Origin | None
    by_reference: bool

    def subset(self, indices: Sequence[int]) -> Self: ...


B = TypeVar("B", bound=Calls)


@dataclass(slots=True)
class Order:
    """A job to submit, and the blobs that it needs."""

    job: Job
    blobs: dict[BlobId, bytes]


@dataclass(slots=True)
class Plan:
    """Where a block's results come from."""

    order: Order | None  # for the calls that were not matched one by one
    pieces: list[tuple[Job, int, int, int]]  # job, start, stop, and their offset in the block


def whole_plan(job_id: JobId, name: str, block: Calls, needs: Needs | None) -> Plan:
    job = Job(
        job_id,
        name,
        block.count,
        block.function,
        block.inputs,
        tuple(block.blobs),
        block.function_key,
        needs,
        block.origin,
        block.by_reference,
    )
    return Plan(Order(job, block.blobs), [(job, 0, block.count, 0)])


def content_of(block: Calls) -> bytes:
    return digest(block.function_key, block.inputs_key)


def _job_id(content: bytes, repeat: int) -> JobId:
    return digest(content, repeat.to_bytes(8))


class Lineages:
    """Names what one script, or one attempt at a call, submits. No attempt counts in a name.

    A lineage leaves out all code. So the children of an edited parent are the same jobs as before.
    """

    def __init__(self, parent: Span | None = None, lineage: bytes = b"", depth: int = -1) -> None:
        """The arguments are the parent's call, and the lineage and depth of its job."""
        self._parent, self._depth = parent, depth + 1
        self._stem = digest(lineage, parent.start.to_bytes(8)) if parent else b""
        self._step = 0
        self._repeats: Counter[bytes] = Counter()

    def name(self, *parts: bytes, step: int = 0) -> bytes:
        """`step` counts the parent's checkpoints, since its next attempt may begin at any."""
        if step != self._step:
            self._step, self._repeats = step, Counter()
        content = digest(self._stem, step.to_bytes(8), *parts)
        self._repeats[content] += 1
        return digest(content, self._repeats[content].to_bytes(8))

    def origin(self, name: str, block: Calls, step: int = 0) -> Origin:
        title, inputs = name.encode(errors="replace"), block.inputs_key or block.inputs
        return Origin(self.name(title, inputs, step=step), self._parent, self._depth)

    def plan_child(self, name: str, block: Calls, needs: Needs | None, step: int = 0) -> Plan:
        """A private run has no fingerprints, and goes by the pickles."""
        block.origin = origin = self.origin(name, block, step)
        job_id = digest(origin.lineage, block.function_key or block.function)
        return whole_plan(job_id, name, block, needs)


class Replay(Generic[B]):
    def __init__(
        self,
        known: Iterable[KnownJob],
        call_keys: Callable[[bytes], Sequence[bytes]],
        on_new_calls: Callable[[str, B, Iterable[KnownJob], dict[JobId, bytes]], None]
        | None = None,
    ) -> None:
        """`call_keys` fingerprints each call in a job's inputs. `on_new_calls` is told of calls
        that match nothing, with the unclaimed jobs and those of their inputs that were looked up.
        """
        self._call_keys = call_keys
        self._on_new_calls = on_new_calls or (lambda *_: None)
        self._unclaimed = {job.id: job for job in known}  # no call of these has been taken
        self.unclaimed = self._unclaimed.values()
        self._known = set(self._unclaimed)
        self._unclaimed_per_function = Counter(job.function_key for job in self.unclaimed)
        self._taken_whole: set[JobId] = set()
        self._calls: dict[bytes, dict[bytes, deque[tuple[Job, int]]]] = {}  # by function, arguments
        self._repeats: Counter[bytes] = Counter()  # by content, the repeat to try next
        self._inputs: dict[JobId, bytes] = {}  # of the jobs in `_calls`

    def plan(self, name: str, block: B, needs: Needs | None) -> Plan | None:
        """Returns None if it needs a `Lookup` of the block's function. Then `learn`, and retry."""
        key = block.function_key
        if self._unclaimed and self._next_id(block) in self._unclaimed:
            return self.whole(name, block, needs)
        if self._unclaimed_per_function[key] and key not in self._calls:
            return None
        matches = self._match(block) if self._calls.get(key) else {}
        rest = [at for at in range(block.count) if at not in matches] if matches else None
        order = None
        if rest is None:
            self._on_new_calls(name, block, self.unclaimed, self._inputs)
            return self.whole(name, block, needs)
        if rest:
            remainder = block.subset(rest)
            self._on_new_calls(name, remainder, self.unclaimed, self._inputs)
            order = self.whole(name, remainder, needs).order
            assert order
            matches.update({at: (order.job, index) for index, at in enumerate(rest)})
        pieces: list[tuple[Job, int, int, int]] = []
        for at, (job, index) in sorted(matches.items(), key=lambda match: match[0]):
            if pieces and pieces[-1][0] is job and pieces[-1][2] == index:
                pieces[-1] = job, pieces[-1][1], index + 1, pieces[-1][3]
            else:
                pieces.append((job, index, index + 1, at))
        return Plan(order, pieces)

    def whole(self, name: str, block: B, needs: Needs | None) -> Plan:
        """One job for the block, with no matching of single calls."""
        job_id = self._next_id(block)
        self._repeats[content_of(block)] += 1
        if self._claim(job_id):
            self._taken_whole.add(job_id)
        return whole_plan(job_id, name, block, needs)

    def learn(self, function_key: bytes, found: Answer) -> None:
        if function_key in self._calls:
            return
        calls = self._calls[function_key] = {}
        jobs = {job.id: (job, self._call_keys(job.inputs)) for job in found.jobs}
        self._inputs.update((job.id, job.inputs) for job in found.jobs)
        for span in found.spans:
            job, keys = jobs[span.job]
            for index in range(span.start, span.stop):
                calls.setdefault(keys[index], deque()).append((job, index))

    def repeats(self, content: bytes) -> int:
        """How many equal blocks there have been, under this script or an earlier one."""
        number = self._repeats[content]
        while _job_id(content, number) in self._known:
            number += 1
        return number

    def supersede(self, content: bytes, repeats: int) -> None:
        """No call of the first `repeats` equal blocks will be taken."""
        for number in range(repeats):
            if (job_id := _job_id(content, number)) in self._known:
                self._claim(job_id)
                self._taken_whole.add(job_id)
        self._repeats[content] = max(repeats, self._repeats[content])

    def _next_id(self, block: B) -> JobId:
        """Equal blocks are numbered. This is the first number whose job is new or unclaimed."""
        content = content_of(block)
        while True:
            job_id = _job_id(content, self._repeats[content])
            known = self._unclaimed.get(job_id)
            if known.is_whole if known else job_id not in self._known:
                return job_id
            self._repeats[content] += 1

    def _claim(self, job_id: JobId) -> bool:
        if known := self._unclaimed.pop(job_id, None):
            self._unclaimed_per_function[known.function_key] -= 1
            self._inputs.pop(job_id, None)
        return known is not None

    def _match(self, block: B) -> dict[int, tuple[Job, int]]:
        calls, matches = self._calls[block.function_key], {}
        for at, key in enumerate(self._call_keys(block.inputs)):
            candidates = calls.get(key)
            while candidates and at not in matches:
                job, index = candidates.popleft()
                if job.id not in self._taken_whole:
                    self._claim(job.id)
                    matches[at] = job, index
            if not candidates:
                calls.pop(key, None)
        return matches
