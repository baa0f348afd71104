"""Launches, and the claims by which a term is taken. These too are stored in the run directory."""

import enum

from swimpool.p2p.record import record
from swimpool.p2p.wire import Member
from swimpool.stealing.ids import BlobId

MAX_CLOSED_LAUNCHES = 256


@record
class Launch:
    """One submission of a run, and the code that it is pinned to."""

    id: str
    by_hand: bool  # no scheduler or launcher gave it an id, so this one is random
    versions: str  # of Python and of the protocol
    command: tuple[str, ...]  # the script and its arguments
    code: tuple[tuple[str, BlobId], ...]  # each local module by name, and its files by path

    @property
    def python(self) -> str:
        return self.versions.partition(" and ")[0]

    def differences(self, other: "Launch") -> list[str]:
        """In what a peer that was started as `other` differs from this launch."""
        theirs = dict(other.code)
        found = [
            _title(module) for module, source in self.code if theirs.get(module, source) != source
        ]
        if self.command[1:] != other.command[1:]:
            found.append("the command line")
        return found


def _title(name: str) -> str:
    return "the script" if name == "__main__" else name if "/" in name else f"the module {name}"


class Ending(enum.IntEnum):
    FINISHED = 0
    FAILED = 1
    STOPPED = 2


class ExitReason(enum.IntEnum):
    ENDED_HERE = 0  # this peer's script ended the run
    DISMISSED = 1  # the run has ended, or has no use for this peer
    EVICTED = 2


@record
class End:
    how: Ending
    reason: str = ""
    output_term: int = 0  # the term in which the script that ended the run began


@record
class Claim:
    """Takes a term, to lead the run or to end it."""

    term: int
    seed: Member
    launch: Launch
    closed: tuple[str, ...] = ()  # launches whose late elements have nothing to do
    end: End | None = None
