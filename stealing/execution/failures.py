"""What a peer does about calls that raise, time out, crash their worker or cannot be loaded.

It never repeats a call itself. It reports what happened, and hands the call back to the seed. The
report is held for a moment, since an eviction's signal may reach a call before it reaches the peer.
"""

import math
from collections import deque
from collections.abc import Iterator

from cachetools import FIFOCache

from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.execution.breaker import Breaker
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Benched, Crashed, Outcome, Refused, Result, Retried
from swimpool.stealing.protocol.events import CannotLoad
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.settings import EXECUTION

MAX_BENCHED = 256


class Failures:
    def __init__(self, me: Member, config: Config, reporter: Reporter) -> None:
        self._me = me
        self._config = config
        self._reporter = reporter
        self._count = 0  # numbers crashes and retries, so that a repeated report counts once
        self._held: deque[tuple[float, Range, Result | Crashed | Retried]] = deque()
        self._refusals: FIFOCache[JobId, int] = FIFOCache(MAX_BENCHED)
        # The functions and jobs that this peer cannot load, and so leaves to others.
        self.benched: FIFOCache[bytes, Benched] = FIFOCache(MAX_BENCHED)
        self.breaker = Breaker(config, reporter)

    @property
    def deadline(self) -> float:
        return self._held[0][0] if self._held else math.inf

    def held(self) -> Iterator[Range]:
        return (failed for _, failed, _ in self._held)

    def withdraw(self) -> list[Range]:
        """Drops the reports that are held, and returns their calls."""
        calls = list(self.held())
        self._held.clear()
        return calls

    def bars(self, queued: Range) -> bool:
        return queued.is_barred(self.benched, self.breaker.paused)

    def on_failure(self, failed: Range, result: Result, age_s: float, now: float) -> None:
        """`age_s` is the time since its chunk began, which includes the worker's imports."""
        if failed.job.needs and failed.attempts < failed.job.needs.retries:
            self._count += 1
            retried = Retried(failed.span(), self._me.id, self._count, result.seconds)
            self._hold(failed, retried, age_s, now)
        else:
            self._hold(failed, result, age_s, now)

    def on_timeout(self, culprit: Range, age_s: float, now: float) -> None:
        assert culprit.job.needs
        me, timeout_s = self._me, culprit.job.needs.timeout_s
        body = f"ran on {me.host} for more than its timeout of {timeout_s:g} s".encode()
        result = culprit.result(Outcome.TIMED_OUT, body, me.id, timeout_s, now)
        self.on_failure(culprit, result, age_s, now)

    def on_crash(self, culprit: Range, how: str, age_s: float, now: float) -> None:
        self._count += 1
        crashed = Crashed(culprit.span(), self._me.id, self._me.host, self._count, how)
        self._hold(culprit, crashed, age_s, now)

    def on_cannot_load(self, skipped: Range, event: CannotLoad, now: float) -> None:
        """The calls go to another peer. If there is none to try, they fail with the error."""
        job, me = skipped.job, self._me.id
        if not self._config.shared or (skipped.last_try and not event.function_at_fault):
            self._reporter.add(skipped.result(Outcome.RAISED, event.error, me, 0.0, now), now)
            return
        if event.function_at_fault:
            self._bench(job.function, event.error, now)
            self._reporter.withdraw_start(skipped, now)
        else:
            refusals = self._refusals[job.id] = self._refusals.get(job.id, 0) + 1
            if refusals >= min(EXECUTION.refusals_to_bench, job.count):
                self._bench(job.id, event.error, now)
            self._reporter.add(Refused(skipped.span(), me), now)
        self._reporter.hand_back(skipped, now)

    def poll(self, now: float) -> None:
        while self._held and now >= self._held[0][0]:
            _, failed, entry = self._held.popleft()
            self._reporter.add(entry, now)
            if not isinstance(entry, Result):
                self._reporter.hand_back(failed, now)

    def _bench(self, what: bytes, error: bytes, now: float) -> None:
        if what not in self.benched:
            self.benched[what] = Benched(what, self._me.id, self._me.host, error)
            self._reporter.add(self.benched[what], now)

    def _hold(
        self, failed: Range, entry: Result | Crashed | Retried, age_s: float, now: float
    ) -> None:
        self.breaker.on_failure(failed.job.name, age_s, now)
        self._held.append((now + self._config.timing.hold_failure_s, failed, entry))
        self.poll(now)
