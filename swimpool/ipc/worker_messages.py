"""What a peer and its worker say to each other, and the memory that they share."""

import fcntl
import math
import mmap
import sys
import termios
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from swimpool.ipc.packing import Packer
from swimpool.p2p.record import record

if TYPE_CHECKING:
    from swimpool.ipc.nesting_messages import Message as OfChildren

# The worker finds these open.
SOCKET_FD = 3
NUDGE_FD = 4  # a byte on it asks for the results so far, even from within a long call
NOTES_FD = 5  # a file with the shared cells, and after them faulthandler's traceback

REACHED = 0  # the cell with the serial number after that of the call that the worker is in
HALT = 1  # the cell that the peer sets to keep further calls from starting
WARNED = 2  # the cell with the signal, once the peer waits for this worker's call to save
BETWEEN_LOSSES_MS = 3  # the cell with the latest `Forecast`
SETTLED = 4  # the cell with the serial number of the first call whose prints may be unread
READS = 5  # the cell that counts how often the peer has read prints
CELLS_BYTES = 48


def shared_cells(fd: int) -> memoryview:
    return memoryview(mmap.mmap(fd, CELLS_BYTES)).cast("q")


def unread_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


@record
class Saving:
    """A worker's first order: where long calls keep their states, and by when."""

    folder: str  # the run directory, or else a folder on this host
    secret: bytes = b""  # of the run directory
    sends_states: bool = False  # to the peer, since no other host sees that folder
    heeds_warnings: bool = False
    ends_at: float = math.inf  # the element's time limit, by `time.monotonic`


@record
class Keep:
    blob: bytes
    data: bytes


@record
class Forget:
    blobs: tuple[bytes, ...]


class Part(NamedTuple):
    """Some calls of a job."""

    function: bytes
    inputs: bytes
    start: int
    stop: int
    job: bytes
    function_key: bytes
    lineage: bytes
    depth: int
    by_reference: bool


@record
class Run:
    serial: int
    parts: tuple[Part, ...]
    timed: bool  # say `Loaded` before each part


@record
class Continue:
    """What `Range` says of a call that has been begun before. It precedes that call's `Run`."""

    job: bytes
    index: int
    states: tuple[bytes, ...] = ()
    distrusted: int = 0
    remembered: tuple[tuple[bytes, bytes], ...] = ()


@record
class Ready:
    pass


@record
class Loaded:
    pass


@record
class Done:
    count: int
    raised: bool
    body: bytes
    seconds: float


@record
class Left:
    """The next `Done` is of one call, which has left states or files in this folder."""

    folder: str


@record
class Progress:
    """The peer makes a `Saved` entry of it."""

    job: bytes
    index: int
    occasion: int
    steps: int
    folder_changed: bool
    worked_s: float
    stalled_s: float
    state: bytes


@record
class Skipped:
    count: int
    function_at_fault: bool
    error: bytes


@record
class Used:
    """By the calls since the last such message. It comes before the `RunOver` of the last."""

    seconds: float
    cpu_s: float
    peak_bytes: int


@record
class RunOver:
    pass


@record
class Depends:
    """An entry for the ledger. It comes before any result that it concerns."""

    key: bytes
    value: bytes


@record
class Warned:
    text: str


Order: TypeAlias = Saving | Keep | Forget | Continue | Run
News: TypeAlias = (
    Ready | Loaded | Done | Left | Progress | Skipped | Used | RunOver | Depends | Warned
)


def _of_children() -> object:
    from swimpool.ipc.nesting_messages import Message

    return Message


ORDERS: "Packer[Order | OfChildren]" = Packer(Order, _of_children)
NEWS: "Packer[News | OfChildren]" = Packer(News, _of_children)
