"""What happened in a run, and when. All times are by the seeds' clocks."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.claims import Claim, End
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import (
    Cleared,
    Crashed,
    Job,
    Result,
    Retried,
    Saved,
    SeedLeft,
    Started,
    Wanted,
)
from swimpool.stealing.ledger.history import Duplicate, Joined, Parted, Stolen
from swimpool.store.record_types import Stamp, Stored
from swimpool.store.summary import read_summary
from swimpool.views.attempts import Attempt, Attempts
from swimpool.views.runs import NO_LAUNCH, Run


@dataclass(slots=True)
class Term:
    claim: Claim
    start_s: float = math.inf
    stop_s: float = -math.inf  # the last sign of its seed
    warned: bool = False
    end: End | None = None  # if the next term ended the run


@dataclass(slots=True)
class Life:
    """From a peer's first answer to a seed until the last that is known of it."""

    member: Member
    workers: int
    start_s: float
    stop_s: float
    last_term: Term
    left: bool | None = None  # true if it said goodbye, false if it was lost
    absences: list[tuple[float, float]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class History:
    run: str
    end: End | None
    terms: list[Term]  # only those in which a seed wrote something
    lives: dict[PeerId, Life]
    attempts: list[Attempt]
    steals: list[tuple[float, Stolen]]
    saves: set[Saved]
    children: int  # calls that calls have submitted
    depth: int  # of the deepest


def read_history(run: Run) -> History:
    claim = run.likely_claim()
    reader = _Reader(run, claim.term if claim else 0)
    for stored, place, launch in run.walk(claim):
        reader.take(stored, place.file, launch)
    return reader.finish(claim.end if claim else None)


class _Reader:
    def __init__(self, run: Run, last: int) -> None:
        self._run = run
        claims = [run.terms.read_or_guess(term, NO_LAUNCH) for term in range(1, last + 1)]
        self.terms = {f"terms/{claim.term}": Term(claim) for claim in claims}
        for term, following in zip(self.terms.values(), claims[1:], strict=False):
            term.end = following.end
        self._now_s: dict[str, float] = defaultdict(float)  # by file
        self._lives: dict[PeerId, Life] = {}
        self._warned: set[PeerId] = set()  # with no seed left, nobody records their goodbyes
        self._attempts = Attempts()
        self._steals: list[tuple[float, Stolen]] = []
        self._names: dict[JobId, str] = {}
        self._children = self._depth = 0

    def take(self, stored: Stored, file: str, launch: str | None) -> None:
        term = self.terms.get(file)
        now_s = self._now_s[file] or None  # a spill file has no stamps
        match stored:
            case Stamp(unix_s) if term:
                self._now_s[file] = unix_s
                term.start_s, term.stop_s = min(term.start_s, unix_s), max(term.stop_s, unix_s)
                self._attempts.on_stamp(unix_s)
            case Job():
                if stored.parent and stored.id not in self._names:
                    self._children += stored.count
                    self._depth = max(self._depth, stored.depth)
                self._names[stored.id] = stored.name
                self._attempts.on_asked(stored.id, launch, now_s)
            case Wanted(span):
                self._attempts.on_asked(span.job, launch, now_s)
            case Result() | Duplicate() | Started() | Crashed() | Retried() | Saved():
                self._attempts.on_report(stored, launch, now_s)
            case Stolen() if now_s:
                self._steals.append((now_s, stored))
            case Cleared(peer, for_good=True):
                self._warned.add(peer)
            case Cleared(peer, span=span) if span:
                self._attempts.on_withdrawn(peer, span)
            case SeedLeft(warned) if term:
                term.warned = warned
            case Joined() if term and now_s:
                self._on_joined(stored, term, now_s)
            case Parted(peer, left) if term and now_s and peer in self._lives:
                life = self._lives[peer]
                if life.left is None and term.claim.term >= life.last_term.claim.term:
                    life.stop_s, life.left = now_s, left

    def finish(self, end: End | None) -> History:
        terms = [term for term in self.terms.values() if term.start_s <= term.stop_s]
        for term in terms:
            term.stop_s = max(term.stop_s, self._last_summary_s(term))
        for life in self._lives.values():
            if life.left is None:
                term = life.last_term
                life.stop_s = term.stop_s
                if term.warned and term.claim.seed.id == life.member.id:
                    life.left = True
                elif term is not terms[-1] and not term.end:  # the next seed never heard from it
                    life.left = life.member.id in self._warned
        fates = {peer: (life.stop_s, _fate(life)) for peer, life in self._lives.items()}
        attempts = self._attempts.finish(self._names, fates, terms[-1].stop_s if terms else 0.0)
        for attempt in attempts:  # peers work on while there is no seed
            if doer := self._lives.get(attempt.peer):
                doer.start_s = min(doer.start_s, attempt.start_s)
                doer.stop_s = max(doer.stop_s, attempt.stop_s)
        rest = self._steals, self._attempts.saves, self._children, self._depth
        return History(self._run.name, end, terms, self._lives, attempts, *rest)

    def _last_summary_s(self, term: Term) -> float:
        """During long calls the ledger is silent, but the summary is not."""
        summary = read_summary(self._run.directory, term.claim.term)
        return summary.unix_s if summary else -math.inf

    def _on_joined(self, joined: Joined, term: Term, now_s: float) -> None:
        life = self._lives.get(joined.member.id)
        if life is None:
            self._lives[joined.member.id] = Life(joined.member, joined.workers, now_s, now_s, term)
        elif term.claim.term >= life.last_term.claim.term:
            if life.left is False and life.stop_s < now_s:
                life.absences.append((life.stop_s, now_s))
            life.last_term, life.left = term, None


def _fate(life: Life) -> str | None:
    """Why a call that it began and never finished came to nothing. None if it may yet finish."""
    if life.left is not None:
        return "peer_left" if life.left else "peer_lost"
    return "run_ended" if life.last_term.end else None
