"""Finds the running calls that have taken far longer than any other of their function.

It only observes the seed: an overdue call is reported, and nothing is done about it. The ledger
has no start times, so a call's age counts from the first look that finds it running.
"""

from dataclasses import dataclass

from swimpool.stealing.ledger.entries import Job, Span, Started
from swimpool.stealing.seed.seed import Seed

OVERDUE_FACTOR = 5  # times the longest call of the function; less would name ordinary slow calls
LEAST_OVERDUE_S = 20.0  # leaves room for a new worker's imports
MAX_OVERDUE = 16  # that are named
MAX_STEP_S = 2.0  # a longer time between two looks was a suspension, and does not count


@dataclass(frozen=True, slots=True)
class OverdueCall:
    call: str  # such as "f(3)", or "f #3" until the script has described it
    host: str
    element: str
    seconds: float
    longest_s: float  # of the function's calls that have returned


@dataclass(slots=True)
class _Running:
    started: Started
    seconds: float = 0.0
    description: str = ""


class OverdueCalls:
    def __init__(self) -> None:
        self._running: dict[Started, _Running] = {}
        self._looked_at = 0.0
        self.oldest: dict[Span, OverdueCall] = {}  # at most MAX_OVERDUE, the oldest first
        self.count = 0

    def look(self, seed: Seed | None, now: float) -> None:
        step_s, self._looked_at = min(now - self._looked_at, MAX_STEP_S), now
        before, self._running = self._running, {}
        found = []
        for job, started in seed.ledger.started() if seed else ():
            running = before.get(started)
            # The start of a second attempt on the same peer is equal, but another object.
            if running and running.started is started:
                running.seconds += step_s
            else:
                running = _Running(started)
            self._running[started] = running
            if seed and (overdue := _if_overdue(seed, job, running)):
                found.append((started.span, overdue))
        found.sort(key=lambda pair: -pair[1].seconds)
        self.oldest, self.count = dict(found[:MAX_OVERDUE]), len(found)

    def describe(self, span: Span, text: str) -> None:
        for started, running in self._running.items():
            if started.span == span:
                running.description = text


def is_running(seed: Seed, started: Started) -> bool:
    """Whether this is the start of one call, on the peer that still holds it."""
    span = started.span
    holds = seed.recovery.holders.within(span.job, span.start, span.stop)
    return span.stop - span.start == 1 and any(hold.peer == started.peer for _, _, hold in holds)


def numbered(job: Job, span: Span) -> str:
    """A call goes by its number in its job: the peer does not unpickle arguments."""
    return f"{job.name} #{span.start}" if job.count > 1 else job.name


def _if_overdue(seed: Seed, job: Job, running: _Running) -> OverdueCall | None:
    started, longest_s = running.started, seed.ledger.longest_call_s.get(job.name)
    if longest_s is None:
        return None
    limit_s = max(LEAST_OVERDUE_S, OVERDUE_FACTOR * longest_s, job.size.duration_s)
    if running.seconds < limit_s or not is_running(seed, started):
        return None
    session = seed.sessions.open.get(started.peer)
    element = session.member.label if session else ""
    call = running.description or numbered(job, started.span)
    return OverdueCall(call, started.host, element, running.seconds, longest_s)
