"""What a script and its peer say to each other."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.stealing.claims import Ending
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Job, Recorded, Span, Voided
from swimpool.stealing.ledger.state import Reused

# From the script.


@record
class Submit:
    """Asks for the results of whole jobs, and of calls of jobs that `Lookup` found.

    The peer keeps each blob until it is named in `forget`, so that it is sent only once.
    """

    jobs: tuple[Job, ...] = ()
    spans: tuple[Span, ...] = ()
    blobs: tuple[Blob, ...] = ()
    forget: tuple[BlobId, ...] = ()


@record
class Cancel:
    """It also takes pending calls that only an earlier script has asked for."""

    token: int
    spans: tuple[Span, ...]


@record
class Abort:
    """Ends calls whether or not they have started, and their descendants."""

    token: int
    spans: tuple[Span, ...]


@record
class Lookup:
    """Asks which calls of a function the ledger knew when the script began."""

    token: int
    function_key: bytes


@record
class Barrier:
    """Is answered after every result that the ledger already has for earlier requests."""

    token: int


@record
class Finish:
    how: Ending
    reason: str = ""


@record
class Described:
    call: Span
    text: str  # with its arguments, which only the script unpickles


Request: TypeAlias = Submit | Cancel | Abort | Lookup | Barrier | Recorded | Voided | Finish

# To the script.


@record
class KnownJob:
    id: JobId
    name: str
    function_key: bytes
    this_launch: bool  # an earlier seed of this launch asked for it
    pending: int = 0  # of its calls
    is_whole: bool = True  # if not, its calls can be taken only one by one


@record
class Lead:
    """The script may go past `Pool()`."""

    term: int
    jobs: tuple[KnownJob, ...]
    recorded: tuple[Recorded, ...]
    launch: str = ""  # the id of the launch that it leads, which need not be this peer's own


@record
class Deliver:
    results: tuple[Accepted, ...]


@record
class Running:
    span: Span


@record
class Answer:
    """For `Cancel` and `Abort`, the calls that get no result; for `Lookup`, jobs and calls."""

    token: int
    spans: tuple[Span, ...] = ()
    jobs: tuple[Job, ...] = ()
    reused: Reused | None = None  # for `Barrier`


@record
class Overdue:
    """The oldest of the calls that are overdue now. The script answers each with `Described`."""

    calls: tuple[Span, ...]


Reply: TypeAlias = Lead | Deliver | Running | Answer | Overdue
