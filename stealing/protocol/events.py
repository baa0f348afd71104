"""What the trio shell, or the simulator, tells a `Peer`."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.swim.membership import Changed, State
from swimpool.p2p.wire import Heard, Member, Received, ReceivedDatagram, StreamLost
from swimpool.stealing.claims import Claim
from swimpool.stealing.ledger.entries import Blob, Entry, Job, Outcome, Result, Span, Voided
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.client import Described, Request

# Workers.


@record
class WorkerReady:
    worker: int


@record
class Halted:
    worker: int
    reached: int  # no call with this serial number or a higher one has started, or will


@record
class Loaded:
    """The worker has all that it needs for a range with a timeout, and begins it."""

    worker: int


@record
class CallsDone:
    """The worker's next `count` calls, which are of one range, have ended."""

    worker: int
    count: int
    outcome: Outcome
    body: bytes
    seconds: float
    folder: str = ""  # in which the call has left states or files


@record
class CannotLoad:
    """The worker has skipped its next `count` calls."""

    worker: int
    count: int
    function_at_fault: bool  # or else an argument
    error: bytes


@record
class ChunkEnded:
    worker: int


@record
class WorkerDied:
    worker: int
    reached: int
    how: str


@record
class WorkerStopped:
    """It is suspended, and has been halted. Its next news, if any, is `WorkerContinued`."""

    worker: int
    reached: int


@record
class WorkerContinued:
    worker: int


@record
class Spawned:
    """A call has submitted a job. It may have had a result of that job, whose body is lost."""

    worker: int
    job: Job
    blobs: tuple[Blob, ...]  # but for those of the call's previous child
    voided: Voided | None = None


@record
class Unwanted:
    """A call aborts some of its children."""

    worker: int
    parent: Span
    children: tuple[Span, ...]


@record
class Waiting:
    """The worker's next call waits for a child, or else for any. The worker has halted itself."""

    worker: int
    child: Span | None
    lends_worker: bool = False  # that child's job may run in the same process meanwhile


@record
class Impatient:
    """A waiting call must go on now, with or without results."""

    worker: int
    parent: Span


FamilyEvent: TypeAlias = Spawned | Unwanted | Waiting | Impatient
WorkerEvent: TypeAlias = (
    WorkerReady
    | Halted
    | Loaded
    | CallsDone
    | CannotLoad
    | ChunkEnded
    | WorkerDied
    | WorkerStopped
    | WorkerContinued
    | FamilyEvent
)


# The run directory's answers.


@record
class TermRead:
    claim: Claim | None  # the latest
    renewals: int = 0  # of its seed's lease; all that matters is whether it changes
    released: bool = False


@record
class LedgerRead:
    term: int
    ledger: Ledger


@record
class Checked:
    term: int
    damaged: tuple[Result, ...]


@record
class Synced:
    term: int


@record
class Contacts:
    """Follows `WantContacts`. These peers may be long dead."""

    members: tuple[Member, ...]


# The process.


@record
class Evicted:
    """The peer must leave: at once, or within `grace_s` if some workers are `lingering`."""

    warned: bool  # by a signal; otherwise the script has died
    lingering: tuple[int, ...] = ()  # their calls are saving, and they start no other
    grace_s: float = 0.0


@record
class DoneLingering:
    """The worker's call has saved what it can, and another peer may go on with it."""

    worker: int


@record
class Noted:
    """A worker has something for the ledger that is not the end of a call."""

    entry: Entry


@record
class Congested:
    """Whether results are piling up on their way to the script."""

    active: bool


@record
class Woken:
    """The whole peer was suspended, and runs again. `Peer` tells this to its own machines."""


Event: TypeAlias = (
    Received
    | ReceivedDatagram
    | StreamLost
    | Heard
    | Contacts
    | WorkerEvent
    | TermRead
    | LedgerRead
    | Checked
    | Synced
    | Request
    | Described
    | Evicted
    | DoneLingering
    | Congested
    | Noted
)


def lost_peer(event: StreamLost | Changed) -> Member | None:
    """The peer that is dead or whose stream broke. Either way, it may have missed our messages."""
    if isinstance(event, StreamLost):
        return event.peer
    return event.member if event.state >= State.DEAD else None
