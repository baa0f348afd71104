"""What happened in a simulated run. The invariants, the metrics and the plot all read this."""

import enum
import struct
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field

from swimpool.p2p.wire import Member, PeerId
from swimpool.sims.clock import Clock
from swimpool.stealing.claims import End, Launch
from swimpool.stealing.ledger.entries import Outcome, Result
from swimpool.stealing.resources import Capacity

CANNOT_LOAD = b"No module named 'model'"  # the only body from a worker that holds no tokens


class Fate(enum.Enum):
    """How an execution of a call ended."""

    RUNNING = "is still running"
    FINISHED = "finished"
    CRASHED = "crashed its worker"
    INTERRUPTED = "was interrupted"
    DIED = "died with its element"


class ExitCause(enum.Enum):
    """Why a peer ended."""

    KILLED = "was killed"
    VANISHED = "vanished"
    EVICTED = "was evicted"
    SCRIPT_DIED = "lost its script"
    EXITED = "exited"


@dataclass(slots=True)
class ScriptTrace:
    began_in: int = 0  # the term in which it passed `Pool()`
    known_calls: set[int] = field(default_factory=set)  # in the ledger at that time
    waiting: set[int] = field(default_factory=set)  # for these calls
    results: dict[int, int | None] = field(default_factory=dict)  # tokens; None if given up
    cancelled: set[int] = field(default_factory=set)
    complete: bool = False


@dataclass(slots=True, eq=False)
class PeerTrace:
    number: int  # in the order of starting
    index: int  # in the array; a replacement has the index of the peer that it replaces
    member: Member
    launch: Launch
    capacity: Capacity
    workers: int
    started_at: float
    can_load: bool = True  # whether its workers can load the function
    script: ScriptTrace = field(default_factory=ScriptTrace)
    ledger_queue: Sized = ()  # its reads and writes of the ledger that have not returned
    first_call_at: float | None = None
    ended_at: float | None = None
    exit_cause: ExitCause | None = None
    stops: list[list[float]] = field(default_factory=list)  # from and until; the last may be open
    terms: list[list[float]] = field(default_factory=list)  # the same, for its times as seed
    suspected_at: float | None = None  # by anyone, after it had ended
    declared_dead_at: float | None = None
    died_holding: set[int] = field(default_factory=set)  # calls that its workers had
    unheard: bool = False  # it ended before a seed had called its last report safe

    def __str__(self) -> str:
        return f"peer {self.number}"


@dataclass(slots=True, eq=False)
class Execution:
    token: int  # its index in `Trace.executions`; a result is the token of its execution
    call: int
    peer: PeerTrace
    worker: int
    began_at: float
    ended_at: float | None = None
    fate: Fate = Fate.RUNNING
    raised: bool = False
    local: bool | None = None  # whether its data was on its host, if it has any
    saves: int = 0
    saved_at: float | None = None  # the work before this is kept
    saved_steps: int = 0
    advanced: bool = False  # it has saved further than any attempt before it
    lingers_until: float = 0.0  # after a warning
    waited_s: float = 0.0  # for its children
    children: dict[int, int | None] = field(default_factory=dict)  # the token that it got of each


@dataclass(frozen=True, slots=True)
class Transfer:
    at: float
    giver: PeerTrace
    taker: PeerTrace
    calls: tuple[Sequence[int], ...]
    stolen: bool  # or else handed out by the seed
    from_seed: bool


class Trace:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.peers: list[PeerTrace] = []
        self.by_id: dict[PeerId, PeerTrace] = {}
        self.seeds: list[PeerTrace] = []  # whose scripts have passed `Pool()`
        self.finishers: list[PeerTrace] = []  # whose scripts have finished the run
        self.end: End | None = None
        self.ended_at = 0.0
        self.late_polls = False  # whether any peer has been slow to poll
        self.faults = 0
        self.silences = 0  # faults after which a live peer may be taken for dead
        self.executions: list[Execution] = []
        self.by_call: dict[int, list[Execution]] = {}
        self.needless_since: dict[int, float] = {}  # calls that were aborted, and ended parents
        self.transfers: list[Transfer] = []
        self.deliveries: list[tuple[float, PeerTrace, Sequence[int]]] = []
        self.first_submit_at: float | None = None
        self.progress_at = 0.0  # when a call last ended
        self.messages = 0
        self.membership_messages = 0
        self.false_deaths: set[int] = set()  # living elements that somebody declared dead
        self.takeovers_s: list[float] = []
        self.hash = 0  # equal for equal runs
        self._seed: PeerTrace | None = None
        self._vacant_since: float | None = None

    def begin(self, call: int, peer: PeerTrace, worker: int) -> Execution:
        execution = Execution(len(self.executions), call, peer, worker, self._clock.now)
        self.executions.append(execution)
        self.by_call.setdefault(call, []).append(execution)
        if peer.first_call_at is None:
            peer.first_call_at = self._clock.now
        self.hash = hash((self.hash, call, peer.number))
        return execution

    def close(self, execution: Execution, fate: Fate) -> None:
        execution.ended_at = self.progress_at = self._clock.now
        execution.fate = fate

    def on_fault(self, *, silence: bool = False) -> None:
        self.faults += 1
        self.silences += silence

    def may_seem_dead(self, peer: PeerTrace) -> bool:
        """Whether it ended unwarned or unheard, was ever stopped, or was wrongly declared dead."""
        unwarned = peer.exit_cause not in (None, ExitCause.EVICTED)
        return unwarned or peer.unheard or bool(peer.stops) or peer.number in self.false_deaths

    def on_submit(self) -> None:
        if self.first_submit_at is None:
            self.first_submit_at = self._clock.now

    def on_role(self, peer: PeerTrace, is_seed: bool) -> None:
        now = self._clock.now
        if is_seed:
            peer.terms.append([now])
            if self._vacant_since is not None:
                self.takeovers_s.append(now - self._vacant_since)
            self._seed, self._vacant_since = peer, None
        else:
            peer.terms[-1].append(now)

    def on_down(self, peer: PeerTrace) -> None:
        """The element has died or been stopped."""
        if peer is self._seed and self._vacant_since is None:
            self._vacant_since = self._clock.now

    def on_up(self, peer: PeerTrace) -> None:
        if peer is self._seed:
            self._vacant_since = None


def pack_tokens(executions: Sequence[Execution]) -> bytes:
    return struct.pack(f"<{len(executions)}I", *(execution.token for execution in executions))


def result_tokens(result: Result, start: int, stop: int) -> Sequence[int | None]:
    """The tokens of some of a result's calls, with None for a call that was given up."""
    if result.outcome >= Outcome.LOST or result.body == CANNOT_LOAD:
        return [None] * (stop - start)
    tokens = struct.unpack(f"<{len(result.body) // 4}I", result.body)
    return tokens[start - result.start : stop - result.start]
