"""The entries that a seed adds to its ledger, on their way to safety. Each kind of run has a class.

Inputs   entries to `record`; the disk's `Synced`; the heirs' `Copied`
Outputs  `Append` for the disk; `Copy` for the heirs

Invariant: the first `safe` of the log's `length` entries outlive this peer. `safe` never falls.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ledger.entries import Entry, Result, weight_bytes
from swimpool.stealing.ledger.saves import StateSweeper
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append, CheckResults
from swimpool.stealing.protocol.messages import Copied, Copy
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import DURABILITY

MAX_APPENDS = 8  # that are written, and not yet synced
_BURST_S = DURABILITY.sync_burst * DURABILITY.sync_every_s


class Log:
    """That of a private run. It keeps nothing, so all that it has is safe."""

    def __init__(self, name: int, ledger: Ledger) -> None:
        self.name = name
        self.ledger = ledger
        self.entries: list[Entry] = []
        self.length = self.safe = 0
        self.deadline = math.inf

    def record(self, entry: Entry) -> bool:
        """Applies the entry to the ledger, and keeps it if it is news."""
        if news := self.ledger.apply(entry):
            self._keep(entry)
        return news

    def hurry(self, gap_s: float = DURABILITY.least_sync_gap_s) -> None:
        """The entries so far should be written no later than this after the last write."""

    def appoint(self, heirs: list[Member], now: float) -> None: ...

    def silent_heirs(self, now: float) -> list[PeerId]:
        return []

    def could_pass_to(self, peer: PeerId) -> bool:
        """Whether that peer, as the next seed, would have all that is safe."""
        return True

    def check(self, results: tuple[Result, ...], now: float) -> None:
        """Has stored results read whole. Only a run with a directory has any."""

    def on_synced(self, term: int) -> None: ...

    def on_copied(self, sender: PeerId, copied: Copied, now: float) -> None: ...

    def poll(self, now: float) -> None: ...

    def _keep(self, entry: Entry) -> None: ...


@dataclass(slots=True)
class _Heir:
    member: Member
    heard_at: float
    length: int | None = None  # of its copy, once it has said
    number: int = 0  # of the last `Copy`
    answer_by: float | None = None


class ReplicatedLog(Log):
    """That of a run with no directory. An entry is safe when all heirs have it."""

    def __init__(self, out: Outbox, name: int, ledger: Ledger, inherited: list[Entry]) -> None:
        """The `inherited` entries are part of `ledger` already."""
        super().__init__(name, ledger)
        self._out = out
        self._heirs: dict[PeerId, _Heir] = {}
        self._sweeper = StateSweeper()
        self.entries, self.length = inherited, len(inherited)

    def appoint(self, heirs: list[Member], now: float) -> None:
        self._heirs = {heir.id: self._heirs.get(heir.id) or _Heir(heir, now) for heir in heirs}

    def silent_heirs(self, now: float) -> list[PeerId]:
        return [
            peer
            for peer, heir in self._heirs.items()
            if heir.answer_by is not None and now >= heir.heard_at + DURABILITY.heir_timeout_s
        ]

    def could_pass_to(self, peer: PeerId) -> bool:
        heir = self._heirs.get(peer)
        return (heir.length or 0) >= self.safe if heir else not self._heirs

    def on_copied(self, sender: PeerId, copied: Copied, now: float) -> None:
        heir = self._heirs.get(sender)
        if heir and (copied.log, copied.number) == (self.name, heir.number):
            heir.length, heir.heard_at, heir.answer_by = copied.length, now, None

    def poll(self, now: float) -> None:
        held = min((heir.length or 0 for heir in self._heirs.values()), default=self.length)
        self.safe = max(self.safe, held)
        self._copy(0, now)

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.length += 1
        self._sweeper.on_added(entry, self.entries)

    def _copy(self, base: int, now: float) -> None:
        """Sends each heir what it lacks, one message at a time. `entries` begins at `base`."""
        self.deadline = math.inf
        for heir in self._heirs.values():
            position, batch = max(base, heir.length or 0), list[Entry]()
            if heir.answer_by is None:
                if heir.length is not None and position >= self.length:
                    continue
                heir.heard_at, heir.number, heir.answer_by = now, heir.number + 1, now
                if heir.length is not None:
                    batch = self._batch(position - base)
            if now >= heir.answer_by:  # an empty copy asks how much it has
                heir.answer_by = now + DURABILITY.copy_again_s
                copy = Copy(self.name, heir.number, base, position, tuple(batch))
                self._out.send(heir.member, copy)
            self.deadline = min(self.deadline, heir.answer_by)

    def _batch(self, start: int) -> list[Entry]:
        stop, size = start, 0
        while stop < len(self.entries) and size < DURABILITY.message_bytes:
            weight = weight_bytes(self.entries[stop])
            if size and weight > DURABILITY.message_bytes:
                break
            stop, size = stop + 1, size + weight
        return self.entries[start:stop]


class DirectoryLog(ReplicatedLog):
    """That of a run with a directory. An entry is safe when it is synced, and is then dropped.

    Writes that nobody waits for are paced, since the disk is shared. The heirs get only the entries
    that the disk is slow to take.
    """

    def __init__(
        self,
        out: Outbox,
        name: int,
        ledger: Ledger,
        term: int,
        ask_disk: Callable[[Append | CheckResults, float], None],
    ) -> None:
        super().__init__(out, name, ledger, [])
        self._term = term
        self._ask_disk = ask_disk
        self._appends: deque[tuple[int, float]] = deque()  # the length that each reaches, and when
        self._unwritten_bytes = 0
        self._written_at = -math.inf
        self._paced_until = -math.inf  # when the writes so far would end, at the average pace
        self._most_gap_s = DURABILITY.sync_every_s

    def hurry(self, gap_s: float = DURABILITY.least_sync_gap_s) -> None:
        if self._unwritten_bytes:
            self._most_gap_s = min(self._most_gap_s, gap_s)

    def could_pass_to(self, peer: PeerId) -> bool:
        return True

    def check(self, results: tuple[Result, ...], now: float) -> None:
        self._ask_disk(CheckResults(self._term, results), now)

    def on_synced(self, term: int) -> None:
        if term == self._term:
            length, _ = self._appends.popleft()
            del self.entries[: length - self.safe]
            self.safe = length

    def poll(self, now: float) -> None:
        appends, self.deadline = self._appends, math.inf
        if not self.entries:
            return
        if now >= self._next_write_at():
            start = appends[-1][0] - self.safe if appends else 0
            self._ask_disk(Append(self._term, tuple(self.entries[start:])), now)
            appends.append((self.length, now))
            self._unwritten_bytes, self._written_at = 0, now
            self._most_gap_s = DURABILITY.sync_every_s
            if len(appends) == 1:
                paced_s = min(max(0.0, self._paced_until - now), _BURST_S)
                self._paced_until = now + paced_s + DURABILITY.sync_every_s
        if appends:
            self.deadline = appends[0][1] + DURABILITY.slow_disk_s
            if now >= self.deadline:
                self._copy(self.safe, now)
        self.deadline = min(self.deadline, self._next_write_at())

    def _next_write_at(self) -> float:
        if not self._unwritten_bytes or len(self._appends) == MAX_APPENDS:
            return math.inf
        if self._unwritten_bytes >= DURABILITY.eager_bytes:
            return -math.inf
        if self._appends:
            return self._written_at + DURABILITY.overlap_s
        paced = max(self._written_at + DURABILITY.least_sync_gap_s, self._paced_until - _BURST_S)
        return min(paced, self._written_at + self._most_gap_s)

    def _keep(self, entry: Entry) -> None:
        super()._keep(entry)
        self._unwritten_bytes += weight_bytes(entry)
