"""Ranges of calls as peers hold them and pass them on."""

from collections.abc import Collection

from swimpool.p2p.record import record
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.entries import Job, Outcome, Remembered, Result, Span, Started
from swimpool.stealing.resources import UNLIMITED_CAPACITY, Capacity

WATCHED_CHUNKS = 8  # a call that killed its peer is among the first that were left undone
# A hop is a range's version number. From the top, its bits are the term, the requeues in it,
# and the transfers since the last requeue. All but the transfers make its generation, which tells a
# copy that was given up for lost from the one that replaced it.
TRANSFER_BITS = 16
TERM_SHIFT = 44


def generation(hop: int) -> int:
    return hop >> TRANSFER_BITS


def ungranted_hop(taker: PeerId) -> int:
    """For calls that a peer takes from the ledger: its own generation, below any seed's."""
    return int.from_bytes(taker[:3]) << TRANSFER_BITS


def spawned_hop(spawner: PeerId) -> int:
    """Likewise for children that a peer queues for itself."""
    return ungranted_hop(spawner) | 1 << TERM_SHIFT - 1


@record
class Move:
    """These calls went to `holder`. Of two accounts, the one with the higher hop is the later."""

    job: JobId
    start: int
    stop: int
    holder: PeerId
    hop: int


@record
class Range:
    """Calls that one peer holds, with what it needs to run them."""

    job: Job
    start: int
    stop: int
    hop: int
    watch: int = 0  # so many more chunks run only once their start is logged
    strikes: int = 0  # peers that it may have killed; at least 1 after a crash. If any, no chunks
    avoid: tuple[PeerId, ...] = ()  # peers where it has failed, or that it must not kill
    attempts: int = 0  # of each call, that have raised or timed out
    avoid_hosts: tuple[str, ...] = ()  # as `host_key` names them
    trial: bool = False  # it runs even where its function is paused
    last_try: bool = False  # it runs even where its job is benched, and fails if it cannot load
    states: tuple[BlobId, ...] = ()  # of its one call, if there is no directory; the furthest first
    distrusted: int = 0  # if not 0, states with so many steps or more have led only to crashes
    has_children: bool = False  # the ledger may have some, so the seed must place those submitted
    remembered: tuple[Remembered, ...] = ()  # by earlier attempts at its one call

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Range":
        return Range(
            self.job,
            start,
            stop,
            self.hop,
            self.watch,
            self.strikes,
            self.avoid,
            self.attempts,
            self.avoid_hosts,
            self.trial,
            self.last_try,
            self.states,
            self.distrusted,
            self.has_children,
            self.remembered,
        )

    @property
    def blobs(self) -> tuple[BlobId, ...]:
        """All that a worker needs."""
        return self.job.blobs + self.states

    def is_barred(self, benched: Collection[bytes], paused: Collection[str]) -> bool:
        """Whether a peer leaves these calls to others, given what it has benched and paused."""
        job = self.job
        return (
            job.function in benched
            or (job.id in benched and not self.last_try)
            or (job.name in paused and not self.trial)
        )

    def held_by(self, holder: PeerId) -> Move:
        return Move(self.job.id, self.start, self.stop, holder, self.hop)

    def started_by(self, holder: Member) -> Started:
        return Started(self.span(), holder.id, holder.host)

    def result(
        self, outcome: Outcome, body: bytes, peer: PeerId, seconds: float, now: float
    ) -> Result:
        return Result(self.job.id, self.start, self.stop, outcome, body, peer, seconds, None, now)

    def span(self) -> Span:
        return Span(self.job.id, self.start, self.stop)


@record
class Demand:
    """What a thief can start now."""

    thief: PeerId
    benched: tuple[bytes, ...] = ()  # functions and jobs that it cannot load
    capacity: Capacity = UNLIMITED_CAPACITY
    host: str = ""
    paused: tuple[str, ...] = ()  # functions whose calls keep failing there
    least_depth: int = 0  # it has no process for a shallower call

    def takes(self, offered: Range) -> bool:
        """Whether the thief may run these calls, apart from their size and depth."""
        return not (
            offered.is_barred(self.benched, self.paused)
            or self.thief in offered.avoid
            or self.host in offered.avoid_hosts
        )
