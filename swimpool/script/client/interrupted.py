"""What a notebook remembers of its calls, in case their cell is interrupted and then run again.

Jupyter interrupts a kernel before it restarts it. So an interrupt withdraws nothing: the map's
calls go on until other work is submitted.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from swimpool.script.mapping import Mapping
from swimpool.script.results import Sink
from swimpool.script.routing import Piece
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Outcome, Span, weight_bytes

MAX_INTERRUPTED_MAPS = 4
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


class MapLogs:
    def __init__(self) -> None:
        self._of_sink: WeakKeyDictionary[Sink, MapLog] = WeakKeyDictionary()
        self._of_job: WeakValueDictionary[JobId, MapLog] = WeakValueDictionary()
        self._interrupted: deque[MapLog] = deque(maxlen=MAX_INTERRUPTED_MAPS)
        self._going_on: list[MapLog] = []  # those of them whose calls have not been cancelled

    def of(self, sink: Sink) -> MapLog | None:
        """A buffered map has none, since it may never end."""
        if isinstance(sink, Mapping) and not sink.is_buffered:
            return self._of_sink.setdefault(sink, MapLog())
        return None

    def expect(self, log: MapLog, pieces: list[Piece]) -> None:
        self._of_job.update((job.id, log) for job, *_ in pieces)

    def on_result(self, accepted: Accepted) -> None:
        if log := self._of_job.get(accepted.result.job):
            log.add_result(accepted)

    def on_end(self, sink: Sink, *, interrupted: bool) -> bool:
        """Returns whether its calls go on."""
        if (log := self._of_sink.pop(sink, None)) and interrupted:
            self._interrupted.append(log)
            self._going_on.append(log)
        return bool(log and interrupted)

    def take_block(self, content: bytes) -> tuple[MapLog, list[Piece]] | None:
        """An equal block of the latest interrupted map that has one."""
        found = ((log, log.take_block(content)) for log in reversed(self._interrupted))
        return next(((log, pieces) for log, pieces in found if pieces), None)

    def take_unwanted(self) -> list[Span]:
        """The calls of interrupted maps that nothing has taken up."""
        logs, self._going_on = self._going_on, []
        return [span for log in logs for span in log.spans()]


class CellFutures:
    """The futures of the last cell that was interrupted, as far as they are still in use."""

    def __init__(self) -> None:
        self._of_cell: defaultdict[object, deque[ref[Future[Any]]]] = defaultdict(deque)
        self._interrupted: dict[object, deque[ref[Future[Any]]]] = {}

    def add(self, call: object, future: Future[Any]) -> None:
        self._of_cell[call].append(ref(future))

    def after_cell(self, interrupted: bool) -> None:
        if self._of_cell:
            self._interrupted = self._of_cell if interrupted else {}
            self._of_cell = defaultdict(deque)

    def take(self, call: object) -> Future[Any] | None:
        """One that is under way, or has returned a value."""
        future = equal.popleft()() if (equal := self._interrupted.get(call)) else None
        has_failed = future and future.done() and (future.cancelled() or future.exception())
        return None if has_failed else future
