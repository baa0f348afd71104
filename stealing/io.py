"""The events that a `Peer` takes and the effects that it gives, besides those of the network.

The trio shell and the simulator both speak this language.
"""

from collections import deque
from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.swim.membership import Changed, WantContacts
from swimpool.p2p.swim.membership import Effect as MembershipEffect
from swimpool.p2p.wire import Member, Received, ReceivedDatagram, Send, SendDatagram, StreamLost
from swimpool.stealing.entries import Entry, Outcome
from swimpool.stealing.ledger import Ledger
from swimpool.stealing.messages import Range, WorkMessage
from swimpool.stealing.names import BlobId
from swimpool.stealing.requests import Reply, Request
from swimpool.stealing.terms import Claim, End, Parting

# Workers. Every call that is given to a worker has a serial number, one more than the last.


@dataclass(frozen=True, slots=True)
class StartWorker:
    worker: int
    threads: int = 1
    gpus: tuple[int, ...] | None = None  # which of the peer's it sees; None for all


@dataclass(frozen=True, slots=True)
class KillWorker:
    """And all that its calls have started. `WorkerDied` follows."""

    worker: int


@dataclass(frozen=True, slots=True)
class RunChunk:
    """Run these after what the worker already has. `ChunkEnded` follows, unless it dies."""

    worker: int
    serial: int  # of the first call
    ranges: tuple[Range, ...]
    blobs: dict[BlobId, bytes]


@dataclass(frozen=True, slots=True)
class Halt:
    """Let the worker start no more of the calls that it has. `Halted` follows at once."""

    worker: int


@dataclass(frozen=True, slots=True)
class WorkerReady:
    worker: int


@dataclass(frozen=True, slots=True)
class Halted:
    worker: int
    reached: int  # no call with this serial number or a higher one has started, or will


@dataclass(frozen=True, slots=True)
class Loaded:
    """The worker has all that it needs for a range with a timeout, and begins it."""

    worker: int


@dataclass(frozen=True, slots=True)
class CallsDone:
    """The worker's next `count` calls, which are of one range, have ended."""

    worker: int
    count: int
    outcome: Outcome
    body: bytes
    seconds: float


@dataclass(frozen=True, slots=True)
class CannotLoad:
    """The worker has skipped its next `count` calls."""

    worker: int
    count: int
    function_at_fault: bool  # or else an argument
    error: bytes


@dataclass(frozen=True, slots=True)
class ChunkEnded:
    worker: int


@dataclass(frozen=True, slots=True)
class WorkerDied:
    worker: int
    reached: int
    how: str


@dataclass(frozen=True, slots=True)
class WorkerStopped:
    """It is suspended, and has been halted. Its next news, if any, is `WorkerContinued`."""

    worker: int
    reached: int


@dataclass(frozen=True, slots=True)
class WorkerContinued:
    worker: int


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
)

# The run directory. Any of these may take minutes, and none fails: the shell tries again.


@dataclass(frozen=True, slots=True)
class ReadTerm:
    """`TermRead` follows. If the run has finished, its output is published first."""

    renew: bool = False  # first renew this peer's lease


@dataclass(frozen=True, slots=True)
class ClaimTerm:
    """`TermRead` follows, with this claim if it won."""

    claim: Claim


@dataclass(frozen=True, slots=True)
class ReleaseLease:
    term: int


@dataclass(frozen=True, slots=True)
class ReadLedger:
    """`LedgerRead` follows."""

    launch: str
    term: int  # that this peer has won and will append to, or 0


@dataclass(frozen=True, slots=True)
class Append:
    """Write to a term's file and sync it. `Synced` follows for each, in order."""

    term: int
    entries: tuple[Entry, ...]


@dataclass(frozen=True, slots=True)
class Spill:
    """Write to this peer's own file, since no seed has taken these."""

    launch: str
    entries: tuple[Entry, ...]


@dataclass(frozen=True, slots=True)
class TermRead:
    claim: Claim | None  # the latest
    renewals: int = 0  # of its seed's lease; all that matters is whether it changes
    released: bool = False


@dataclass(frozen=True, slots=True)
class LedgerRead:
    term: int
    ledger: Ledger


@dataclass(frozen=True, slots=True)
class Synced:
    term: int


@dataclass(frozen=True, slots=True)
class Contacts:
    """Follows `WantContacts`. These peers may be long dead."""

    members: tuple[Member, ...]


# The process.


@dataclass(frozen=True, slots=True)
class Evicted:
    warned: bool  # by a signal; otherwise the script has died


@dataclass(frozen=True, slots=True)
class Noted:
    """A worker has something for the ledger that is not about one call."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class Congested:
    """Whether results are piling up on their way to the script."""

    is_so: bool


@dataclass(frozen=True, slots=True)
class Say:
    """A line for the log."""

    text: str


@dataclass(frozen=True, slots=True)
class Exit:
    """The last effect. What was sent or written before it should still get there."""

    parting: Parting
    end: End | None = None
    cause: str = ""  # why this peer cannot work, if that is why it leaves


DiskEffect: TypeAlias = ReadTerm | ClaimTerm | ReleaseLease | ReadLedger | Append | Spill
Effect: TypeAlias = (
    Send
    | SendDatagram
    | WantContacts
    | StartWorker
    | KillWorker
    | RunChunk
    | Halt
    | DiskEffect
    | Reply
    | Say
    | Exit
)
Event: TypeAlias = (
    Received
    | ReceivedDatagram
    | StreamLost
    | Contacts
    | WorkerEvent
    | TermRead
    | LedgerRead
    | Synced
    | Request
    | Evicted
    | Congested
    | Noted
)


class Outbox:
    """Collects the effects of a peer's machines. Messages to the peer itself stay inside."""

    def __init__(self, me: Member) -> None:
        self.me = me
        self.effects: list[Effect] = []
        self.to_self: deque[WorkMessage] = deque()

    def emit(self, effect: Effect) -> None:
        self.effects.append(effect)

    def relay(self, effects: list[MembershipEffect]) -> None:
        """Passes on what the membership sends when it joins or leaves."""
        self.effects += (effect for effect in effects if not isinstance(effect, Changed))

    def say(self, text: str) -> None:
        self.effects.append(Say(text))

    def send(self, to: Member, message: WorkMessage) -> None:
        if to.id == self.me.id:
            self.to_self.append(message)
        else:
            self.effects.append(Send(to, message))

    def take(self) -> list[Effect]:
        effects, self.effects = self.effects, []
        return effects
