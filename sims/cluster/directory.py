"""The run directory, on a file system that may be slow, stale or hung."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import TypeAlias

from swimpool.p2p.swim.membership import WantContacts
from swimpool.p2p.wire import Member, PeerId
from swimpool.sims.clock import Clock, ProcessClock
from swimpool.sims.invariants.durability import DurabilityChecks
from swimpool.sims.invariants.terms import TermChecks
from swimpool.stealing.claims import Claim, Ending
from swimpool.stealing.ledger.entries import Entry
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol import effects
from swimpool.stealing.protocol.events import Contacts, Event, LedgerRead, Synced, TermRead

CONTACTS = 3
LOOK_AGAIN_S = 0.25  # for a file that must exist, but cannot be seen yet

Operation: TypeAlias = effects.DiskEffect | WantContacts


@dataclass(slots=True, eq=False)
class _File:
    created_at: float
    visible_at: dict[str, float]  # by host
    launch: str = ""
    entries: list[Entry] = field(default_factory=list)
    # Of a term: how far its seed read each file, in the order in which it folded them.
    basis: list[tuple[_File, int]] = field(default_factory=list)


@dataclass(slots=True)
class _Lease:
    member: Member
    file: _File
    renewals: int = 0
    released_term: int = 0


class RunDirectory:
    def __init__(
        self, clock: Clock, rng: Random, terms: TermChecks, durability: DurabilityChecks
    ) -> None:
        self._clock = clock
        self._rng = rng
        self._term_checks = terms
        self._durability = durability
        self._claim_files: list[_File] = []
        self._leases: dict[PeerId, _Lease] = {}
        self._terms: dict[int, _File] = {}
        self._spills: dict[PeerId, _File] = {}
        self.claims: list[Claim] = []
        self.states: dict[str, list[int]] = {}  # their steps, by a call's folder
        self.latency_s = 0.002  # of an operation, on average
        self.stale_s = 0.0  # the longest that a new file stays invisible to another host

    def delay_s(self) -> float:
        return self.latency_s * (0.5 + self._rng.random())

    def register(self, member: Member) -> None:
        self._leases[member.id] = _Lease(member, self._create(member))

    def fold(self, launch: str) -> Ledger:
        """What a reader that sees every file would find."""
        return _fold(self._reading_order(list(self._spills.values())), launch)

    def perform(self, me: Member, operation: Operation) -> Event | bool:
        """Returns the answer, True if there is none, or False if it must be tried again."""
        match operation:
            case effects.ReadTerm():
                self._leases[me.id].renewals += operation.renew
                return self._read_term(me, 0)
            case effects.ClaimTerm(claim):
                if claim.term > len(self.claims):
                    self._term_checks.on_claim(claim, self.claims)
                    if claim.end and claim.end.how is Ending.FINISHED:
                        self._term_checks.on_finished(claim, self.fold(claim.launch.id))
                    self.claims.append(claim)
                    self._claim_files.append(self._create(me))
                return self._read_term(me, claim.term)
            case effects.ReleaseLease(term):
                self._leases[me.id].released_term = term
            case effects.ReadLedger():
                return self._read_ledger(me, operation)
            case effects.Append() | effects.Spill():
                self._write(me, operation, len(operation.entries))
                return Synced(operation.term) if isinstance(operation, effects.Append) else True
            case WantContacts():
                leases = list(self._leases.values())
                drawn = self._rng.sample(leases, min(CONTACTS + 1, len(leases)))
                seen = [e.member for e in drawn if e.member != me and self._sees(me, e.file)]
                return Contacts(tuple(seen[:CONTACTS]))
        return True

    def tear(self, me: Member, operation: effects.Append | effects.Spill) -> None:
        """Writes only some of the entries."""
        self._write(me, operation, self._rng.randint(0, len(operation.entries)))

    def _write(self, me: Member, operation: effects.Append | effects.Spill, count: int) -> None:
        if isinstance(operation, effects.Append):
            self._term_checks.on_append(me, self.claims[operation.term - 1])
            file = self._terms[operation.term]
        else:
            file = self._spills.setdefault(me.id, self._create(me, operation.launch))
        file.entries += operation.entries[:count]
        self._durability.on_stored(
            operation.entries[:count], by_seed=isinstance(operation, effects.Append)
        )

    def _create(self, me: Member, launch: str = "") -> _File:
        return _File(self._clock.now, {me.host: 0.0}, launch)

    def _sees(self, me: Member, file: _File) -> bool:
        if not self.stale_s:
            return True
        if me.host not in file.visible_at:
            file.visible_at[me.host] = file.created_at + self.stale_s * self._rng.random() ** 3
        return self._clock.now >= file.visible_at[me.host]

    def _read_term(self, me: Member, at_least: int) -> TermRead | bool:
        term = len(self.claims)
        while term and not self._sees(me, self._claim_files[term - 1]):
            term -= 1
        if term < at_least:
            return False
        if not term:
            return TermRead(None)
        claim = self.claims[term - 1]
        lease = self._leases[claim.seed.id]
        return TermRead(claim, lease.renewals, lease.released_term >= term)

    def _read_ledger(self, me: Member, request: effects.ReadLedger) -> LedgerRead | bool:
        if not all(self._sees(me, file) for file in self._terms.values()):
            return False  # the claims tell a reader that these exist; it may miss a spill file
        order = self._reading_order([f for f in self._spills.values() if self._sees(me, f)])
        if request.term:
            file = self._terms[request.term] = self._create(me, request.launch)
            file.basis = order
        return LedgerRead(request.term, _fold(order, request.launch))

    def _reading_order(self, spills: list[_File]) -> list[tuple[_File, int]]:
        """What the last seed read, then what it wrote, and only then what came late."""
        terms = [self._terms[term] for term in sorted(self._terms)]
        basis = terms[-1].basis if terms else []
        read = dict(basis)
        files = dict.fromkeys((*terms[-1:], *terms, *spills))
        return basis + [(f, len(f.entries)) for f in files if len(f.entries) > read.get(f, 0)]


def _fold(order: list[tuple[_File, int]], launch: str) -> Ledger:
    ledger = Ledger()
    read: dict[_File, int] = {}
    for file, length in order:
        ledger.replay(file.entries[read.get(file, 0) : length], this_launch=file.launch == launch)
        read[file] = length
    ledger.load_blobs(lambda place: b"")  # nothing here is large enough to be left on disk
    return ledger


@dataclass(eq=False)
class DiskQueue:
    """One of an element's two ordered queues of operations on the run directory."""

    _directory: RunDirectory
    _me: Member
    _time: ProcessClock
    _deliver: Callable[[Event], None]

    def __post_init__(self) -> None:
        self._queue: deque[Operation] = deque()
        self._blocked: Callable[[], None] | None = None
        self._performed = False  # the first in the queue
        self.hung = False

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, operation: Operation) -> None:
        self._queue.append(operation)
        if len(self._queue) == 1:
            self._time.after(self._directory.delay_s(), self._perform)

    def release(self) -> None:
        self.hung = False
        if self._blocked:
            self._time.after(self._directory.delay_s(), self._blocked)
            self._blocked = None

    def interrupt(self) -> None:
        """The process has died, perhaps half way through a write."""
        if self._queue and not self._performed and not self.hung:
            operation = self._queue[0]
            if isinstance(operation, effects.Append | effects.Spill):
                self._directory.tear(self._me, operation)

    def _perform(self) -> None:
        if self.hung:
            self._blocked = self._perform
            return
        time, directory = self._time, self._directory
        answer = directory.perform(self._me, self._queue[0])
        if answer is False:
            time.after(LOOK_AGAIN_S, self._perform)
        else:
            self._performed = True
            time.after(directory.delay_s() / 2, self._return, answer)

    def _return(self, answer: Event | bool) -> None:
        if self.hung:  # after the server has done its part
            self._blocked = partial(self._return, answer)
            return
        self._performed = False
        self._queue.popleft()
        if self._queue:
            self._time.after(self._directory.delay_s(), self._perform)
        if not isinstance(answer, bool):
            self._deliver(answer)
