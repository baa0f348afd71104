"""What a notebook remembers of a map, in case it is interrupted and then run again."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from swimpool.script.session import Piece
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import Outcome, Span, weight_bytes
from swimpool.stealing.ledger.state import Accepted

MAX_KEPT_BYTES = 128 << 20  # of one map's results; any more would be computed again


class MapLog:
    def __init__(self) -> None:
        self._blocks: defaultdict[bytes, deque[list[Piece]]] = defaultdict(deque)  # by content
        self._results: defaultdict[JobId, list[Accepted]] = defaultdict(list)
        self._room_bytes = MAX_KEPT_BYTES

    def add_block(self, content: bytes, pieces: list[Piece]) -> None:
        self._blocks[content].append(pieces)

    def take_block(self, content: bytes) -> list[Piece] | None:
        return equal.popleft() if (equal := self._blocks.get(content)) else None

    def spans(self) -> list[Span]:
        """The calls of the blocks that have not been taken."""
        blocks = (pieces for equal in self._blocks.values() for pieces in equal)
        return [Span(job.id, start, stop) for pieces in blocks for job, start, stop, _ in pieces]

    def add_result(self, accepted: Accepted) -> None:
        """A failure is not kept, so that its call is tried again."""
        size_bytes = weight_bytes(accepted.result)
        if accepted.result.outcome is Outcome.RETURNED and size_bytes <= self._room_bytes:
            self._room_bytes -= size_bytes
            self._results[accepted.result.job].append(accepted)

    def results(self, job: JobId, calls: IntervalSet) -> Iterator[Accepted]:
        for accepted in list(self._results.get(job, ())):
            if parts := tuple(part for whole in accepted.parts for part in calls.within(*whole)):
                yield replace(accepted, parts=parts)
