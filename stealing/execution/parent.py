"""A call that has submitted calls of its own, as its peer sees it."""

import math
from dataclasses import dataclass, field, replace

from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Job, Span
from swimpool.stealing.protocol.ranges import Range


@dataclass(eq=False, slots=True)
class Parent:
    call: Range
    missing: dict[JobId, tuple[Job, IntervalSet]] = field(default_factory=dict)  # results
    arrived: list[Accepted] = field(default_factory=list)  # and not yet passed to its worker
    last_blobs: tuple[BlobId, ...] = ()  # of its latest child. Its worker counts on these
    # While it waits:
    awaited: Span | None = None  # or else any child
    lends_worker: bool = False
    is_impatient: bool = False
    timed_from: float = math.inf
    start_mark: tuple[tuple[int, int], float] | None = None  # and until when that is awaited

    @property
    def can_go_on(self) -> bool:
        if self.is_impatient or not self.missing:
            return True
        if self.awaited is None:
            return bool(self.arrived)
        job = self.missing.get(self.awaited.job)
        return job is None or self.awaited.start not in job[1]

    @property
    def timeout_at(self) -> float:
        needs = self.call.job.needs
        return self.timed_from + needs.timeout_s if needs else math.inf

    def missing_spans(self) -> list[Span]:
        return [Span(job, *part) for job, (_, calls) in self.missing.items() for part in calls]

    def expect(self, job: Job, start: int, stop: int) -> None:
        self.missing.setdefault(job.id, (job, IntervalSet()))[1].add(start, stop)

    def take(self, accepted: Accepted) -> None:
        """Keeps what it lacks of a result."""
        job = accepted.result.job
        calls = self.missing[job][1]
        if parts := tuple(part for whole in accepted.parts for part in calls.within(*whole)):
            whole = parts == accepted.parts
            self.arrived.append(accepted if whole else replace(accepted, parts=parts))
            for part in parts:
                self.forget(job, *part)

    def forget(self, job: JobId, start: int, stop: int) -> None:
        if known := self.missing.get(job):
            known[1].remove(start, stop)
            if not known[1]:
                del self.missing[job]
