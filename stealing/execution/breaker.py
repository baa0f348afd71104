"""A peer's circuit breaker: it stops taking a function whose calls keep failing on this peer.

Calls that fail at once are the quickest, so a peer on a sick host would otherwise steal and fail a
whole sweep before the seed had heard of the first. Each function is either running or paused.

    running -> paused   too many failures in a row, or the seed says `Pause`
    paused -> running   a call succeeds, or runs far longer than the failures did, or the seed
                        says `Resume`

A paused function's calls go back to the seed, except for trials. Every report says what is paused,
and the seed decides whether the host or the inputs are at fault (host_health.py). A needless pause
doubles the failures that are needed to pause again, so bad inputs cause only a few pauses.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from swimpool.stealing.config import Config
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.protocol.messages import Pause, Paused, Resume
from swimpool.stealing.settings import HEALTH

MAX_FUNCTIONS = 256


@dataclass(slots=True)
class _Streak:
    limit: float
    failures: int = 0
    slowest_s: float = 0.0
    since: float = -math.inf  # when a long call last ended a pause; older calls cannot again
    workers: tuple[WorkerState, ...] = ()  # that were running the function then


class Breaker:
    def __init__(self, config: Config, reporter: Reporter) -> None:
        self._to_chunk = config.timing.failures_to_chunk
        self._first_limit = config.timing.failures_to_pause * config.workers
        self._reporter = reporter
        self._streaks: dict[str, _Streak] = {}  # by name, since closures differ at each submit
        self._pauses = 0
        self.paused: dict[str, Paused] = {}
        self.resumes = 0  # how often a function has gone back to running

    def expects_failures(self, function: str) -> bool:
        """True if failing is usual for it, so that a failure's time is that of a usual call."""
        streak = self._streaks.get(function)
        return (streak.failures if streak else 0) >= self._to_chunk

    def on_failure(self, function: str, seconds: float, now: float) -> None:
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

    def poll(self, workers: Collection[WorkerState], now: float) -> None:
        """Resumes a function if one of its calls has run for long; it may take hours to end."""
        for worker in workers if self.paused else ():
            if now >= self._sound_at(worker):
                function = worker.given[0].job.name
                streak = self._streaks[function]
                streak.since = now
                streak.workers = tuple(s for s in workers if _function_in(s) == function)
                self.on_success(function, now)

    def due_at(self, workers: Iterable[WorkerState]) -> float:
        return min(map(self._sound_at, workers), default=math.inf) if self.paused else math.inf

    def _sound_at(self, worker: WorkerState) -> float:
        if (function := _function_in(worker)) not in self.paused:
            return math.inf
        streak = self._streaks[function]
        # After a pause that the seed ordered, there is no failure's time to compare with.
        if worker.since < streak.since or not streak.failures:
            return math.inf
        return worker.since + HEALTH.outlast_s + 2 * streak.slowest_s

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
            old_calls = sum(bool(s.given) and s.since < streak.since for s in streak.workers)
            self.paused[function] = Paused(function, self._pauses, old_calls)
            self._reporter.set_paused(self.paused.values(), now)

    def _resume(self, function: str, now: float) -> None:
        if self.paused.pop(function, None):
            streak = self._streaks[function]
            streak.limit = max(streak.limit, 2 * streak.failures)
            self.resumes += 1
            self._reporter.set_paused(self.paused.values(), now)


def _function_in(worker: WorkerState) -> str | None:
    return worker.given[0].job.name if worker.given else None
