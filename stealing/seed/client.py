"""What this peer's script has asked for. It outlasts a term: a deposed seed may be seed again.

Requests wait here until the peer is the seed, and its `ScriptService` takes them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.wire import Member
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.intervals import Interval, IntervalSet
from swimpool.stealing.ledger.entries import Job, Span
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.client import (
    Answer,
    Finish,
    KnownJob,
    Lead,
    Lookup,
    Request,
    Submit,
)
from swimpool.stealing.protocol.events import Congested
from swimpool.stealing.protocol.messages import Leadership


@dataclass(slots=True)
class Want:
    job: Job
    calls: IntervalSet  # neither delivered nor cancelled
    whole: bool  # the script submitted the job itself, and will not come back to it


class Client:
    Input: TypeAlias = Request | Congested

    def __init__(self) -> None:
        self._inbox: deque[Request] = deque()
        self._pinned: set[BlobId] = set()  # the script counts on the peer to have these
        self._known: dict[bytes, dict[JobId, tuple[Job, list[Span]]]] = {}  # by function key
        self._known_by_id: dict[JobId, Job] = {}
        self.began_in = 0  # the term in which the script passed `Pool()`
        self.wants: dict[JobId, Want] = {}
        self.finish: Finish | None = None
        self.congested = False

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Congested):
            self.congested = event.active
        else:
            self._inbox.append(event)

    def requests(self, are_ready: Callable[[Iterable[JobId]], bool]) -> Iterator[Request]:
        """It stops before one whose jobs are not ready."""
        while self._inbox and are_ready(self._jobs_of(self._inbox[0])):
            request = self._inbox.popleft()
            if isinstance(request, Finish):
                self.finish = request
            yield request

    def needed_blobs(self) -> set[BlobId]:
        return self._pinned.union(*(want.job.blobs for want in self.wants.values()))

    def begin(self, leadership: Leadership, ledger: Ledger, *, interactive: bool = False) -> Lead:
        """The script starts. It may reuse the calls that the ledger knows now.

        A replay must see all as it was. A person who runs a cell wants the newest of equal calls,
        and another try at those that failed.
        """
        self.began_in = leadership.term
        jobs = []
        for job_id, state in reversed(ledger.jobs.items()) if interactive else ledger.jobs.items():
            if (job := state.job) and not job.parent:
                calls = IntervalSet([*state.done, *state.pending])
                for start, stop in state.undelivered_failures() if interactive else ():
                    calls.remove(start, stop)
                spans = [Span(job_id, start, stop) for start, stop in calls]
                self._known.setdefault(job.function_key, {})[job_id] = job, spans
                self._known_by_id[job_id] = job
                is_whole = not interactive or len(calls) == job.count
                asked, pending = bool(state.asked), len(state.pending)
                jobs.append(KnownJob(job_id, job.name, job.function_key, asked, pending, is_whole))
        recorded = tuple(ledger.recorded.values())
        return Lead(leadership.term, tuple(jobs), recorded, leadership.launch.id)

    def look_up(self, lookup: Lookup) -> Answer:
        found = self._known.get(lookup.function_key, {}).values()
        spans = tuple(span for _, spans in found for span in spans)
        return Answer(lookup.token, spans, tuple(job for job, _ in found))

    def forget(self, lost: Span) -> None:
        """The ledger no longer has the results of these calls."""
        if job := self._known_by_id.get(lost.job):
            _, spans = self._known[job.function_key][job.id]
            calls = IntervalSet((span.start, span.stop) for span in spans)
            calls.remove(lost.start, lost.stop)
            spans[:] = (Span(job.id, start, stop) for start, stop in calls)

    def add(self, submit: Submit) -> Iterator[tuple[Job, list[Interval], bool]]:
        """Yields each job with its calls that are wanted now, and whether it is wanted whole."""
        self._pinned.update(blob.id for blob in submit.blobs)
        for job in submit.jobs:
            self.wants[job.id] = Want(job, IntervalSet([(0, job.count)]), True)
            if self._known_by_id.pop(job.id, None):
                self._known[job.function_key].pop(job.id, None)
            yield job, [(0, job.count)], True
        by_job: dict[JobId, list[Interval]] = {}
        for span in submit.spans:
            by_job.setdefault(span.job, []).append((span.start, span.stop))
        for job_id, parts in by_job.items():
            job = self._known_by_id[job_id]
            want = self.wants.setdefault(job_id, Want(job, IntervalSet(), False))
            for start, stop in parts:
                want.calls.add(start, stop)
            yield job, parts, False
        self._pinned.difference_update(submit.forget)

    def remove(self, want: Want, parts: Iterable[Interval]) -> bool:
        """These are delivered or cancelled. Returns whether the job will never be wanted again."""
        for start, stop in parts:
            want.calls.remove(start, stop)
        if want.calls:
            return False
        del self.wants[want.job.id]
        return want.whole

    def _jobs_of(self, request: Request) -> Iterator[JobId]:
        if isinstance(request, Submit):
            yield from (job.id for job in request.jobs)
            yield from (span.job for span in request.spans)
        elif isinstance(request, Lookup):
            yield from self._known.get(request.function_key, ())
