"""Tells the seed what this peer has done and holds, and keeps it until it is safe.

States   in session with a seed, or not. A session opens with all that the peer knows
Inputs   entries and moves, from the executor; the seed's `Ack`
Outputs  `Report` for the seed; `Spill` for the run directory, of what no seed has taken;
         `Discard` and `Forecast` for the workers of long calls

Invariant: an entry is forgotten only when a seed has said that it is safe.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from typing import TypeAlias

from swimpool.p2p.wire import Member
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Cleared, Entry, weight_bytes
from swimpool.stealing.protocol.effects import Discard, Forecast, Spill
from swimpool.stealing.protocol.events import Noted
from swimpool.stealing.protocol.messages import Ack, Paused, PeerInfo, Report
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move, Range
from swimpool.stealing.settings import CHECKPOINTS, DURABILITY, EXECUTION, STEALING

MAX_UNTOLD_MOVES = 1024  # forgetting one can cost a duplicate, never a call


@dataclass(slots=True)
class _Batch:
    """What goes into one report."""

    born: float
    moves: list[Move] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    disowned: list[Move] = field(default_factory=list)
    spawned: list[JobId] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # of the calls whose results it holds
    size: int = 0
    spilled: int = 0  # how many of the entries
    number: int = -1  # of its report in this session


class Reporter:
    Input: TypeAlias = Ack | Noted

    def __init__(self, out: Outbox, others: Sized = ()) -> None:
        """`others` are the live peers."""
        self._out = out
        self._others = others
        self.seed: Member | None = None
        self.session = 1  # a placeholder; the first real session is 2
        self._spill_launch: str | None = None  # set once there is a run directory and a launch
        self._unsent: list[_Batch] = []
        self._unsafe: deque[_Batch] = deque()  # sent in this session
        self._unsafe_bytes = 0
        self._untold: deque[Move] = deque(maxlen=MAX_UNTOLD_MOVES)  # to thieves, with no seed
        self._sent = self._received = self._safe = 0
        self._answered = 0
        self._paused: tuple[Paused, ...] = ()
        self._stopped = self._waiting = 0
        self._leaving = False
        self._between_losses_s = CHECKPOINTS.between_losses_s
        self._sent_at = -math.inf
        self._urgent = self._awaited = False
        self._check_at = math.inf
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Noted):
            self.add(event.entry, now)
        elif event.session == self.session and self.reports_to(sender):
            self._received = max(self._received, event.received)
            self._safe = max(self._safe, event.safe)
            while self._unsafe and self._unsafe[0].number < self._safe:
                batch = self._unsafe.popleft()
                self._unsafe_bytes -= batch.size
                for folder in batch.folders:
                    self._out.emit(Discard(folder))
            known_s = self._between_losses_s
            if abs(event.between_losses_s - known_s) > CHECKPOINTS.forecast_step * known_s:
                self._between_losses_s = event.between_losses_s
                self._out.emit(Forecast(event.between_losses_s))
            if self.settled:
                self._check_at = math.inf

    def reports_to(self, peer: Member) -> bool:
        return self.seed is not None and self.seed.id == peer.id

    @property
    def full(self) -> bool:
        limit_bytes = DURABILITY.unsafe_bytes if self.seed else DURABILITY.unsafe_without_seed_bytes
        return self._unsafe_bytes > limit_bytes

    @property
    def settled(self) -> bool:
        """Whether all that was ever added is safe."""
        return not self._unsent and not self._unsafe

    def mark(self) -> tuple[int, int]:
        """Names everything added so far, for `is_safe`."""
        return self.session, self._sent + len(self._unsent)

    def is_safe(self, mark: tuple[int, int]) -> bool:
        return mark[0] == self.session and mark[1] <= self._safe

    def add(self, entry: Entry, now: float, *, can_wait: bool = False) -> None:
        """Its own seed hears at once of all but what `can_wait`, as children and their results."""
        size = weight_bytes(entry)
        batch = self._open_batch(now, size, can_wait=can_wait)
        batch.entries.append(entry)
        batch.size += size
        self._unsafe_bytes += size

    def discard_when_safe(self, folder: str) -> None:
        """Call it right after adding the result that makes the folder needless."""
        self._unsent[-1].folders.append(folder)

    def hold_child(self, job: JobId) -> None:
        """Call it right after adding a job that this peer has put into its own queue."""
        self._unsent[-1].spawned.append(job)

    def record_starts(self, repeats: list[Range], now: float) -> tuple[tuple[int, int], float]:
        """If these calls kill the peer at once, the next seed must know whom to suspect.

        Returns the mark to wait for, and until when.
        """
        for repeat in repeats:
            self.add_start(repeat, now)
        mark = self.mark()
        if self.seed:
            self.await_safety(now)
            return mark, now + EXECUTION.record_start_s
        self.spill()
        return mark, now + EXECUTION.spill_start_s

    def add_start(self, calls: Range, now: float) -> None:
        self.add(calls.started_by(self._out.me), now)

    def withdraw_start(self, calls: Range, now: float) -> None:
        """Or else this peer's death, however much later, would count against these calls."""
        self.add(Cleared(self._out.me.id, span=calls.span()), now)

    def moved(self, moves: Iterable[Move], now: float) -> None:
        """A thief may reach the next seed so late that its calls would pass for lost."""
        if self.seed:
            self._urgent_batch(now).moves.extend(moves)
        else:
            self._untold.extend(move for move in moves if move.holder != self._out.me.id)

    def hand_back(self, calls: Range, now: float) -> None:
        self._urgent_batch(now).disowned.append(calls.held_by(self._out.me.id))

    def answer(self, ask: int, confirmed: list[Move], disowned: list[Move], now: float) -> None:
        self._answered, batch = ask, self._urgent_batch(now)
        batch.moves += confirmed
        batch.disowned += disowned

    def set_paused(self, paused: Iterable[Paused], now: float) -> None:
        self._paused = tuple(paused)
        self._urgent_batch(now)

    def set_stopped(self, workers: int, now: float) -> None:
        """Tells the seed how many workers are stopped, so that it sends thieves for their calls."""
        self._stopped = workers
        self._urgent_batch(now)

    def set_waiting(self, calls: int, now: float) -> None:
        """Likewise for calls that wait for their children, so that it takes none for queued."""
        if calls != self._waiting:
            self._waiting = calls
            if self.seed:
                self._open_batch(now, can_wait=True)

    def set_leaving(self, now: float) -> None:
        self._leaving = True
        self._urgent_batch(now)

    def hurry(self) -> None:
        self._urgent = True

    def await_safety(self, now: float) -> None:
        """Asks to hear as soon as all that was added so far is safe."""
        if not self.settled:
            self._open_batch(now)
            self._urgent = self._awaited = True

    def open_session(
        self, seed: Member, held: list[Move], notes: Sequence[Entry], info: PeerInfo, now: float
    ) -> None:
        """Starts afresh with a seed, and tells it everything."""
        self.close_session()
        self.seed = seed
        self.session += 1
        self._sent = self._received = self._safe = self._answered = 0
        last = _Batch(now, [*self._untold, *held], [Cleared(self._out.me.id), *notes])
        self._untold.clear()
        self._unsent.append(last)
        for batch in self._unsent:
            batch.born = now
        self._awaited = True
        self._send(now, info)

    def close_session(self) -> None:
        self.seed = None
        self._unsent[:0] = self._unsafe
        self._unsafe.clear()
        for batch in self._unsent:
            batch.disowned.clear()  # the next session does not claim them
            # What is still true of these comes with the next session's last report.
            batch.moves = [move for move in batch.moves if move.holder != self._out.me.id]
        self._check_at = -math.inf

    def poll(self, now: float) -> None:
        send_at = math.inf
        if self._unsent and self.seed:
            send_at = now if self._urgent else self._next_report_at()
            if now >= send_at:
                self._send(now)
                send_at = math.inf
        self._urgent = False
        if now >= self._check_at:
            self._check(now)
        self.deadline = min(send_at, self._check_at)

    def allow_spills(self, launch: str) -> None:
        self._spill_launch = launch

    def spill(self, older_than: float = math.inf) -> None:
        """Writes down what no seed has acknowledged."""
        entries: list[Entry] = []
        unheard = (batch for batch in self._unsafe if batch.number >= self._received)
        for batch in (*unheard, *self._unsent):
            if batch.born <= older_than:
                entries += batch.entries[batch.spilled :]
                batch.spilled = len(batch.entries)
        if entries and self._spill_launch is not None:
            self._out.emit(Spill(self._spill_launch, tuple(entries)))

    def spill_all(self) -> None:
        """Writes down all that is not safe, whoever has heard of it."""
        self._received = 0
        self.spill()

    def _next_report_at(self) -> float:
        """The seed spends more on a report than on the results in it, so a crowd sends fewer."""
        due, peers = self._sent_at + DURABILITY.report_every_s, len(self._others) + 1
        if STEALING.is_small_run(peers) or self._unsafe_bytes > DURABILITY.awaited_bytes:
            return due
        gather_s = min(peers * DURABILITY.gather_per_peer_s, DURABILITY.most_gather_s)
        return max(due, self._unsent[0].born + gather_s)

    def _urgent_batch(self, now: float) -> _Batch:
        """Without a seed it is thrown away, since the next seed asks what everyone holds."""
        if not self.seed:
            return _Batch(now)
        self._urgent = True
        return self._open_batch(now)

    def _open_batch(self, now: float, size: int = 0, *, can_wait: bool = False) -> _Batch:
        self._urgent |= not can_wait and self.reports_to(self._out.me)
        if not self._unsent or (size and self._unsent[-1].size + size > DURABILITY.message_bytes):
            self._unsent.append(_Batch(now))
        wait_s = DURABILITY.probe_after_s if self.seed else DURABILITY.spill_without_seed_s
        self._check_at = min(self._check_at, now + wait_s)
        return self._unsent[-1]

    def _send(self, now: float, info: PeerInfo | None = None) -> None:
        assert self.seed
        for batch in self._unsent:
            last = batch is self._unsent[-1]
            batch.number = self._sent
            report = Report(
                self.session,
                batch.number,
                tuple(batch.moves),
                tuple(batch.entries),
                tuple(batch.disowned),
                self._answered if last else 0,
                info if last else None,
                self._awaited or self._unsafe_bytes > DURABILITY.awaited_bytes,
                self._paused,
                self._stopped,
                self._leaving,
                tuple(batch.spawned),
                self._waiting,
            )
            self._out.send(self.seed, report)
            self._sent += 1
        self._unsafe += self._unsent
        self._unsent, self._awaited = [], False
        self._sent_at = now
        self._check_at = min(self._check_at, now + DURABILITY.probe_after_s)

    def _check(self, now: float) -> None:
        self._check_at = math.inf
        if not self.seed:
            self.spill()
        elif self._unsafe:
            self._check_at = now + DURABILITY.probe_after_s
            if self.seed.id != self._out.me.id:
                self.spill(older_than=now - DURABILITY.spill_without_ack_s)
            if now >= self._sent_at + DURABILITY.probe_after_s:
                # An empty report shows the seed any gap, and brings a fresh ack.
                probe = Report(
                    self.session,
                    self._sent,
                    awaited=True,
                    paused=self._paused,
                    stopped=self._stopped,
                    leaving=self._leaving,
                    waiting=self._waiting,
                )
                self._out.send(self.seed, probe)
                self._sent += 1
