"""The seed's running summary, by which others see how a run stands without reading its ledger."""

import contextlib
import os
import time
from dataclasses import dataclass, replace

from swimpool.p2p.codec import Codec
from swimpool.p2p.wire import Malformed, Member
from swimpool.stealing.ledger.entries import Benched
from swimpool.stealing.ledger.state import Reused
from swimpool.stealing.seed.overdue import OverdueCall
from swimpool.store.directory import RunDirectory
from swimpool.store.records import frame, read_record
from swimpool.store.writes import write_at

MAX_BENCHED = 32


@dataclass(frozen=True, slots=True)
class PeerSummary:
    member: Member
    role: str  # "seed", "heir" or "peer"
    suspect: bool
    workers: int
    done: int  # calls, during this term
    held: int  # calls that are queued or running there
    running: tuple[str, ...]  # those that have run for over a second, such as "f(3)"


@dataclass(frozen=True, slots=True)
class Summary:
    """The calls are those that this launch has asked for, whichever launch computed them."""

    term: int
    done: int  # not counting the failed
    failed: int
    pending: int
    calls_per_s: float
    peers: tuple[PeerSummary, ...]
    benched: tuple[Benched, ...] = ()  # at most MAX_BENCHED of them
    unix_s: float = 0.0  # the seed's clock as it wrote this. No peer acts on it.
    waiting: tuple[str, ...] = ()  # why some calls can run on no live peer
    warnings: tuple[str, ...] = ()
    reused: Reused | None = None
    overdue: tuple[OverdueCall, ...] = ()  # the oldest
    overdue_calls: int = 0  # all of them

    @property
    def workers(self) -> int:
        return sum(peer.workers for peer in self.peers)


_CODEC: Codec[Summary] = Codec(Summary)


def write_summary(directory: RunDirectory, summary: Summary) -> None:
    data = frame([_CODEC.encode(replace(summary, unix_s=time.time()))])
    with contextlib.suppress(OSError):  # the next one may fare better
        write_at(_path(directory, summary.term), data, 0, sync=False)


def read_summary(directory: RunDirectory, term: int) -> Summary | None:
    with contextlib.suppress(OSError, Malformed), open(_path(directory, term), "rb") as file:
        if record := read_record(file, 0):
            return _CODEC.decode(record.payload)
    return None


def _path(directory: RunDirectory, term: int) -> str:
    return os.path.join(directory.summaries, str(term))
