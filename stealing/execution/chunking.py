"""Sizes chunks from measured call times, so that cheap calls need no `chunksize`.

A call is *quick* if several fit into a chunk, and *brief* if it runs alone but the next should be
waiting in the worker. It is *bulky* if its results come so fast that the script cannot hold those
that are out of order.
"""

import math
from collections.abc import Callable, Iterable

from cachetools import FIFOCache

from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.settings import EXECUTION, STEALING

MAX_CHUNK_RANGES = 256
MAX_FUNCTIONS = 1024
_QUICKEST_CALL_S = 1e-8


class Chunker:
    def __init__(self, workers: int, brief_s: float, has_thieves: bool = False) -> None:
        self._has_thieves = has_thieves
        self._brief_s = brief_s
        self._workers = workers
        # By the function's name, since closures differ at each submit.
        self._call_s: FIFOCache[str, float] = FIFOCache(MAX_FUNCTIONS)
        self._portions: FIFOCache[str, int] = FIFOCache(MAX_FUNCTIONS)  # of the bulky ones

    def measure(self, job: Job, calls: int, seconds: float, result_bytes: int = 0) -> None:
        """A slower time replaces the estimate, and a faster one moves it half the way."""
        each_s = max(
            max(seconds, result_bytes / EXECUTION.result_bytes_per_s) / calls, _QUICKEST_CALL_S
        )
        self._call_s[job.name] = max(each_s, (each_s + self._call_s.get(job.name, each_s)) / 2)
        if result_bytes:
            self.weigh(job, calls, seconds, result_bytes)

    def weigh(self, job: Job, calls: int, seconds: float, result_bytes: int) -> None:
        """Learns whether calls are bulky, from a result of this peer or of another."""
        if result_bytes >= max(calls * STEALING.bulky_bytes, seconds * STEALING.bulky_bytes_per_s):
            self._portions[job.name] = -(-STEALING.portion_bytes * calls // result_bytes)
        elif self._portions:
            self._portions.pop(job.name, None)

    def portion(self, job: Job) -> int:
        """How many calls of a bulky job a thief gets for each CPU, or 0 if there is no limit.

        They are stolen from the front, so that their results reach the script about in order.
        """
        calls = self._portions.get(job.name, 0)
        return calls if job.count > calls and not job.needs else 0

    def is_quick(self, queued: Range) -> bool:
        return (
            not queued.strikes
            and self._call_s.get(queued.job.name, EXECUTION.chunk_s) < EXECUTION.chunk_s
        )

    def is_worth_stealing(self, queued: Range) -> bool:
        """Whether one such call takes longer than it takes to hand it to another worker."""
        return self._call_s.get(queued.job.name, math.inf) >= EXECUTION.worth_stealing_s

    def is_brief(self, queued: Range) -> bool:
        plain = not queued.strikes and not queued.job.needs
        return plain and self._call_s.get(queued.job.name, self._brief_s) < self._brief_s

    def expected_s(self, ranges: Iterable[Range]) -> float:
        return sum(len(each) * self._call_s.get(each.job.name, 0.0) for each in ranges)

    def cut(
        self, queue: RangeDeque, first: Range, joins: Callable[[Range], bool], sent: int = 0
    ) -> list[Range]:
        """Takes a chunk that begins with `first`, and goes on while the front range `joins`.

        It is for a worker that has been `sent` so many calls before.
        """
        if not self.is_quick(first) or first.job.calls_left(sent) <= 1:
            return [queue.take(first, 1)]
        takers = self._workers + (self._has_thieves and self.is_worth_stealing(first))
        share = -(-queue.calls // takers)
        left_s = min(
            max(EXECUTION.chunk_s, share * self._call_s[first.job.name] / EXECUTION.plenty_chunks),
            EXECUTION.long_chunk_s,
        )
        chunk: list[Range] = []
        queued = first
        while calls := min(share, int(left_s / self._call_s[queued.job.name])):
            chunk.append(taken := queue.take(queued, min(calls, queued.job.calls_left(sent))))
            sent += len(taken)
            share = min(share - len(taken), queued.job.calls_left(sent))
            left_s = max(0.0, left_s - len(taken) * self._call_s[queued.job.name])
            if taken is not queued or not queue.calls or len(chunk) == MAX_CHUNK_RANGES:
                break
            queued = queue.front()
            if not (self.is_quick(queued) and joins(queued)) or queued.job.calls_left(sent) <= 0:
                break
        return chunk
