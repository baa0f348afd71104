"""The seed's belief of who holds which calls."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from swimpool.p2p.record import record
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import Interval, IntervalMap
from swimpool.stealing.ledger.entries import Started
from swimpool.stealing.protocol.ranges import TERM_SHIFT, TRANSFER_BITS, Move, generation
from swimpool.stealing.resources import PLAIN, Size


@record
class Hold:
    peer: PeerId
    hop: int
    confirmed: bool  # by the holder itself


class _Holds(IntervalMap[Hold]):
    """Those of one job. They count towards a tally that all jobs of its size share."""

    __slots__ = ("_tally",)

    def __init__(self, tally: dict[PeerId, int]) -> None:
        super().__init__()
        self._tally = tally

    def put(self, start: int, stop: int, hold: Hold) -> None:
        self.take(start, stop)
        self.set(start, stop, hold)
        self._tally[hold.peer] = self._tally.get(hold.peer, 0) + stop - start

    def take(self, start: int, stop: int) -> list[tuple[int, int, Hold]]:
        taken, tally = self.remove(start, stop), self._tally
        for low, high, hold in taken:
            tally[hold.peer] -= high - low
            if not tally[hold.peer]:
                del tally[hold.peer]
        return taken


class Ownership:
    def __init__(self, term: int, size_of: Callable[[JobId], Size] = lambda _: PLAIN) -> None:
        self._size_of = size_of
        self._tallies: dict[Size, dict[PeerId, int]] = {}  # of calls
        self._jobs: dict[JobId, _Holds] = {}
        # A peer's entry may name jobs that it has since passed on; `of` sorts that out.
        self._by_peer: dict[PeerId, dict[JobId, None]] = {}
        self._top_hop = term << TERM_SHIFT
        self.changes = 0  # counts assignments

    def fresh_hop(self) -> int:
        self._top_hop = (generation(self._top_hop) + 1) << TRANSFER_BITS
        return self._top_hop

    def __iter__(self) -> Iterator[tuple[JobId, PeerId, int]]:
        """Who holds how many calls of which job. A pair may come more than once."""
        for job, holds in self._jobs.items():
            for start, stop, hold in holds:
                yield job, hold.peer, stop - start

    def calls_by_peer(self) -> Counter[PeerId]:
        calls: Counter[PeerId] = Counter()
        for _, tally in self.calls_by_size():
            calls.update(tally)
        return calls

    def calls_by_size(self) -> list[tuple[Size, Mapping[PeerId, int]]]:
        self._tallies = {size: tally for size, tally in self._tallies.items() if tally}
        return list(self._tallies.items())

    def within(self, job: JobId, start: int, stop: int) -> list[tuple[int, int, Hold]]:
        holds = self._jobs.get(job)
        return holds.within(start, stop) if holds else []

    def unheld(self, job: JobId, start: int, stop: int) -> list[Interval]:
        holds = self._jobs.get(job)
        return holds.gaps(start, stop) if holds else [(start, stop)]

    def is_running(self, started: Started) -> bool:
        """Whether this is the start of one call, on the peer that still holds it."""
        span = started.span
        holds = self.within(span.job, span.start, span.stop)
        return span.stop - span.start == 1 and any(hold.peer == started.peer for *_, hold in holds)

    def of(self, peer: PeerId) -> Iterator[tuple[Move, bool]]:
        """What the peer holds, and whether it has said so itself."""
        jobs = self._by_peer.pop(peer, {})
        found = [
            (Move(job, start, stop, peer, hold.hop), hold.confirmed)
            for job in jobs
            for start, stop, hold in self._jobs.get(job, ())
            if hold.peer == peer
        ]
        if found:
            self._by_peer[peer] = {move.job: None for move, _ in found}
        return iter(found)

    def assign(self, move: Move, confirmed: bool) -> None:
        holds = self._jobs.get(move.job)
        if holds is None:
            if len(self._tallies) > 2 * len(self._jobs) + 2:
                self.calls_by_size()  # which forgets the sizes that nobody holds
            tally = self._tallies.setdefault(self._size_of(move.job), {})
            holds = self._jobs[move.job] = _Holds(tally)
        holds.put(move.start, move.stop, Hold(move.holder, move.hop, confirmed))
        self._by_peer.setdefault(move.holder, {})[move.job] = None
        self._top_hop = max(self._top_hop, move.hop)
        self.changes += 1

    def believe(self, move: Move, confirmed: bool) -> list[Move]:
        """Believes a move where its hop is the highest. Returns outdated copies that it reveals."""
        newer = self.unheld(move.job, move.start, move.stop)
        replaced = []
        for start, stop, hold in self.within(move.job, move.start, move.stop):
            if move.hop > hold.hop or (
                confirmed and (move.holder, move.hop) == (hold.peer, hold.hop)
            ):
                newer.append((start, stop))
                if generation(hold.hop) < generation(move.hop):
                    replaced.append(Move(move.job, start, stop, hold.peer, hold.hop))
            elif confirmed and generation(move.hop) < generation(hold.hop):
                replaced.append(Move(move.job, start, stop, move.holder, move.hop))
        for start, stop in newer:
            self.assign(Move(move.job, start, stop, move.holder, move.hop), confirmed)
        return replaced

    def disown(self, move: Move) -> None:
        for start, stop, hold in self.within(move.job, move.start, move.stop):
            if hold.peer == move.holder and hold.hop <= move.hop:
                self.clear(move.job, start, stop)

    def clear(self, job: JobId, start: int, stop: int) -> list[tuple[int, int, Hold]]:
        holds = self._jobs.get(job)
        if not holds:
            return []
        cleared = holds.take(start, stop)
        if not holds:
            del self._jobs[job]
            for _, _, hold in cleared:
                self._by_peer.get(hold.peer, {}).pop(job, None)
        return cleared
