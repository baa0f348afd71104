"""The calls of a run with their results. Only their places are in memory, not their contents."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from swimpool.capture.describing import describe_call
from swimpool.capture.errors import error_summary
from swimpool.capture.inputs import Inputs, unpack
from swimpool.capture.stored import MissingBlob
from swimpool.capture.viewer import Viewer, unreadable
from swimpool.errors import failure_of
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.claims import Claim
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.entries import (
    Blob,
    Crashed,
    Entry,
    Job,
    Outcome,
    Place,
    Recorded,
    Result,
    Started,
    Wanted,
)
from swimpool.stealing.ledger.history import Joined
from swimpool.stealing.ledger.state import Ledger
from swimpool.store.ledger_reader import read_body, read_entry
from swimpool.text import call_id
from swimpool.views.runs import Run, open_directory

MAX_VIEWERS = 32
MAX_NAMED = 5


@dataclass(frozen=True, slots=True)
class Call:
    """One call that has ended. If it has failed, it has an `error` and no `result`."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    id: str = field(default="", compare=False)
    error: str | None = None  # such as "ValueError: too cold"


def results(
    run: str | os.PathLike[str] | None = None, *, all_launches: bool = False, failed: bool = False
) -> Iterator[Call]:
    """The calls of a run that have returned so far, in the order in which they were asked for.

    Each has `function` (its name), `args`, `kwargs`, `result` and `id`. The run may be live or
    incomplete; by default it is the newest in this folder. None of the script's code is needed or
    run: an instance of one of its classes comes as a stand-in with the same attributes.

    `all_launches` adds what only earlier launches asked for, such as the results of older code.
    `failed` adds the calls that have failed in the latest launch, each with its `error` as text.
    """
    return Index(open_directory(run)).calls(all_launches, failed)


class Index:
    """The run as it was when this was made, and as a seed of its latest launch would read it."""

    def __init__(self, run: Run) -> None:
        self.directory = run.directory
        self.ledger = Ledger()
        self.members: dict[PeerId, Member] = {}
        self.suspects: dict[tuple[JobId, int], dict[str, None]] = {}  # hosts, by call
        self._asked: dict[JobId, None] = {}  # by the latest launch, in its order
        self._places: dict[bytes, Place] = {}  # of jobs and blobs
        self._viewer = lru_cache(MAX_VIEWERS)(
            lambda function: Viewer(function, self.blob, run.directory.path)
        )
        claim = run.likely_claim()
        self.end = claim.end if claim else None
        latest = claim.launch.id if claim else None
        for stored, place, launch in run.walk(claim):
            match stored:
                case Claim(seed=member) | Joined(member=member):
                    self.members[member.id] = member
                case Blob():
                    self._places[stored.id] = place
                case _ if isinstance(stored, Entry) and not isinstance(stored, Recorded):
                    self._enter(stored, place, launch == latest)

    def jobs(self, all_launches: bool = False) -> Iterator[Job]:
        """Without their inputs."""
        earlier = [job for job in self.ledger.jobs if job not in self._asked] * all_launches
        states = (self.ledger.jobs[job] for job in (*earlier, *self._asked))
        return (state.job for state in states if state.job)

    def pieces(self, job: Job, all_launches: bool = False) -> list[tuple[int, int, Result]]:
        """The accepted result of each range of its calls, in order and without the body."""
        state = self.ledger.jobs[job.id]
        found = [
            (start, stop, accepted.result)
            for accepted in state.undelivered
            for part in accepted.parts
            for start, stop in ([part] if all_launches else state.asked.within(*part))
        ]
        return sorted(found, key=lambda piece: piece[0])

    def count(self, *, returned: bool, all_launches: bool = False) -> int:
        return sum(
            stop - start
            for job in self.jobs(all_launches)
            for start, stop, result in self.pieces(job, all_launches)
            if (result.outcome is Outcome.RETURNED) is returned
        )

    def inputs(self, job: Job) -> bytes:
        return read_body(self.directory, self._places[job.id])

    def body(self, result: Result) -> bytes:
        assert result.place
        return read_body(self.directory, result.place)

    def calls(self, all_launches: bool = False, failed: bool = False) -> Iterator[Call]:
        for job in self.jobs(all_launches):
            pieces = self.pieces(job, all_launches)
            pieces = [piece for piece in pieces if failed or piece[2].outcome is Outcome.RETURNED]
            if not pieces:
                continue
            inputs, viewer = self._unpacked(job), self._viewer(job.function)
            for start, stop, result in pieces:
                body, error, values = self.body(result), None, [None] * (stop - start)
                if result.outcome is Outcome.RETURNED:
                    values = viewer.values(body, result.stop - result.start)
                    values = values[start - result.start : stop - result.start]
                else:
                    error = error_line(job, result, body)
                rows = zip(viewer.arguments(inputs, start, stop), values, strict=True)
                for at, ((args, kwargs), value) in enumerate(rows, start):
                    yield Call(job.name, args, kwargs, value, call_id(job.id, at), error)

    def parents(self, job: Job) -> tuple[str, ...]:
        """The call that has submitted it, and so on up to the script's, each such as `f(3)`."""
        found = []
        while (call := job.parent) and (state := self.ledger.jobs.get(call.job)) and state.job:
            job = state.job
            found.append(describe_call(job.name, self.inputs(job), call.start))
        return tuple(found)

    def find(self, given: str) -> tuple[Job, int]:
        """The call that has this id, in any launch."""
        if not (found := re.fullmatch(r"\[?([0-9a-f]{4,})-(\d{1,12})\]?", given.strip().lower())):
            raise ValueError(
                f"{given!r} is no id of a call, which looks like 3fa9c2d1-17. `swimpool failures` "
                "and `swimpool results --ids` show them."
            )
        index = int(found[2])
        jobs = [j for j in self.jobs(True) if j.id.hex().startswith(found[1]) and index < j.count]
        if not jobs:
            raise ValueError(
                f"the run in {self.directory.path} has no call {given}. If it is of another run, "
                "name that."
            )
        if len(jobs) > 1:
            longer = (f"{job.id[:8].hex()}-{index} ({job.name})" for job in jobs[:MAX_NAMED])
            raise ValueError(f"several calls have that id. Give one of {', '.join(longer)}.")
        return jobs[0], index

    def blob(self, name: BlobId) -> bytes:
        if name not in self._places:
            raise MissingBlob("the record that held this value is damaged")
        return read_body(self.directory, self._places[name])

    def blobs(self, job: Job) -> dict[BlobId, bytes]:
        """All that a worker needs for its calls."""
        whole = read_entry(self.directory, self._places[job.id])
        assert isinstance(whole, Job)
        return {name: self.blob(name) for name in whole.blobs}

    def _enter(self, entry: Entry, place: Place, ours: bool) -> None:
        asked = None
        if isinstance(entry, Result):
            entry = replace(entry, body=b"", place=place)
            if entry.outcome is not Outcome.LOST:
                self.suspects.pop((entry.job, entry.start), None)
        elif isinstance(entry, Job):
            asked, self._places[entry.id] = entry.id, place
            entry = replace(entry, inputs=b"", blobs=())
        elif isinstance(entry, Wanted):
            asked = entry.span.job
        elif isinstance(entry, Started | Crashed) and ours:
            self.suspects.setdefault((entry.span.job, entry.span.start), {})[entry.host] = None
        if ours and asked:
            self._asked[asked] = None
        self.ledger.replay((entry,), this_launch=ours)

    def _unpacked(self, job: Job) -> Inputs:
        try:
            return unpack(self.inputs(job))
        except ImportError as error:  # they are rows of an array, and NumPy is missing
            return Inputs(job.count, [[unreadable(error)] * job.count])


def error_line(job: Job, failed: Result, body: bytes) -> str:
    """Such as `ValueError: too cold`."""
    if failed.outcome is Outcome.RAISED:
        return error_summary(body)
    kind = type(failure_of(job, failed.start, failed.outcome, body)).__name__
    return f"{kind}: the call {body.decode(errors='replace')}".partition("\n")[0]
