"""What happened in a simulated run. The invariants, the figures and the plot all read this."""

import enum
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from swimpool.sims.clock import Clock


class Fate(enum.Enum):
    """How an execution of a call ended."""

    RUNNING = "is still running"
    FINISHED = "finished"
    CRASHED = "crashed its worker"
    INTERRUPTED = "was interrupted"
    DIED = "died with its element"


class Leaving(enum.Enum):
    """How an element's life ended."""

    KILLED = "was killed"
    VANISHED = "vanished"
    EVICTED = "was evicted"
    SCRIPT_DIED = "lost its script"
    EXITED = "exited"


@dataclass(slots=True, eq=False)
class Life:
    number: int
    place: int  # an element that replaces another takes its place
    workers: int
    started_at: float
    first_call_at: float | None = None
    ended_at: float | None = None
    leaving: Leaving | None = None
    stops: list[list[float]] = field(default_factory=list)  # from and until; the last may be open
    offices: list[list[float]] = field(default_factory=list)  # the same, for its times as seed
    suspected_at: float | None = None  # by anyone, after it had ended
    declared_dead_at: float | None = None
    died_holding: set[int] = field(default_factory=set)  # calls that its workers had

    def __str__(self) -> str:
        return f"peer {self.number}"


@dataclass(slots=True, eq=False)
class Execution:
    token: int
    call: int
    life: Life
    worker: int
    began_at: float
    ended_at: float | None = None
    fate: Fate = Fate.RUNNING
    raised: bool = False
    local: bool | None = None  # whether its data was on its host, if it has any


@dataclass(frozen=True, slots=True)
class Transfer:
    at: float
    giver: Life
    taker: Life
    calls: tuple[range, ...]
    stolen: bool  # or else handed out by the seed
    from_seed: bool


class Record:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.lives: list[Life] = []
        self.executions: list[Execution] = []
        self.by_call: dict[int, list[Execution]] = {}
        self.transfers: list[Transfer] = []
        self.deliveries: list[tuple[float, Life, range]] = []
        self.first_submit_at: float | None = None
        self.progress_at = 0.0  # when a call last ended
        self.messages = 0
        self.membership_messages = 0
        self.false_deaths: set[int] = set()  # living elements that somebody declared dead
        self.takeovers_s: list[float] = []
        self.trace = 0
        self._seed: Life | None = None
        self._vacant_since: float | None = None

    def begin(self, call: int, life: Life, worker: int) -> Execution:
        execution = Execution(len(self.executions), call, life, worker, self._clock.now)
        self.executions.append(execution)
        self.by_call.setdefault(call, []).append(execution)
        if life.first_call_at is None:
            life.first_call_at = self._clock.now
        self.trace = hash((self.trace, call, life.number))
        return execution

    def end(self, execution: Execution, fate: Fate) -> None:
        execution.ended_at = self.progress_at = self._clock.now
        execution.fate = fate

    def on_submit(self) -> None:
        if self.first_submit_at is None:
            self.first_submit_at = self._clock.now

    def on_office(self, life: Life, holds: bool) -> None:
        now = self._clock.now
        if holds:
            life.offices.append([now])
            if self._vacant_since is not None:
                self.takeovers_s.append(now - self._vacant_since)
            self._seed, self._vacant_since = life, None
        else:
            life.offices[-1].append(now)

    def on_down(self, life: Life) -> None:
        """The element has died or been stopped."""
        if life is self._seed and self._vacant_since is None:
            self._vacant_since = self._clock.now

    def on_up(self, life: Life) -> None:
        if life is self._seed:
            self._vacant_since = None


def pack_tokens(executions: Sequence[Execution]) -> bytes:
    return struct.pack(f"<{len(executions)}I", *(execution.token for execution in executions))


def unpack_tokens(body: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(body) // 4}I", body)
