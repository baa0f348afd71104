"""What a peer and its worker say to each other, and the memory that they share."""

import mmap
from dataclasses import dataclass
from typing import TypeAlias

from swimpool.ipc.packing import Packer

# The worker finds these open.
SOCKET_FD = 3
NUDGE_FD = 4  # a byte on it asks for the results so far, even from within a long call
NOTES_FD = 5  # a file with the shared cells, and after them faulthandler's traceback

REACHED = 0  # the cell with the serial number after that of the call that the worker is in
HALT = 1  # the cell that the peer sets to keep further calls from starting
CELLS_BYTES = 16


def shared_cells(fd: int) -> memoryview:
    return memoryview(mmap.mmap(fd, CELLS_BYTES)).cast("q")


@dataclass(frozen=True, slots=True)
class Keep:
    blob: bytes
    data: bytes


@dataclass(frozen=True, slots=True)
class Forget:
    blobs: tuple[bytes, ...]


@dataclass(frozen=True, slots=True)
class Run:
    serial: int
    parts: tuple[tuple[bytes, bytes, int, int], ...]  # function, inputs, start, stop
    timed: bool  # say `Loaded` before each part


@dataclass(frozen=True, slots=True)
class Ready:
    pass


@dataclass(frozen=True, slots=True)
class Loaded:
    pass


@dataclass(frozen=True, slots=True)
class Done:
    count: int
    raised: bool
    body: bytes
    seconds: float


@dataclass(frozen=True, slots=True)
class Skipped:
    count: int
    function_at_fault: bool
    error: bytes


@dataclass(frozen=True, slots=True)
class RunOver:
    pass


@dataclass(frozen=True, slots=True)
class Depends:
    """An entry for the ledger. It comes before any result that it concerns."""

    key: bytes
    value: bytes


@dataclass(frozen=True, slots=True)
class Warned:
    text: str


Order: TypeAlias = Keep | Forget | Run
News: TypeAlias = Ready | Loaded | Done | Skipped | RunOver | Depends | Warned

ORDERS: Packer[Order] = Packer(Order)
NEWS: Packer[News] = Packer(News)
