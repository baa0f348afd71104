"""Names jobs, and matches their calls with those that the ledger knows.

The ledger holds a list of results for each function and arguments, and one execution of the script
takes each at most once. So a hundred equal calls of a random function are a hundred draws.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from swimpool.capture.calls import Block, call_keys
from swimpool.script.replay.divergence import Divergence
from swimpool.script.replay.state import ReplayState
from swimpool.script.sender import Order
from swimpool.stealing.ids import JobId, digest
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.client import Answer, KnownJob
from swimpool.stealing.resources import Needs


@dataclass(slots=True)
class Plan:
    """Where a block's results come from."""

    order: Order | None  # for the calls that were not matched one by one
    pieces: list[tuple[Job, int, int, int]]  # a job's calls [start, stop), and where in the block


def whole_plan(job_id: JobId, name: str, block: Block, needs: Needs | None) -> Plan:
    blobs = tuple(block.blobs)
    job = Job(
        job_id, name, block.count, block.function, block.inputs, blobs, block.function_key, needs
    )
    return Plan(Order(job, block.blobs), [(job, 0, block.count, 0)])


class Replay:
    def __init__(self, known: Iterable[KnownJob], state: ReplayState) -> None:
        self._divergence = Divergence(state.records)
        self._untouched = {job.id: job for job in known}
        self._known = set(self._untouched)
        self._left = Counter(job.function_key for job in self._untouched.values())
        self._taken_whole: set[JobId] = set()
        self._calls: dict[bytes, dict[bytes, deque[tuple[Job, int]]]] = {}  # by function, arguments
        self._repeats: Counter[bytes] = Counter()
        self._inputs: dict[JobId, bytes] = {}  # of the jobs in `_calls`

    def plan(self, name: str, block: Block, needs: Needs | None) -> Plan | None:
        """None means that `learn` must first be told the known calls of the block's function."""
        key = block.function_key
        self._divergence.outline(name, block, self._untouched.values())
        if self._untouched and self._next_id(block) in self._untouched:
            return self._whole(name, block, needs)
        if self._left[key] and key not in self._calls:
            return None
        matches = self._match(block) if self._calls.get(key) else {}
        rest = [at for at in range(block.count) if at not in matches] if matches else None
        order = None
        if rest is None:
            self._warn(name, block)
            return self._whole(name, block, needs)
        if rest:
            self._warn(name, remainder := block.subset(rest))
            order = self._whole(name, remainder, needs).order
            assert order
            matches.update({at: (order.job, index) for index, at in enumerate(rest)})
        pieces: list[tuple[Job, int, int, int]] = []
        for at, (job, index) in sorted(matches.items(), key=lambda match: match[0]):
            if pieces and pieces[-1][0] is job and pieces[-1][2] == index:
                pieces[-1] = job, pieces[-1][1], index + 1, pieces[-1][3]
            else:
                pieces.append((job, index, index + 1, at))
        return Plan(order, pieces)

    def learn(self, function_key: bytes, found: Answer) -> None:
        if function_key in self._calls:
            return
        calls = self._calls[function_key] = {}
        jobs = {job.id: (job, call_keys(job.inputs)) for job in found.jobs}
        self._inputs.update((job.id, job.inputs) for job in found.jobs)
        for span in found.spans:
            job, keys = jobs[span.job]
            for index in range(span.start, span.stop):
                calls.setdefault(keys[index], deque()).append((job, index))

    def _next_id(self, block: Block) -> JobId:
        """The first repeat of this content that this execution has not used any of."""
        content = digest(block.function_key, block.inputs_key)
        while True:
            job_id = digest(content, self._repeats[content].to_bytes(8))
            if job_id in self._untouched or job_id not in self._known:
                return job_id
            self._repeats[content] += 1

    def _whole(self, name: str, block: Block, needs: Needs | None) -> Plan:
        job_id = self._next_id(block)
        self._repeats[digest(block.function_key, block.inputs_key)] += 1
        if self._touch(job_id):
            self._taken_whole.add(job_id)
        return whole_plan(job_id, name, block, needs)

    def _touch(self, job_id: JobId) -> bool:
        if known := self._untouched.pop(job_id, None):
            self._left[known.function_key] -= 1
            self._inputs.pop(job_id, None)
        return known is not None

    def _match(self, block: Block) -> dict[int, tuple[Job, int]]:
        calls, matches = self._calls[block.function_key], {}
        for at, key in enumerate(call_keys(block.inputs)):
            candidates = calls.get(key)
            while candidates and at not in matches:
                job, index = candidates.popleft()
                if job.id not in self._taken_whole:
                    self._touch(job.id)
                    matches[at] = job, index
            if not candidates:
                calls.pop(key, None)
        return matches

    def _warn(self, name: str, block: Block) -> None:
        self._divergence.on_new_calls(name, block, self._untouched.values(), self._inputs)
