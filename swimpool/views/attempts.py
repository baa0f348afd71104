"""Each time that a worker ran some calls: when it was, and whether it was of any use."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import (
    Crashed,
    Occasion,
    Outcome,
    Result,
    Retried,
    Saved,
    Span,
    Started,
)
from swimpool.stealing.ledger.history import Duplicate

ANNOUNCED_AFTER_S = 1.0  # a call has run this long when its first start is recorded
JUMP_S = 1.0  # a peer's clock stands still while it is suspended
JUMP_STAMPS = 3  # so many late reports in a row show a jump; fewer were merely held up
UNKNOWN_FUNCTION = "(unknown)"

Reported = Result | Duplicate | Started | Crashed | Retried | Saved
_Key = tuple[JobId, PeerId, int, float]  # the same for a result however often it is sent


@dataclass(frozen=True, slots=True)
class Attempt:
    function: str
    peer: PeerId
    calls: int  # 0 for the saved part of an attempt that did not finish
    start_s: float
    seconds: float
    waste: str | None = None  # why it was in vain, if it was
    failed: bool = False
    queued_s: float = 0.0  # the mean for its calls
    transit_s: float = 0.0

    @property
    def stop_s(self) -> float:
        return self.start_s + self.seconds


@dataclass(slots=True)
class _Report:
    entry: Reported
    launch: str | None
    at_s: float = 0.0  # when a seed had it
    ended_s: float = 0.0
    retry: bool = False  # whose start is recorded at once


class Attempts:
    def __init__(self) -> None:
        self._asked_s: dict[tuple[JobId, str | None], float] = {}
        self._ended: dict[_Key, _Report] = {}
        self._begun: dict[tuple[JobId, PeerId, int], list[_Report]] = defaultdict(list)
        self._failures: set[Crashed | Retried] = set()
        self._tried: set[tuple[JobId, int, str | None]] = set()
        self._unstamped: list[_Report] = []
        self.saves: set[Saved] = set()

    def on_stamp(self, now_s: float) -> None:
        """Dates the entries of spill files, which have no time, by the next seed's clock."""
        for report in self._unstamped:
            report.at_s = now_s
        self._unstamped.clear()

    def on_asked(self, job: JobId, launch: str | None, now_s: float | None) -> None:
        if now_s:
            self._asked_s.setdefault((job, launch), now_s)

    def on_report(self, entry: Reported, launch: str | None, now_s: float | None) -> None:
        if isinstance(entry, Result):
            entry = replace(entry, body=b"")
        report = _Report(entry, launch, now_s or 0.0)
        if isinstance(entry, Result | Duplicate):
            first = self._ended.setdefault(
                (entry.job, entry.peer, entry.start, entry.ended_s), report
            )
            if isinstance(entry, Result):
                first.entry = entry
        elif isinstance(entry, Saved):
            if entry not in self.saves and entry.occasion is not Occasion.RESUMED:
                self._begun[entry.span.job, entry.peer, entry.span.start].append(report)
            self.saves.add(entry)
        elif entry not in self._failures:
            if not isinstance(entry, Started):
                self._failures.add(entry)
            call = entry.span.job, entry.span.start, launch
            report.retry = call in self._tried
            self._tried.add(call)
            self._begun[entry.span.job, entry.peer, entry.span.start].append(report)
        if not now_s:
            self._unstamped.append(report)

    def on_withdrawn(self, peer: PeerId, span: Span) -> None:
        """Forgets the call's recorded start, since it never began or now only waits."""
        reports = self._begun.get((span.job, peer, span.start), [])
        while reports and isinstance(reports[-1].entry, Started):
            reports.pop()

    def finish(
        self,
        names: Mapping[JobId, str],
        fates: Mapping[PeerId, tuple[float, str | None]],
        last_s: float,
    ) -> list[Attempt]:
        """`fates` tells when each peer was last known, and what then became of its calls."""
        self.on_stamp(last_s)
        by_peer: dict[PeerId, list[tuple[float, _Report]]] = defaultdict(list)
        for (_, peer, _, ended_s), report in self._ended.items():
            report.ended_s = report.at_s
            if ended_s:  # which the seed's own verdicts lack
                by_peer[peer].append((ended_s, report))
        for reports in by_peer.values():
            _set_clock(reports)
        return [*self._finished(names), *self._unfinished(names, fates)]

    def _finished(self, names: Mapping[JobId, str]) -> Iterator[Attempt]:
        done: dict[JobId, IntervalSet] = defaultdict(IntervalSet)
        reports = self._ended.values()
        failures = [r for r in reports if isinstance(r.entry, Result) and r.entry.outcome]
        others = [r for r in reports if not (isinstance(r.entry, Result) and r.entry.outcome)]
        # A call that ever returned has not failed. Of its failures, the last one counts.
        for report in (*others, *reversed(failures)):
            entry = report.entry
            assert isinstance(entry, Result | Duplicate)
            if isinstance(entry, Duplicate):
                calls, news, failed = entry.calls, 0, False
            else:
                calls, failed = entry.stop - entry.start, entry.outcome is not Outcome.RETURNED
                news = sum(b - a for a, b in done[entry.job].gaps(entry.start, entry.stop))
                done[entry.job].add(entry.start, entry.stop)
            name, each_s = names.get(entry.job, UNKNOWN_FUNCTION), entry.seconds / max(1, calls)
            start_s = report.ended_s - entry.seconds
            useful_s = news * each_s
            if news:
                waited_s = start_s - self._asked_s.get((entry.job, report.launch), start_s)
                queued_s = max(0.0, waited_s) + each_s * (news - 1) / 2
                transit_s = max(0.0, report.at_s - report.ended_s)
                yield Attempt(
                    name, entry.peer, news, start_s, useful_s, None, failed, queued_s, transit_s
                )
            if news < calls and (entry.ended_s or not failed):
                why = "failed" if failed else "finished_twice"
                rest_s = entry.seconds - useful_s
                yield Attempt(name, entry.peer, calls - news, start_s + useful_s, rest_s, why)

    def _unfinished(
        self, names: Mapping[JobId, str], fates: Mapping[PeerId, tuple[float, str | None]]
    ) -> Iterator[Attempt]:
        finished: dict[tuple[JobId, PeerId], IntervalSet] = defaultdict(IntervalSet)
        for (job, peer, start, ended_s), report in self._ended.items():
            entry = report.entry
            if ended_s and isinstance(entry, Result | Duplicate):
                stop = entry.stop if isinstance(entry, Result) else start + entry.calls
                finished[job, peer].add(start, stop)
        for (job, peer, call), reports in self._begun.items():
            name = names.get(job, UNKNOWN_FUNCTION)
            since_s: float | None = None  # when the work began that no save holds
            saved_s = 0.0  # the work before that
            for report in reports:
                entry = report.entry
                if isinstance(entry, Saved):
                    since_s, saved_s = report.at_s, saved_s + entry.worked_s
                elif isinstance(entry, Crashed | Retried):
                    lost_s, why = report.at_s - (since_s or report.at_s), "worker_crashed"
                    if isinstance(entry, Retried):
                        lost_s, why = max(0.0, entry.seconds - saved_s), "failed"
                    yield from _cut_short(name, peer, saved_s, report.at_s - lost_s, lost_s, why)
                    since_s, saved_s = None, 0.0
                elif since_s is None:  # it is reported again to each new seed
                    since_s = report.at_s - ANNOUNCED_AFTER_S * (not report.retry)
            stop_s, fate = fates.get(peer, (0.0, None))
            if since_s is not None and fate and call not in finished[job, peer]:
                since_s = max(since_s, self._asked_s.get((job, reports[0].launch), since_s))
                yield from _cut_short(name, peer, saved_s, since_s, stop_s - since_s, fate)


def _cut_short(
    name: str, peer: PeerId, saved_s: float, lost_from_s: float, lost_s: float, why: str
) -> Iterator[Attempt]:
    if saved_s:
        yield Attempt(name, peer, 0, lost_from_s - saved_s, saved_s)
    yield Attempt(name, peer, 1, lost_from_s, max(0.0, lost_s), why)


def _set_clock(reports: list[tuple[float, _Report]]) -> None:
    """Moves one peer's times to the seeds' clock, as if its quickest report had taken no time."""
    reports.sort(key=lambda pair: pair[0])
    lags = [report.at_s - ended_s for ended_s, report in reports]
    least_from = [*itertools.accumulate(reversed(lags), min)][::-1]
    stamps = sorted({report.at_s for _, report in reports})
    last_jump_s = stamps[-JUMP_STAMPS] if len(stamps) >= JUMP_STAMPS else 0.0
    offset_s = least_from[0]
    for (ended_s, report), least_s in zip(reports, least_from, strict=True):
        if least_s > offset_s + JUMP_S and report.at_s <= last_jump_s:
            offset_s = least_s
        report.ended_s = ended_s + offset_s
