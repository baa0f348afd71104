"""The seed's ledger on its way to safety: to the run directory, and to the heirs."""

import math
from collections import deque
from dataclasses import dataclass

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.config import Storage
from swimpool.stealing.ledger.entries import Entry, Started, weight_bytes
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Append
from swimpool.stealing.protocol.messages import Copied, Copy
from swimpool.stealing.protocol.outbox import Outbox

SYNC_EVERY_S = 0.02
EAGER_BYTES = 16 << 20  # so many are written at once, even while earlier ones are being synced
MAX_APPENDS = 2  # under way: one being synced, and one being written
SLOW_DISK_S = 0.25  # entries that wait longer for the disk go to the heirs as well
MAX_COPY_BYTES = 4 << 20  # unless one entry is larger
COPY_AGAIN_S = 2.0
HEIR_TIMEOUT_S = 30.0


@dataclass(slots=True)
class _Heir:
    member: Member
    heard_at: float
    length: int | None = None  # of its copy, once it has said
    number: int = 0  # of the last `Copy`
    answer_by: float | None = None


class Log:
    def __init__(
        self, out: Outbox, storage: Storage, term: int, log: int, ledger: Ledger, start: list[Entry]
    ) -> None:
        """`start` is what the log begins with; it is part of `ledger` already."""
        self._out = out
        self._storage = storage
        self._term = term
        self._log = log
        self.ledger = ledger
        self.keeps_entries = storage is not Storage.NONE
        self.entries = start  # with a run directory, only those that are not safe
        self.length = len(start)
        self.safe = 0
        self._heirs: dict[PeerId, _Heir] = {}
        self._appends: deque[tuple[int, float]] = deque()  # the length that each reaches, and when
        self._unwritten_bytes = 0
        self._write_at = -math.inf
        self.deadline = math.inf

    def record(self, entry: Entry) -> bool:
        """Applies the entry, and logs it if it is news."""
        news = self.ledger.apply(entry)
        if news:
            self.append(entry)
        return news

    def append(self, entry: Entry) -> None:
        if self.keeps_entries:
            self.entries.append(entry)
            self.length += 1
            self._unwritten_bytes += weight_bytes(entry)
            if type(entry) is Started and not self._appends:
                self._write_at = -math.inf  # a worker may be waiting for it

    def appoint(self, heirs: list[Member], now: float) -> None:
        self._heirs = {heir.id: self._heirs.get(heir.id) or _Heir(heir, now) for heir in heirs}

    def silent_heirs(self, now: float) -> list[PeerId]:
        return [
            peer
            for peer, heir in self._heirs.items()
            if heir.answer_by is not None and now >= heir.heard_at + HEIR_TIMEOUT_S
        ]

    def on_synced(self) -> None:
        length, _ = self._appends.popleft()
        del self.entries[: length - self.safe]
        self.safe = length

    def on_copied(self, sender: PeerId, copied: Copied, now: float) -> None:
        heir = self._heirs.get(sender)
        if heir and (copied.log, copied.number) == (self._log, heir.number):
            heir.length, heir.heard_at, heir.answer_by = copied.length, now, None

    def poll(self, now: float) -> None:
        self.deadline = math.inf
        if self._storage is Storage.REPLICAS:
            held = min((heir.length or 0 for heir in self._heirs.values()), default=self.length)
            self.safe = max(self.safe, held)
            self._copy(0, now)
        elif self.entries:
            appends = self._appends
            eager = self._unwritten_bytes >= EAGER_BYTES and len(appends) < MAX_APPENDS
            if eager or (not appends and now >= self._write_at):
                self._write(now)
            self.deadline = appends[0][1] + SLOW_DISK_S if appends else self._write_at
            if now >= self.deadline:
                self.deadline = math.inf
                self._copy(self.safe, now)

    def _write(self, now: float) -> None:
        start = self._appends[-1][0] - self.safe if self._appends else 0
        self._out.emit(Append(self._term, tuple(self.entries[start:])))
        self._appends.append((self.length, now))
        self._unwritten_bytes, self._write_at = 0, now + SYNC_EVERY_S

    def _copy(self, base: int, now: float) -> None:
        """Sends each heir what it lacks, one message at a time. `entries` begins at `base`."""
        for heir in self._heirs.values():
            position = max(base, heir.length or 0)
            if heir.answer_by is None:
                if heir.length is not None and position >= self.length:
                    continue
                heir.heard_at = now
                batch = () if heir.length is None else self._batch(position - base)
                self._send(heir, base, position, batch, now)
            elif now >= heir.answer_by:
                self._send(heir, base, position, (), now)
            self.deadline = min(self.deadline, heir.answer_by or math.inf)

    def _batch(self, start: int) -> tuple[Entry, ...]:
        stop, size = start, 0
        while stop < len(self.entries) and size < MAX_COPY_BYTES:
            weight = weight_bytes(self.entries[stop])
            if size and weight > MAX_COPY_BYTES:
                break
            stop, size = stop + 1, size + weight
        return tuple(self.entries[start:stop])

    def _send(
        self, heir: _Heir, base: int, position: int, batch: tuple[Entry, ...], now: float
    ) -> None:
        if heir.answer_by is None:
            heir.number += 1
        heir.answer_by = now + COPY_AGAIN_S
        self._out.send(heir.member, Copy(self._log, heir.number, base, position, batch))
