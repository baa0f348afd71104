"""What a peer does about calls that raise, time out, crash their worker or cannot be loaded."""

import math
from collections import deque
from collections.abc import Iterator

from swimpool.stealing.config import Config
from swimpool.stealing.execution.breaker import Breaker
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Benched, Crashed, Outcome, Refused, Result, Retried
from swimpool.stealing.protocol.events import CannotLoad
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range

HOLD_FAILURE_S = 0.1  # an eviction's signal may reach a call a moment before it reaches the peer
REFUSALS_TO_BENCH = 16  # calls of a job; each that a peer refuses goes on to another peer
MAX_BENCHED = 256


class Failures:
    def __init__(self, out: Outbox, config: Config, reporter: Reporter) -> None:
        self._me = out.me
        self._shared = config.shared
        self._reporter = reporter
        self._count = 0  # numbers crashes and retries, so that a repeated report counts once
        self._held: deque[tuple[float, Range, Result | Crashed | Retried]] = deque()
        self._refusals: dict[JobId, int] = {}
        self.benched: dict[bytes, Benched] = {}
        self.breaker = Breaker(config, reporter)
        self.deadline = math.inf

    def held(self) -> Iterator[Range]:
        return (failed for _, failed, _ in self._held)

    def bars(self, queued: Range) -> bool:
        return queued.is_barred(self.benched, self.breaker.paused)

    def hand_back(self, held: Range, now: float) -> None:
        self._reporter.disown([held.held_by(self._me.id)], now)

    def on_failure(self, failed: Range, result: Result, seconds: float, now: float) -> None:
        """The `seconds` include the worker's imports, as do the ages of the calls beside it."""
        self.breaker.on_failure(failed.job.name, seconds, now)
        if failed.job.needs and failed.attempts < failed.job.needs.retries:
            self._count += 1
            retried = Retried(failed.span(), self._me.id, self._count, result.seconds)
            self._hold(failed, retried, now)
        else:
            self._hold(failed, result, now)

    def on_crash(self, culprit: Range, how: str, seconds: float, now: float) -> None:
        self.breaker.on_failure(culprit.job.name, seconds, now)
        self._count += 1
        self._hold(
            culprit, Crashed(culprit.span(), self._me.id, self._me.host, self._count, how), now
        )

    def on_cannot_load(self, skipped: Range, event: CannotLoad, now: float) -> None:
        job, me = skipped.job, self._me.id
        if event.function_at_fault:
            self._bench(job.function, event.error, now)
            self.hand_back(skipped, now)
        elif skipped.last_try or not self._shared:
            start, stop = skipped.start, skipped.stop
            result = Result(job.id, start, stop, Outcome.RAISED, event.error, me, 0.0, None, now)
            self._report(skipped, result, now)
        else:
            refusals = self._refusals[job.id] = self._refusals.get(job.id, 0) + 1
            if len(self._refusals) > MAX_BENCHED:
                del self._refusals[next(iter(self._refusals))]
            if refusals >= min(REFUSALS_TO_BENCH, job.count):
                self._bench(job.id, event.error, now)
            self._reporter.add(Refused(skipped.span(), me), now)
            self.hand_back(skipped, now)

    def poll(self, now: float) -> None:
        while self._held and now >= self._held[0][0]:
            self._report(*self._held.popleft()[1:], now)
        self.deadline = self._held[0][0] if self._held else math.inf

    def _bench(self, what: bytes, error: bytes, now: float) -> None:
        if what not in self.benched:
            entry = Benched(what, self._me.id, self._me.host, error)
            self._reporter.add(entry, now)
            # In a private run the calls fail at once, and the user may mend the cause and retry.
            if self._shared:
                self.benched[what] = entry
                if len(self.benched) > MAX_BENCHED:
                    del self.benched[next(iter(self.benched))]

    def _hold(self, failed: Range, entry: Result | Crashed | Retried, now: float) -> None:
        if self._shared:
            self._held.append((now + HOLD_FAILURE_S, failed, entry))
            self.deadline = self._held[0][0]
        else:
            self._report(failed, entry, now)

    def _report(self, failed: Range, entry: Result | Crashed | Retried, now: float) -> None:
        self._reporter.add(entry, now)
        if not isinstance(entry, Result):
            self.hand_back(failed, now)
