"""What a peer knows of one of its workers."""

import math
from collections import deque
from dataclasses import dataclass, field

from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import PLAIN, Size


@dataclass(slots=True, eq=False)
class WorkerState:
    number: int
    threads: int = 1
    gpus: tuple[int, ...] | None = None
    size: Size = PLAIN  # of the calls that it has, or last had
    ready: bool = False  # neither starting nor being killed
    killed: bool = False
    retired: bool = False  # another has taken its place
    stopped_at: float | None = None  # while it is stopped, its calls count as not held here

    # A chunk that is set aside for the worker, while its blobs come and its start is recorded.
    staged: list[Range] = field(default_factory=list)
    start_mark: tuple[int, int] | None = None

    # Calls that the worker has been given and has not finished, in order.
    ranges: deque[Range] = field(default_factory=deque)
    serial: int = 0  # of the first of them
    next_serial: int = 0
    chunks: int = 0
    ends_soon: bool = False  # its chunk should be over so soon that the next should be waiting
    in_stride: bool = False  # when its last chunk ended, the deque had more
    halted: bool = False
    since: float = 0.0  # when the current chunk began
    announced: bool = False  # the seed has been told of the call that it is in
    unwanted: Range | None = None  # the call that it is in, if that has a result already
    timed_from: float = math.inf  # the timeout of that call counts from here
    timed_out: Range | None = None

    deadline: float = math.inf

    @property
    def idle(self) -> bool:
        return self.ready and not self.chunks and not self.staged

    @property
    def busy(self) -> bool:
        return bool(self.chunks or self.staged)

    @property
    def timeout_at(self) -> float:
        """Only once its chunk has turned out slow is it known which call the worker is in."""
        exempt = self.ends_soon or self.killed or self.stopped_at is not None
        if exempt or not self.ranges or not self.ranges[-1].job.needs:
            return math.inf
        return self.timed_from + self.ranges[-1].job.needs.timeout_s

    @property
    def wants_next(self) -> bool:
        return self.ready and self.chunks == 1 and self.ends_soon and not self.halted

    @property
    def calls(self) -> int:
        return sum(map(len, self.ranges))

    def pop_front(self, calls: int) -> Range:
        first = self.ranges[0]
        self.serial += calls
        if calls == len(first):
            return self.ranges.popleft()
        self.ranges[0] = first.part(first.start + calls, first.stop)
        return first.part(first.start, first.start + calls)

    def pop_from(self, serial: int) -> list[Range]:
        """Removes the calls whose serial number is `serial` or higher."""
        surplus = self.calls - max(0, serial - self.serial)
        removed = []
        while surplus > 0:
            last = self.ranges.pop()
            if surplus < len(last):
                self.ranges.append(last.part(last.start, last.stop - surplus))
                last = last.part(last.stop - surplus, last.stop)
            surplus -= len(last)
            removed.append(last)
        return removed[::-1]

    def last_call(self) -> Range:
        last = self.ranges[-1]
        return last.part(last.stop - 1, last.stop)
