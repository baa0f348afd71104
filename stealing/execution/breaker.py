"""A peer's circuit breaker: it stops taking a function whose calls keep failing on this peer.

Calls that fail at once are the quickest, so a peer on a sick host would otherwise steal and fail a
whole sweep before the seed had heard of the first. Each function is either running or paused.

    running -> paused   too many failures in a row, or the seed says `Pause`
    paused -> running   a call succeeds, or runs far longer than the failures did, or the seed
                        says `Resume`

A paused function's calls go back to the seed, except for trials. Every report says what is paused,
and the seed decides whether the host or the inputs are at fault (health.py). A pause that proves
needless doubles the failures that the next one takes, so bad inputs cause only a few pauses.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from swimpool.stealing.config import Config
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.protocol.messages import Pause, Paused, Resume

FAILURES_TO_PAUSE = 3  # in a row, for each worker; with fewer, bad luck pauses sound peers often
FAILURES_TO_CHUNK = 64  # before so many in a row, quick failures do not make the chunks larger
OUTLAST_S = 1.0  # a call counts as sound after this, plus twice the time of the slowest failure
MAX_FUNCTIONS = 256


@dataclass(slots=True)
class _Streak:
    limit: int
    failures: int = 0
    slowest_s: float = 0.0
    since: float = -math.inf  # a call that began earlier has counted as sound once already
    slots: tuple[WorkerState, ...] = ()  # that ran such a call then


class Breaker:
    def __init__(self, config: Config, reporter: Reporter) -> None:
        self._shared = config.shared
        self._first_limit = FAILURES_TO_PAUSE * config.workers
        self._reporter = reporter
        self._streaks: dict[str, _Streak] = {}  # by name, since closures differ at each submit
        self._pauses = 0
        self.paused: dict[str, Paused] = {}
        self.resumes = 0  # how often a function has gone back to running

    def expects_failures(self, function: str) -> bool:
        """True if failing is usual for it, so that a failure's time is that of a usual call."""
        streak = self._streaks.get(function)
        return not self._shared or (streak is not None and streak.failures >= FAILURES_TO_CHUNK)

    def on_failure(self, function: str, seconds: float, now: float) -> None:
        if self._shared:
            streak = self._streak(function, now)
            streak.failures += 1
            streak.slowest_s = max(streak.slowest_s, seconds)
            if streak.failures >= streak.limit:
                self._pause(function, now)

    def on_success(self, function: str, now: float) -> None:
        if streak := self._streaks.get(function):
            self._resume(function, now)
            streak.failures = 0

    def on_order(self, order: Pause | Resume, now: float) -> None:
        if isinstance(order, Pause):
            self._streak(order.function, now)
            self._pause(order.function, now)
        elif self.paused.get(order.paused.function) == order.paused:
            self._resume(order.paused.function, now)

    def poll(self, slots: Collection[WorkerState], now: float) -> None:
        """Calls may take hours, so the other workers cannot wait for one to succeed."""
        for slot in slots if self.paused else ():
            if now >= self._sound_at(slot):
                function = slot.ranges[0].job.name
                streak = self._streaks[function]
                streak.since = now
                streak.slots = tuple(s for s in slots if _function_in(s) == function)
                self.on_success(function, now)

    def due_at(self, slots: Iterable[WorkerState]) -> float:
        return min(map(self._sound_at, slots), default=math.inf) if self.paused else math.inf

    def _sound_at(self, slot: WorkerState) -> float:
        if (function := _function_in(slot)) not in self.paused:
            return math.inf
        streak = self._streaks[function]
        if slot.since < streak.since or not streak.failures:  # with none, it has nothing to outlast
            return math.inf
        return slot.since + OUTLAST_S + 2 * streak.slowest_s

    def _streak(self, function: str, now: float) -> _Streak:
        if function not in self._streaks:
            if len(self._streaks) == MAX_FUNCTIONS:
                oldest = next(iter(self._streaks))
                self._resume(oldest, now)
                del self._streaks[oldest]
            self._streaks[function] = _Streak(self._first_limit)
        return self._streaks[function]

    def _pause(self, function: str, now: float) -> None:
        if function not in self.paused:
            self._pauses += 1
            streak = self._streaks[function]
            old_calls = sum(bool(s.ranges) and s.since < streak.since for s in streak.slots)
            self.paused[function] = Paused(function, self._pauses, old_calls)
            self._reporter.tell_paused(self.paused.values(), now)

    def _resume(self, function: str, now: float) -> None:
        if self.paused.pop(function, None):
            streak = self._streaks[function]
            streak.limit = max(streak.limit, 2 * streak.failures)
            self.resumes += 1
            self._reporter.tell_paused(self.paused.values(), now)


def _function_in(slot: WorkerState) -> str | None:
    return slot.ranges[0].job.name if slot.ranges else None
