"""Entries that change nothing in the ledger, and are there to tell afterwards how a run went.

Like the other entries, they are part of the run directory's format.
"""

from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.names import JobId


@dataclass(frozen=True, slots=True)
class Joined:
    """A peer has answered this seed, for the first time or after an absence."""

    member: Member
    workers: int


@dataclass(frozen=True, slots=True)
class Parted:
    peer: PeerId
    left: bool  # it said goodbye; otherwise it died, or was suspended or cut off


@dataclass(frozen=True, slots=True)
class Stolen:
    victim: PeerId
    thief: PeerId
    calls: int


@dataclass(frozen=True, slots=True)
class Duplicate:
    """Another peer's result came first for these calls."""

    job: JobId
    peer: PeerId
    calls: int
    seconds: float


Chronicle: TypeAlias = Joined | Parted | Stolen | Duplicate
