"""The entries of the ledger.

Their names and fields are the format of the run directory (docs/run-directory.md). A field may be
added at the end, with a default. Nothing may be renamed, reordered or removed.
"""

import enum
from collections.abc import Sequence
from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import BlobId, JobId, digest
from swimpool.stealing.ledger.history import HistoryEntry
from swimpool.stealing.resources import PLAIN, UNLIMITED, Needs, Size


@record
class Span:
    """Some consecutive calls of a job."""

    job: JobId
    start: int
    stop: int


@record
class Place:
    """Where an entry lies in the run directory. It stands in for a large body left on disk."""

    file: str
    offset: int


@record
class Blob:
    id: BlobId
    data: bytes
    place: Place | None = None


@record
class Origin:
    """Where a job stands in a tree of calls."""

    lineage: bytes  # names the job as its id does, but leaves out its code and its ancestors'
    parent: Span | None = None  # the call that has submitted it, unless the script has
    depth: int = 0

    def of_subset(self, indices: Sequence[int]) -> "Origin":
        """For a job of only some of the calls, which have other indices there."""
        return Origin(digest(self.lineage, repr([*indices]).encode()), self.parent, self.depth)


@record
class Job:
    """A block of calls to one function. As an entry, it also says that all of them are wanted."""

    id: JobId
    name: str
    count: int
    function: BlobId
    inputs: bytes
    blobs: tuple[BlobId, ...]  # all that a worker needs, the function included
    function_key: bytes = b""
    needs: Needs | None = None
    origin: Origin | None = None
    by_reference: bool = False  # a large result stays where its worker writes it

    @property
    def parent(self) -> Span | None:
        return self.origin.parent if self.origin else None

    @property
    def depth(self) -> int:
        return self.origin.depth if self.origin else 0

    @property
    def lineage(self) -> bytes:
        return self.origin.lineage if self.origin else self.id

    @property
    def size(self) -> Size:
        return self.needs.size if self.needs else PLAIN

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.needs.hosts if self.needs else ()

    def calls_left(self, sent: int) -> int:
        """How many more calls it allows a worker that has been sent so many."""
        return ((self.needs and self.needs.worker_calls) or UNLIMITED) - sent

    def title(self, index: int) -> str:
        """Names a call by its number, since a peer never unpickles arguments."""
        return f"{self.name} #{index}" if self.count > 1 else self.name


@record
class Wanted:
    span: Span


@record
class Withdrawn:
    span: Span


@record
class Aborted:
    """These calls are not wanted, and must end even if they are running."""

    span: Span


class Outcome(enum.IntEnum):
    RETURNED = 0  # the body holds one value for each call
    RAISED = 1  # the body holds one exception for all of them
    LOST = 2  # they kept killing workers or peers; the body is text, as for those below
    TIMED_OUT = 3
    UNFIT = 4  # they need more than any peer will have


@record
class Result:
    job: JobId
    start: int
    stop: int
    outcome: Outcome
    body: bytes
    peer: PeerId
    seconds: float
    place: Place | None = None
    ended_s: float = 0.0  # by the peer's own clock. It tells two results of one peer apart

    def voided(self) -> "Voided":
        return Voided(Span(self.job, self.start, self.stop), self.peer, self.ended_s, self.outcome)


@record
class Voided:
    """This result no longer counts, since its body, or that of one of its inputs, is lost."""

    span: Span
    peer: PeerId
    ended_s: float
    outcome: Outcome


@record
class Started:
    """A peer is in these calls. If it vanishes now, one of them may be the reason."""

    span: Span
    peer: PeerId
    host: str


@record
class Cleared:
    """The peer came back, or left after a warning: no call that it started has killed it."""

    peer: PeerId
    for_good: bool = False  # it has left, so this holds too for starts that are read later
    span: Span | None = None  # if given, only these calls: it has not run them after all


@record
class Crashed:
    """A worker died in this call."""

    span: Span
    peer: PeerId
    host: str
    number: int  # among this peer's mishaps, so that a repeated report counts once
    how: str  # the signal or exit status, and faulthandler's traceback


@record
class Retried:
    """This call raised or timed out, and has retries left."""

    span: Span
    peer: PeerId
    number: int  # as for a crash
    seconds: float


class Occasion(enum.IntEnum):
    ROUTINE = 0
    WARNING = 1  # its element has had a warning signal, and the attempt ends here
    RESUMED = 2  # nothing was saved: an attempt has begun from an earlier one's state or folder


@record
class Saved:
    """How far a long call has got, in a form that outlives its worker."""

    span: Span
    peer: PeerId
    occasion: Occasion
    steps: int  # the calls of `checkpoint` that are behind its state
    folder_changed: bool = False  # its `workdir` shows that it has advanced
    worked_s: float = 0.0  # since this attempt began, or since its last such entry
    stalled_s: float = 0.0  # the part of that for which the call stood still to be saved
    unix_s: float = 0.0  # by the worker's clock, for reports only
    state: Blob | None = None  # if the run has no directory to hold it


@record
class Benched:
    """The peer cannot load a function, or many of the arguments of a job."""

    what: bytes  # the function's BlobId, or the JobId
    peer: PeerId
    host: str
    error: bytes


@record
class Refused:
    """The peer cannot load the arguments of this one call."""

    span: Span
    peer: PeerId


@record
class SetAside:
    """Calls of the function fail on this host and succeed on others, so it gets no more."""

    function: str  # its name
    host: str
    failed: int  # calls there, until then
    returned: int
    holds: bool = True  # false once the host takes them again

    @property
    def text(self) -> str:
        why = (
            f"{self.failed:,} of its {self.failed + self.returned:,} calls of {self.function} "
            "failed, while those on other hosts succeeded"
        )
        if not self.holds:
            return f"{self.host} was set aside because {why}. It takes them again."
        return (
            f"{self.host} is set aside: {why}. It gets only one now and then, until that "
            "succeeds. Check the host, or exclude it from the job."
        )


@record
class Recorded:
    """A value that a replay of the script must see again."""

    key: bytes
    value: bytes
    lasting: bool  # whether later launches see it too


@record
class Remembered:
    """A value that the next attempt at this one call must see again."""

    span: Span
    key: bytes
    value: bytes


@record
class TermBegan:
    term: int
    seed: PeerId
    script_starts: bool  # false if the script is already under way, or may not run


@record
class SeedLeft:
    warned: bool  # false if its script just died


Entry: TypeAlias = (
    Blob
    | Job
    | Wanted
    | Withdrawn
    | Aborted
    | Result
    | Voided
    | Started
    | Cleared
    | Crashed
    | Retried
    | Saved
    | Benched
    | Refused
    | SetAside
    | Recorded
    | Remembered
    | TermBegan
    | SeedLeft
    | HistoryEntry
)

_ENTRY_OVERHEAD_BYTES = 100


def weight_bytes(entry: Entry) -> int:
    """Roughly how much room an entry takes."""
    match entry:
        case Result(body=data) | Job(inputs=data) | Blob(data=data) | Recorded(value=data):
            return _ENTRY_OVERHEAD_BYTES + len(data)
        case Saved(state=Blob(data=data)) | Remembered(value=data):
            return _ENTRY_OVERHEAD_BYTES + len(data)
    return _ENTRY_OVERHEAD_BYTES
