"""How a run stands, as its seed sees it. It is written to the run directory for `status`."""

from swimpool.p2p.record import record
from swimpool.p2p.wire import Member
from swimpool.stealing.ledger.entries import Benched
from swimpool.stealing.ledger.state import Reused

MAX_BENCHED = 32
NO_WORKERS = "no peer has workers. The calls wait for one from pool.launch() or `swimpool join`."


@record
class OverdueCall:
    call: str  # such as "f(3)", or "f #3" until the script has described it
    host: str
    element: str
    seconds: float
    longest_s: float  # of the function's calls that have returned


@record
class PeerSummary:
    member: Member
    role: str  # "seed", "heir" or "peer"
    suspect: bool
    workers: int
    done: int  # calls, during this term
    held: int  # calls that are queued or running there
    running: tuple[str, ...]  # those that have run for over a second, such as "f(3)"
    saved_unix_s: tuple[float, ...] = ()  # when each of those last saved, or 0


@record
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
    has_script: bool = True  # if not, the seed is a caretaker
    parents: int = 0  # pending calls that have pending children
    depth: int = 0  # of the deepest pending call

    @property
    def workers(self) -> int:
        return sum(peer.workers for peer in self.peers)
