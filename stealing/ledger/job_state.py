"""What the ledger knows of one job."""

from dataclasses import dataclass, field

from swimpool.p2p.wire import PeerId
from swimpool.stealing.intervals import Interval, IntervalSet
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import (
    Crashed,
    Job,
    Outcome,
    Refused,
    Remembered,
    Retried,
    Span,
    Voided,
)
from swimpool.stealing.ledger.saves import Saves
from swimpool.stealing.ledger.starts import Starts


@dataclass(slots=True)
class JobState:
    job: Job | None = None
    done: IntervalSet = field(default_factory=IntervalSet)
    pending: IntervalSet = field(default_factory=IntervalSet)  # wanted, and not done
    undelivered: list[Accepted] = field(default_factory=list)
    asked: IntervalSet = field(default_factory=IntervalSet)  # by a script of this launch
    inherited: IntervalSet | None = None  # done by other launches
    inherited_unix_s: float = 0.0  # when the first of those was written
    starts: Starts = field(init=False)
    crashes: tuple[Crashed, ...] = ()
    retries: dict[int, tuple[Retried, ...]] = field(default_factory=dict)  # by call
    refusals: dict[int, tuple[Refused, ...]] = field(default_factory=dict)  # likewise
    saves: dict[int, Saves] = field(default_factory=dict)  # likewise
    remembered: dict[int, dict[bytes, Remembered]] | None = None  # by call and key
    aborted: IntervalSet | None = None
    voided: tuple[Voided, ...] = ()

    def __post_init__(self) -> None:
        self.starts = Starts(self.done)

    def with_history(self) -> list[Span]:
        """The calls that have been started, have left something behind, or have gone wrong."""
        firsts = (each[0] for calls in (self.retries, self.refusals) for each in calls.values())
        saved = (saves.latest for saves in self.saves.values() if saves.latest)
        remembered = (next(iter(each.values())) for each in (self.remembered or {}).values())
        kinds = self.starts, self.crashes, firsts, saved, remembered
        return [entry.span for kind in kinds for entry in kind]

    def undelivered_failures(self) -> list[Interval]:
        failed = (each for each in self.undelivered if each.result.outcome is not Outcome.RETURNED)
        return [part for each in failed for part in each.parts]

    def forget_start(self, span: Span, peer: PeerId) -> None:
        """The peer has outlived these calls."""
        for started in [s for s in self.starts if (s.span, s.peer) == (span, peer)]:
            self.starts.discard(started)

    def failures(self, index: int) -> list[Crashed | Retried]:
        """The attempts at a call that have gone wrong, and led to another."""
        crashes = [crash for crash in self.crashes if crash.span.start == index]
        return [*crashes, *self.retries.get(index, ())]
