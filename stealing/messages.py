"""What peers say to each other about work. All of it travels on streams."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.entries import Blob, Entry, Job, Span, Started
from swimpool.stealing.names import BlobId, JobId
from swimpool.stealing.needs import ENDLESS, Room
from swimpool.stealing.terms import End, Launch

WATCHED_CHUNKS = 8  # a call that killed its peer is among the first that were left undone


@dataclass(frozen=True, slots=True)
class Move:
    """These calls went to `holder`. Of two accounts, the one with the higher hop is the later."""

    job: JobId
    start: int
    stop: int
    holder: PeerId
    hop: int


@dataclass(frozen=True, slots=True)
class Range:
    """Calls that one peer holds, with what it needs to run them."""

    job: Job
    start: int
    stop: int
    hop: int
    watch: int = 0  # for how many more chunks the start is recorded before they run
    doubt: int = 0  # deaths that each call may have caused; if any, they run one by one
    avoid: tuple[PeerId, ...] = ()  # peers where it has failed, or that it must not kill
    attempts: int = 0  # of each call, that have raised or timed out
    avoid_hosts: tuple[str, ...] = ()  # as `host_key` names them
    trial: bool = False  # it runs even where its function is paused
    last_try: bool = False  # it runs even where its job is benched, and fails if it cannot load

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Range":
        return Range(
            self.job,
            start,
            stop,
            self.hop,
            self.watch,
            self.doubt,
            self.avoid,
            self.attempts,
            self.avoid_hosts,
            self.trial,
            self.last_try,
        )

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

    def span(self) -> Span:
        return Span(self.job.id, self.start, self.stop)


# Between thief and victim.


@dataclass(frozen=True, slots=True)
class Appetite:
    """What a thief can start now."""

    thief: PeerId
    benched: tuple[bytes, ...] = ()  # functions and jobs that it cannot load
    room: Room = ENDLESS
    host: str = ""
    paused: tuple[str, ...] = ()  # functions whose calls keep failing there

    def takes(self, offered: Range) -> bool:
        """Of a range that its room holds."""
        return not (
            offered.is_barred(self.benched, self.paused)
            or self.thief in offered.avoid
            or self.host in offered.avoid_hosts
        )


@dataclass(frozen=True, slots=True)
class Steal:
    appetite: Appetite
    anywhere: bool = False  # it also takes calls whose data is on other hosts


@dataclass(frozen=True, slots=True)
class Grant:
    ranges: tuple[Range, ...]  # none is a refusal
    elsewhere: bool = False  # with a refusal: there are calls whose data is on other hosts


@dataclass(frozen=True, slots=True)
class Lifeline:
    """Wake me, once, when you have calls to spare."""

    appetite: Appetite


@dataclass(frozen=True, slots=True)
class Wake:
    pass


@dataclass(frozen=True, slots=True)
class Idle:
    """To the seed: send me a `Tip`, once, when somebody has calls to spare."""

    room: Room


@dataclass(frozen=True, slots=True)
class Tip:
    victim: Member


@dataclass(frozen=True, slots=True)
class Fetch:
    blobs: tuple[BlobId, ...]


@dataclass(frozen=True, slots=True)
class Fetched:
    found: tuple[Blob, ...]
    missing: tuple[BlobId, ...]


# Between a peer and the seed.


@dataclass(frozen=True, slots=True)
class Card:
    """What the seed needs to know of a peer."""

    has_launchs_code: bool
    time_left_s: float
    launch: str  # the one that started it
    workers: int = 1
    room: Room = ENDLESS  # all that it began with


@dataclass(frozen=True, slots=True)
class Paused:
    """The peer takes no calls of this function, because they keep failing there."""

    function: str
    number: int  # among this peer's pauses
    old_calls: int = 0  # still running there, but they can no longer end the pause


@dataclass(frozen=True, slots=True)
class Report:
    """News for the seed. Reports are numbered from 0 within a session, and none may be skipped.

    A session opens with all that the peer knows, in reports of which the last has a card.
    """

    session: int
    number: int
    moves: tuple[Move, ...] = ()
    entries: tuple[Entry, ...] = ()
    disowned: tuple[Move, ...] = ()
    answered: int = 0  # the latest `Ask` that this report takes account of
    card: Card | None = None
    awaited: bool = False  # acknowledge it as soon as it is safe
    paused: tuple[Paused, ...] = ()  # all that is paused now
    stopped: int = 0  # of its workers, now


@dataclass(frozen=True, slots=True)
class Ack:
    session: int
    received: int  # how many of its reports have arrived
    safe: int  # and how many the peer may forget


@dataclass(frozen=True, slots=True)
class Ask:
    """Confirm or disown each of these. With `recall`, first give up those not yet started."""

    number: int
    moves: tuple[Move, ...]
    recall: bool = False


@dataclass(frozen=True, slots=True)
class Drop:
    """These calls have a result already."""

    spans: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Pause:
    """Take no calls of this function: your host is set aside."""

    function: str


@dataclass(frozen=True, slots=True)
class Resume:
    paused: Paused


@dataclass(frozen=True, slots=True)
class Lend:
    """Give your next call of this function to a peer that has paused it, as a trial."""

    function: str
    to: Member
    room: Room


@dataclass(frozen=True, slots=True)
class Copy:
    """Entries of the ledger for an heir, from `position` on. Those before `base` are on disk."""

    log: int
    number: int
    base: int
    position: int
    entries: tuple[Entry, ...]


@dataclass(frozen=True, slots=True)
class Copied:
    log: int
    number: int
    length: int


# Succession.


@dataclass(frozen=True, slots=True)
class Office:
    """Who is seed, and who is next."""

    term: int
    seed: Member
    launch: Launch
    heirs: tuple[PeerId, ...] = ()
    log: int = 0  # names the seed's sequence of entries,
    parent_log: int = 0  # which begins with the first `inherited` entries of this one
    inherited: int = 0


@dataclass(frozen=True, slots=True)
class RollCall:
    """From the seed: open a new session, unless you have since `session` (0 stands for any)."""

    office: Office
    session: int = 0


@dataclass(frozen=True, slots=True)
class WhoLeads:
    """The seed answers with a `RollCall`, and any other peer with the `Office` that it follows."""

    session: int


@dataclass(frozen=True, slots=True)
class Vacant:
    """The sender is not the seed, in this term or any before it."""

    term: int


@dataclass(frozen=True, slots=True)
class Contest:
    """From one seed to another, where there is no run directory to settle it."""

    office: Office
    length: int


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of a contest, which the seed with the lower id decides."""

    office: Office  # the sender's
    sender_stays: bool


@dataclass(frozen=True, slots=True)
class Ended:
    launch: str
    end: End


WorkMessage: TypeAlias = (
    Steal
    | Grant
    | Lifeline
    | Wake
    | Idle
    | Tip
    | Fetch
    | Fetched
    | Report
    | Ack
    | Ask
    | Drop
    | Pause
    | Resume
    | Lend
    | Copy
    | Copied
    | Office
    | RollCall
    | WhoLeads
    | Vacant
    | Contest
    | Verdict
    | Ended
)
Message: TypeAlias = SwimMessage | WorkMessage
