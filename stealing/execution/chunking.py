"""Sizes chunks from measured call times, so that cheap calls need no `chunksize`."""

from collections.abc import Callable, Iterable

from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.ranges import Range

CHUNK_S = 0.01  # larger chunks cost less to hand out, and balance worse
LONG_CHUNK_S = 0.04  # while plenty is left; a death loses the results of a chunk
PLENTY = 4  # chunks for each worker
BRIEF_S = 0.25  # beside longer calls, a worker's wait for its next one does not count
RESULT_BYTES_PER_S = 256 << 20  # no call counts as quicker, which bounds the results of a chunk
# Calls are bulky if each returns so much, and so fast that a script cannot hold early results.
BULKY_BYTES = 64 << 10
BULKY_BYTES_PER_S = 16 << 20
PORTION_BYTES = 8 << 20  # of their results, for each CPU of a thief
MAX_CHUNK_RANGES = 256
MAX_FUNCTIONS = 1024
_QUICKEST_CALL_S = 1e-8


class Chunker:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._call_s: dict[str, float] = {}  # by name, since closures differ at each submit
        self._portions: dict[str, int] = {}  # of the bulky ones

    def measure(self, job: Job, calls: int, seconds: float, result_bytes: int = 0) -> None:
        """A slowdown is believed at once, a speed-up by halves."""
        if len(self._call_s) >= MAX_FUNCTIONS and job.name not in self._call_s:
            del self._call_s[next(iter(self._call_s))]
        each_s = max(max(seconds, result_bytes / RESULT_BYTES_PER_S) / calls, _QUICKEST_CALL_S)
        self._call_s[job.name] = max(each_s, (each_s + self._call_s.get(job.name, each_s)) / 2)
        if result_bytes:
            self.weigh(job, calls, seconds, result_bytes)

    def weigh(self, job: Job, calls: int, seconds: float, result_bytes: int) -> None:
        """Learns whether calls are bulky, from a result of this peer or of another."""
        if result_bytes >= max(calls * BULKY_BYTES, seconds * BULKY_BYTES_PER_S):
            self._portions[job.name] = -(-PORTION_BYTES * calls // result_bytes)
            if len(self._portions) > MAX_FUNCTIONS:
                del self._portions[next(iter(self._portions))]
        elif self._portions:
            self._portions.pop(job.name, None)

    def portion(self, job: Job) -> int:
        """How many calls of a bulky job a thief gets for each CPU, or 0 if there is no limit.

        They are stolen from the front, so that their results reach the script about in order.
        """
        calls = self._portions.get(job.name, 0)
        return calls if job.count > calls and not job.needs else 0

    def is_quick(self, queued: Range) -> bool:
        return not queued.doubt and self._call_s.get(queued.job.name, CHUNK_S) < CHUNK_S

    def is_brief(self, queued: Range) -> bool:
        """Whether the next call should be waiting, though each is a chunk by itself."""
        plain = not queued.doubt and not queued.job.needs
        return plain and self._call_s.get(queued.job.name, BRIEF_S) < BRIEF_S

    def expected_s(self, ranges: Iterable[Range]) -> float:
        return sum(len(each) * self._call_s.get(each.job.name, 0.0) for each in ranges)

    def cut(self, queue: RangeDeque, first: Range, joins: Callable[[Range], bool]) -> list[Range]:
        """Takes a chunk that begins with `first`, and goes on while the front range `joins`."""
        if not self.is_quick(first):
            return [queue.take(first, 1)]
        share = -(-queue.calls // self._workers)
        left_s = min(max(CHUNK_S, share * self._call_s[first.job.name] / PLENTY), LONG_CHUNK_S)
        chunk: list[Range] = []
        queued = first
        while calls := min(share, int(left_s / self._call_s[queued.job.name])):
            chunk.append(taken := queue.take(queued, calls))
            share -= len(taken)
            left_s = max(0.0, left_s - len(taken) * self._call_s[queued.job.name])
            if taken is not queued or not queue.calls or len(chunk) == MAX_CHUNK_RANGES:
                break
            queued = queue.front()
            if not (self.is_quick(queued) and joins(queued)):
                break
        return chunk
