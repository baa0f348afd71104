"""Entries that change the state of no call, and are there to tell afterwards how a run went.

Like the other entries, they are part of the run directory's format.
"""

import math
from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ids import JobId


@record
class Joined:
    """A peer has answered this seed, for the first time or after an absence."""

    member: Member
    workers: int
    life_s: float = math.inf  # from its start to its time limit


@record
class Parted:
    peer: PeerId
    left: bool  # it said goodbye; otherwise it died, or was suspended or cut off


@record
class Stolen:
    victim: PeerId
    thief: PeerId
    calls: int


@record
class Duplicate:
    """These calls had a result already. It may be this very one, if it was sent to two seeds."""

    job: JobId
    peer: PeerId
    calls: int
    seconds: float
    start: int = 0  # of the result
    ended_s: float = 0.0  # with `peer` and `start`, tells a repeated report from repeated work


HistoryEntry: TypeAlias = Joined | Parted | Stolen | Duplicate
