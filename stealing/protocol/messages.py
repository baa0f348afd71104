"""What peers say to each other about work. All of it travels on streams."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.claims import End, Launch
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Entry, Span
from swimpool.stealing.protocol.ranges import Demand, Move, Range
from swimpool.stealing.resources import UNLIMITED_CAPACITY, Capacity
from swimpool.stealing.settings import CHECKPOINTS

# Between thief and victim.


@record
class Steal:
    """A `Grant` answers it."""

    demand: Demand
    anywhere: bool = False  # it also takes calls whose data is on other hosts


@record
class Grant:
    ranges: tuple[Range, ...]  # none is a refusal
    elsewhere: bool = False  # with a refusal: there are calls whose data is on other hosts


@record
class Lifeline:
    """Wake me, once, when you have calls to spare."""

    demand: Demand


@record
class Wake:
    """To a thief on a lifeline: there are calls to steal here now."""


@record
class Idle:
    """To the seed: send me a `StealHint`, once, when somebody has calls to spare."""

    capacity: Capacity


@record
class StealHint:
    """From the seed: this peer has calls to spare."""

    victim: Member


@record
class Split:
    """From the seed to its own peer: other thieves are on their way, so this one gets less."""

    thief: PeerId
    shares: int


@record
class Fetch:
    blobs: tuple[BlobId, ...]


@record
class Fetched:
    found: tuple[Blob, ...]
    missing: tuple[BlobId, ...]


# Between a peer and the seed.


@record
class PeerInfo:
    """What the seed needs to know of a peer."""

    has_launchs_code: bool
    time_left_s: float
    launch: str  # the one that started it
    workers: int = 1
    capacity: Capacity = UNLIMITED_CAPACITY  # all that it began with
    has_script: bool = True


@record
class Paused:
    """The peer takes no calls of this function, because they keep failing there."""

    function: str
    number: int  # among this peer's pauses
    old_calls: int = 0  # running calls that have ended a pause already, by their length


@record
class Report:
    """News for the seed. Reports are numbered from 0 within a session, and none may be skipped.

    A session opens with all that the peer knows, in reports of which the last has its `info`.
    """

    session: int
    number: int
    moves: tuple[Move, ...] = ()
    entries: tuple[Entry, ...] = ()
    disowned: tuple[Move, ...] = ()
    answered: int = 0  # the latest `Ask` that this report takes account of
    info: PeerInfo | None = None
    awaited: bool = False  # acknowledge it as soon as it is safe
    paused: tuple[Paused, ...] = ()  # all that is paused now
    stopped: int = 0  # of its workers, now
    leaving: bool = False  # it stays only until its calls have saved, and takes no others
    spawned: tuple[JobId, ...] = ()  # those children among the entries that it has queued itself
    waiting: int = 0  # of its calls, now, for their children


@record
class Ack:
    session: int
    received: int  # how many of its reports have arrived
    safe: int  # and how many the peer may forget
    between_losses_s: float = CHECKPOINTS.between_losses_s


@record
class Ask:
    """Confirm or disown each of these. With `recall`, first give up those not yet started."""

    number: int
    moves: tuple[Move, ...]
    recall: bool = False


@record
class Drop:
    """These calls have a result already, or are aborted."""

    spans: tuple[Span, ...]


@record
class Await:
    """To the seed, in case something was lost: this call still lacks these children's results."""

    parent: Span
    children: tuple[Span, ...]


@record
class ChildResults:
    """From the seed, to a peer that has reported these jobs or awaits them."""

    results: tuple[Accepted, ...]
    unknown: tuple[JobId, ...] = ()  # that it must report again


@record
class Pause:
    """Take no calls of this function: your host is set aside."""

    function: str


@record
class Resume:
    paused: Paused


@record
class Lend:
    """Give your next call of this function to a peer that has paused it, as a trial."""

    function: str
    to: Member
    capacity: Capacity


@record
class Copy:
    """Entries of the ledger for an heir, from `position` on. Those before `base` are on disk."""

    log: int
    number: int
    base: int
    position: int
    entries: tuple[Entry, ...]


@record
class Copied:
    log: int
    number: int
    length: int


# The election.


@record
class Leadership:
    """Who is seed, and who is next."""

    term: int
    seed: Member
    launch: Launch
    heirs: tuple[PeerId, ...] = ()
    log: int = 0  # names the seed's sequence of entries,
    parent_log: int = 0  # which begins with the first `inherited` entries of this one
    inherited: int = 0
    has_script: bool = True  # if not, the seed is a caretaker for the calls that were submitted
    script_follows: bool = False  # a follower has a script


@record
class RollCall:
    """From the seed: open a new session, unless you have since `session` (0 stands for any)."""

    leadership: Leadership
    session: int = 0


@record
class WhoLeads:
    """The seed answers with a `RollCall`; any other peer with the `Leadership` that it follows."""

    session: int


@record
class Vacant:
    """The sender is not the seed, in this term or any before it."""

    term: int


@record
class Contest:
    """From one seed to another, where there is no run directory to settle it."""

    leadership: Leadership
    done_calls: int


@record
class Verdict:
    """The outcome of a contest, which the seed with the lower id decides."""

    leadership: Leadership  # the sender's
    sender_stays: bool


@record
class Ended:
    """The run is over."""

    launch: str
    end: End


WorkMessage: TypeAlias = (
    Steal
    | Grant
    | Lifeline
    | Wake
    | Idle
    | StealHint
    | Split
    | Fetch
    | Fetched
    | Report
    | Ack
    | Ask
    | Drop
    | Await
    | ChildResults
    | Pause
    | Resume
    | Lend
    | Copy
    | Copied
    | Leadership
    | RollCall
    | WhoLeads
    | Vacant
    | Contest
    | Verdict
    | Ended
)
Message: TypeAlias = SwimMessage | WorkMessage
