"""What the entries of a run add up to.

The state changes only by entries, through `apply` and `replay`. Results and blobs wait here until
they are taken, and a job that the script is done with is retired to save memory.

Invariant: applying a result twice changes nothing, and results may come before their job. So the
files of several seeds, an heir's copy and late reports can all be folded into one ledger.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cachetools import FIFOCache

from swimpool.p2p.record import record
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.intervals import Interval, IntervalSet
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import (
    Aborted,
    Benched,
    Blob,
    Cleared,
    Crashed,
    Entry,
    Job,
    Outcome,
    Place,
    Recorded,
    Refused,
    Remembered,
    Result,
    Retried,
    Saved,
    SeedLeft,
    SetAside,
    Span,
    Started,
    TermBegan,
    Voided,
    Wanted,
    Withdrawn,
)
from swimpool.stealing.ledger.history import Joined
from swimpool.stealing.ledger.job_state import JobState
from swimpool.stealing.ledger.saves import LossRate, Saves
from swimpool.stealing.resources import PLAIN, Size

PEERS_TO_JUDGE_TIME = 3  # if so many lack the time for a call, so will the rest of their launch
WARNING_KEY = b"warning:"  # starts the key of a `Recorded` whose value is a warning, in UTF-8
MAX_WARNINGS = 32  # from one launch
MAX_TIMED_FUNCTIONS = 1024
LONG_RESULT_S = 1.0  # only quick calls share a result, so one that took this long holds a long call


@record
class Reused:
    """The calls of this launch that earlier launches had computed."""

    calls: int
    oldest_unix_s: float  # by the clock of the seed that wrote it


@dataclass(slots=True)
class _Term:
    began: TermBegan
    progress: bool = False
    left: SeedLeft | None = None


class Ledger:
    def __init__(self, *, forgetful: bool = False) -> None:
        """A forgetful ledger keeps no trace of retired jobs. It is for runs with one peer."""
        self.jobs: dict[JobId, JobState] = {}
        self.recorded: dict[bytes, Recorded] = {}
        self.unchecked: dict[JobId, list[Result]] = {}  # their bodies on disk have not been read
        self.warnings: list[str] = []
        self.reused: Reused | None = None
        self.benched: dict[bytes, dict[PeerId, Benched]] = {}
        self.set_aside: dict[tuple[str, str], SetAside] = {}  # by function and host
        self.hosts: dict[PeerId, str] = {}  # of this launch's peers
        self.pending_calls = 0
        self.done_calls = 0  # whichever launch they were for
        self.answered_calls = 0  # those that this launch has asked for, the failed ones included
        self.failed_calls = 0
        self.withdrawals = 0  # how often pending calls have been withdrawn or aborted
        self.script_deaths = 0  # seeds in a row that died with no progress between them
        self.loss_rate = LossRate()
        self.first_peers: set[PeerId] = set()
        self.longest_life_s = 0.0  # of any peer of this launch
        # Of the calls that have returned, by the function's name.
        self.longest_call_s: FIFOCache[str, float] = FIFOCache(MAX_TIMED_FUNCTIONS)
        self._forgetful = forgetful
        self._blob_names: set[BlobId] = set()
        self._blobs: dict[BlobId, Blob] = {}  # those that have not been taken
        self._retired: set[JobId] = set()
        self._with_starts: dict[JobId, JobState] = {}
        self._left_warned: set[PeerId] = set()  # of this launch's peers
        self._accepted = 0
        self._term: _Term | None = None

    def replay(
        self, entries: Iterable[Entry], *, this_launch: bool = True, unix_s: float = 0.0
    ) -> None:
        """Folds in entries stored at `unix_s`. Of another launch, only successes carry over."""
        for entry in entries:
            if this_launch:
                self.apply(entry)
                continue
            match entry:
                case Job():
                    self._state(entry.id).job = entry
                case Result(outcome=Outcome.RETURNED):
                    self._inherit(entry, unix_s)
                case Blob() | Recorded(lasting=True) | Remembered() | Voided():
                    self.apply(entry)

    def load_blobs(self, read: Callable[[Place], bytes]) -> None:
        """Brings the blobs of pending calls into memory.

        A job whose blob was in a damaged record lies dormant until a script sends it again.
        """
        for job_id, state in self.jobs.items():
            if state.pending and state.job:
                if not all(name in self._blob_names for name in state.job.blobs):
                    self.apply(Withdrawn(Span(job_id, 0, state.job.count)))
                    continue
                for name in state.job.blobs:
                    if (blob := self._blobs.get(name)) and blob.place:
                        self._blobs[name] = Blob(name, read(blob.place))

    def take_blobs(self) -> list[Blob]:
        """Hands over the blobs that are in memory."""
        blobs, self._blobs = self._blobs, {}
        return [blob for blob in blobs.values() if not blob.place]

    def take_results(self, job: JobId, take: Callable[[Accepted], bool], start: int = 0) -> None:
        """Offers a job's undelivered results from `start` on, and keeps those not taken whole."""
        waiting = self.jobs[job].undelivered
        waiting[start:] = [accepted for accepted in waiting[start:] if not take(accepted)]

    def lacks_blob(self, name: BlobId) -> bool:
        return name not in self._blob_names and not self._forgetful

    def needed_blobs(self) -> set[BlobId]:
        pending = (state.job for state in self.jobs.values() if state.pending and state.job)
        saves = (each for state in self.jobs.values() for each in state.saves.values())
        states = {blob.id for each in saves for blob in each.states()}
        return states | {name for job in pending for name in job.blobs}

    def started(self) -> Iterator[tuple[Job, Started]]:
        """Recorded starts of calls that have no result."""
        for state in self._with_starts.values():
            if job := state.job:
                yield from ((job, started) for started in state.starts)

    def size_of(self, job: JobId) -> Size:
        state = self.jobs.get(job)
        return state.job.size if state and state.job else PLAIN

    def undone(self, job: JobId, start: int, stop: int) -> list[Interval]:
        if state := self.jobs.get(job):
            return state.done.gaps(start, stop)
        return [] if self._forgetful or job in self._retired else [(start, stop)]

    def needed(self, job: JobId, start: int, stop: int) -> list[Interval]:
        """The calls that are neither done nor aborted."""
        undone, state = self.undone(job, start, stop), self.jobs.get(job)
        if state and state.aborted:
            return [part for each in undone for part in state.aborted.gaps(*each)]
        return undone

    def retire(self, job: JobId) -> None:
        """The script, or the job's parent, has had all that it will ever want of it."""
        if state := self.jobs.pop(job, None):
            self.pending_calls -= len(state.pending)
        self._with_starts.pop(job, None)
        if not self._forgetful:
            self._retired.add(job)

    def apply(self, entry: Entry) -> bool:
        """Returns whether the entry should be logged: false if it is known already."""
        match entry:
            case Result():
                return self._accept(entry) is not None
            case Job():
                state = self._state(entry.id)
                state.job = entry
                self._want(state, 0, entry.count)
                return True
            case Wanted(span):
                return self._want(self._state(span.job), span.start, span.stop)
            case Withdrawn(span):
                self.withdrawals += 1
                return self._unwant(self._state(span.job), span.start, span.stop)
            case Aborted(span):
                self.withdrawals += 1
                return self._abort(span)
            case Voided():
                return self._void(entry)
            case Remembered():
                return self._remember(entry)
            case Blob():
                if news := entry.id not in self._blob_names:
                    self._blob_names.add(entry.id)
                    self._blobs[entry.id] = entry
                return news
            case Recorded() if entry.key.startswith(WARNING_KEY):
                text = entry.value.decode(errors="replace")
                news = text not in self.warnings and len(self.warnings) < MAX_WARNINGS
                if news:
                    self.warnings.append(text)
                return news
            case Recorded():
                news = entry.key not in self.recorded
                if news:
                    self.recorded[entry.key] = entry
                    self._progress()
                return news
            case Benched():
                peers = self.benched.setdefault(entry.what, {})
                news = entry.peer not in peers
                peers[entry.peer] = entry
                return news
            case Started(span) | Crashed(span) | Retried(span) | Refused(span) | Saved(span) if (
                not self.undone(span.job, span.start, span.stop)
            ):
                return False
            case Saved():
                self._save(entry)
                return True
            case Started():
                return entry.peer not in self._left_warned and self._start(entry)
            case Crashed():
                return self._crash(entry)
            case Retried() | Refused():
                return self._add_attempt(entry)
            case SetAside():
                news = self.set_aside.get((entry.function, entry.host)) != entry
                self.set_aside[entry.function, entry.host] = entry
                return news
            case Joined():
                self.hosts[entry.member.id] = entry.member.host
                self.longest_life_s = max(self.longest_life_s, entry.life_s)
                if len(self.first_peers) < PEERS_TO_JUDGE_TIME:
                    self.first_peers.add(entry.member.id)
                return True
            case Cleared(peer, span=Span() as span):
                if known := self.jobs.get(span.job):
                    known.forget_start(span, peer)
                return known is not None
            case Cleared(peer, for_good):
                if for_good:
                    self._left_warned.add(peer)
                return self._clear(peer) or for_good
            case TermBegan():
                return self._begin(entry)
            case SeedLeft():
                if self._term:
                    self._term.left = entry
                return True
            case _:  # the rest of the history
                return True

    def _accept(self, result: Result) -> Accepted | None:
        """The first result of a call wins."""
        parts = self.undone(result.job, result.start, result.stop)
        if not parts:
            return None
        state = self._state(result.job)
        if state.voided and result.voided() in state.voided:
            return None
        state.done.add(result.start, result.stop)
        calls = _count(parts)
        self.done_calls += calls
        self.failed_calls += calls * (result.outcome is not Outcome.RETURNED)
        for part in parts:
            self.answered_calls += _count(state.asked.within(*part))
        self._unwant(state, result.start, result.stop)
        if state.job and state.asked and result.outcome is Outcome.RETURNED:
            self._time(state.job.name, result, state.saves)
        indices = range(result.start, result.stop)
        state.starts.on_done(indices)
        for index in indices if state.retries or state.refusals or state.saves else ():
            state.saves.pop(index, None)
            state.retries.pop(index, None)
            state.refusals.pop(index, None)
        for index in indices if state.remembered else ():
            (state.remembered or {}).pop(index, None)
        if not state.starts:
            self._with_starts.pop(result.job, None)
        self._accepted += 1
        self._progress()
        state.undelivered.append(Accepted(self._accepted, result, tuple(parts)))
        return state.undelivered[-1]

    def _void(self, voided: Voided) -> bool:
        """The calls are undone, but pending only once they are asked for again."""
        span = voided.span
        was_retired = span.job in self._retired and span.job not in self.jobs
        state = self._state(span.job)
        if voided in state.voided:
            return False
        state.voided += (voided,)
        state.undelivered = [each for each in state.undelivered if each.result.voided() != voided]
        others = IntervalSet(part for each in state.undelivered for part in each.parts)
        for start, stop in others.gaps(span.start, span.stop):
            for done in [(start, stop)] if was_retired else state.done.within(start, stop):
                calls = done[1] - done[0]
                self.done_calls -= calls
                self.failed_calls -= calls * (voided.outcome is not Outcome.RETURNED)
                self.answered_calls -= calls if was_retired else _count(state.asked.within(*done))
            state.done.remove(start, stop)
            if state.inherited:
                state.inherited.remove(start, stop)
        return True

    def _abort(self, span: Span) -> bool:
        state = self.jobs.get(span.job)
        if state is None:
            return False
        state.aborted = state.aborted or IntervalSet()
        for part in state.pending.within(span.start, span.stop):
            state.aborted.add(*part)
        return self._unwant(state, span.start, span.stop)

    def _remember(self, entry: Remembered) -> bool:
        """The first value under a key wins."""
        span = entry.span
        if not self.undone(span.job, span.start, span.stop):
            return False
        state = self._state(span.job)
        state.remembered = state.remembered or {}
        return state.remembered.setdefault(span.start, {}).setdefault(entry.key, entry) is entry

    def _state(self, job: JobId) -> JobState:
        state = self.jobs.get(job)
        if state is None:
            state = self.jobs[job] = JobState()
        return state

    def _time(self, name: str, result: Result, saves: dict[int, Saves]) -> None:
        longest_s, seconds = self.longest_call_s, result.seconds
        if saves and result.start in saves:  # the last attempt may have had little left to do
            seconds = max(seconds, saves[result.start].worked_s)
        if seconds < LONG_RESULT_S:
            seconds /= result.stop - result.start
        if seconds > longest_s.get(name, -1.0):
            longest_s[name] = seconds

    def _inherit(self, result: Result, unix_s: float) -> None:
        if accepted := self._accept(result):
            state = self.jobs[result.job]
            if state.inherited is None:
                state.inherited, state.inherited_unix_s = IntervalSet(), unix_s
            for part in accepted.parts:
                state.inherited.add(*part)
                self._reuse(state, _count(state.asked.within(*part)))

    def _reuse(self, state: JobState, calls: int) -> None:
        if calls:
            before = self.reused or Reused(0, state.inherited_unix_s)
            oldest_s = min(before.oldest_unix_s, state.inherited_unix_s)
            self.reused = Reused(before.calls + calls, oldest_s)

    def _want(self, state: JobState, start: int, stop: int) -> bool:
        if state.job is None:  # its record was damaged; a script will send it again
            return False
        unasked = state.asked.gaps(start, stop)
        for part in unasked if state.done else ():
            self.answered_calls += _count(state.done.within(*part))
            if state.inherited:
                self._reuse(state, _count(state.inherited.within(*part)))
        state.asked.add(start, stop)
        if state.aborted:
            state.aborted.remove(start, stop)
        news = bool(unasked)
        for low, high in state.done.gaps(start, stop):
            for a, b in state.pending.gaps(low, high):
                state.pending.add(a, b)
                self.pending_calls += b - a
                news = True
        if news:
            self._progress()
        return news

    def _unwant(self, state: JobState, start: int, stop: int) -> bool:
        calls = _count(state.pending.within(start, stop))
        state.pending.remove(start, stop)
        self.pending_calls -= calls
        return calls > 0

    def _start(self, started: Started) -> bool:
        state = self._state(started.span.job)
        if not state.starts.add(started):
            return False
        self._with_starts[started.span.job] = state
        return True

    def _crash(self, crashed: Crashed) -> bool:
        state = self._state(crashed.span.job)
        if crashed in state.crashes:
            return False
        state.crashes += (crashed,)
        state.starts.discard(Started(crashed.span, crashed.peer, crashed.host))
        return True

    def _save(self, saved: Saved) -> None:
        """Once a call has advanced, its earlier crashes and deaths no longer count."""
        state, span = self._state(saved.span.job), saved.span
        saves = state.saves.setdefault(span.start, Saves())
        self.loss_rate.add(saved, saves.latest)
        if saves.add(saved):
            self._progress()
            state.crashes = tuple(crash for crash in state.crashes if crash.span != span)
            for started in [s for s in state.starts if s.span == span and s.peer != saved.peer]:
                state.starts.discard(started)

    def _add_attempt(self, attempt: Retried | Refused) -> bool:
        state, call = self._state(attempt.span.job), attempt.span.start
        by_call: dict[int, Any] = state.retries if isinstance(attempt, Retried) else state.refusals
        if attempt in by_call.get(call, ()):
            return False
        by_call[call] = (*by_call.get(call, ()), attempt)
        state.forget_start(attempt.span, attempt.peer)
        return True

    def _clear(self, peer: PeerId) -> bool:
        news = False
        for state in self._with_starts.values():
            for started in [s for s in state.starts if s.peer == peer]:
                state.starts.discard(started)
                news = True
        return news

    def _progress(self) -> None:
        if self._term:
            self._term.progress = True

    def _begin(self, began: TermBegan) -> bool:
        if last := self._term:
            if began.term <= last.began.term:
                return False
            if last.progress:
                self.script_deaths = 0
            # The script is to blame if the seed said that it had died, or vanished while no call
            # was pending. A seed that vanishes while it waits for calls was most likely preempted.
            died = not last.left.warned if last.left else not self.pending_calls
            self.script_deaths += died and last.began.script_starts
        self._term = _Term(began)
        return True


def _count(intervals: list[Interval]) -> int:
    calls = 0
    for start, stop in intervals:  # on the path of every result, and faster than `sum`
        calls += stop - start
    return calls
