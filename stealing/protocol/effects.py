"""What a `Peer` tells the trio shell, or the simulator, to do."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.swim.membership import WantContacts
from swimpool.p2p.wire import Member, Send, SendDatagram
from swimpool.stealing.claims import Claim, End, ExitReason
from swimpool.stealing.ids import BlobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Entry, Result
from swimpool.stealing.protocol.client import Reply
from swimpool.stealing.protocol.ranges import Range

# Workers. Every call that is given to a worker has a serial number, one more than the last.


@record
class StartWorker:
    worker: int
    threads: int = 1
    gpus: tuple[int, ...] | None = None  # which of the peer's it sees; None for all


@record
class KillWorker:
    """And all that its calls have started. `WorkerDied` follows."""

    worker: int


@record
class RunChunk:
    """Run these after what the worker already has. `ChunkEnded` follows, unless it dies.

    With `results`, the one call is the worker's innermost waiting one. It goes on, and counts as
    begun at once.
    """

    worker: int
    serial: int  # of the first call
    ranges: tuple[Range, ...]
    blobs: dict[BlobId, bytes]
    results: tuple[Accepted, ...] | None = None


@record
class Halt:
    """Let the worker start no more of the calls that it has. `Halted` follows at once."""

    worker: int


@record
class Forecast:
    """Workers should time their saves by this mean time between losses."""

    between_losses_s: float


@record
class Discard:
    """The result of a call is safe, so the folder of its states and files can go."""

    folder: str


# The run directory. Any of these may take minutes, and none fails: the shell tries again.


@record
class ReadTerm:
    """`TermRead` follows. If the run has finished, its output is published first."""

    renew: bool = False  # first renew this peer's lease


@record
class ClaimTerm:
    """`TermRead` follows, with this claim if it won."""

    claim: Claim


@record
class ReleaseLease:
    term: int


@record
class ReadLedger:
    """`LedgerRead` follows."""

    launch: str
    term: int  # that this peer has won and will append to, or 0


@record
class CheckResults:
    """Read the bodies that `ReadLedger` has passed over. `Checked` follows."""

    term: int
    results: tuple[Result, ...]


@record
class Append:
    """Write to a term's file and sync it. `Synced` follows for each, in order."""

    term: int
    entries: tuple[Entry, ...]


@record
class Spill:
    """Write to this peer's own file, since no seed has taken these."""

    launch: str
    entries: tuple[Entry, ...]


# The process.


@record
class Say:
    """A line for the log."""

    text: str


@record
class Role:
    """This peer's place in the run has changed. It comes before the effects that follow from it."""

    is_seed: bool = False
    seed: Member | None = None  # to which it reports
    alone: bool = True  # it knows of no other live peer


@record
class Exit:
    """The last effect. What was sent or written before it should still get there."""

    parting: ExitReason
    end: End | None = None
    cause: str = ""  # why this peer cannot work, if that is why it leaves


DiskEffect: TypeAlias = (
    ReadTerm | ClaimTerm | ReleaseLease | ReadLedger | CheckResults | Append | Spill
)


Effect: TypeAlias = (
    Send
    | SendDatagram
    | WantContacts
    | StartWorker
    | KillWorker
    | RunChunk
    | Halt
    | Forecast
    | Discard
    | DiskEffect
    | Reply
    | Role
    | Say
    | Exit
)
