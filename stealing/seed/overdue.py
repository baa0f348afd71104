"""Finds the running calls that have taken far longer than any other of their function.

An overdue call is reported, and nothing is done about it. The ledger has no start times, so a
call's age counts from the first look that finds it running, or finds that it has saved.
"""

from dataclasses import dataclass

from swimpool.stealing.ledger.entries import Job, Span, Started
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.client import Described, Overdue
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.summary import OverdueCall
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.ownership import Ownership
from swimpool.stealing.settings import RECOVERY

MAX_OVERDUE = 16  # that are named


@dataclass(slots=True)
class _Running:
    started: Started
    since: float
    description: str = ""
    saved_unix_s: float = 0.0


class OverdueCalls:
    def __init__(
        self, out: Outbox, ledger: Ledger, ownership: Ownership, followers: Followers, now: float
    ) -> None:
        self._out = out
        self._ledger = ledger
        self._ownership = ownership
        self._followers = followers
        self._running: dict[Started, _Running] = {}
        self._told: tuple[Span, ...] = ()
        self.oldest: tuple[OverdueCall, ...] = ()  # the oldest first
        self.count = 0
        self.deadline = now + RECOVERY.overdue_every_s

    def poll(self, now: float) -> None:
        if now < self.deadline:
            return
        self.deadline = now + RECOVERY.overdue_every_s
        before, self._running = self._running, {}
        found = []
        for job, started in self._ledger.started():
            running = before.get(started)
            # The start of a second attempt on the same peer is equal, but another object.
            if not running or running.started is not started:
                running = _Running(started, now)
            self._running[started] = running
            saves = self._ledger.jobs[job.id].saves.get(started.span.start)
            if saves and saves.saved_unix_s != running.saved_unix_s:
                running.since, running.saved_unix_s = now, saves.saved_unix_s
            if overdue := self._if_overdue(job, running, now - running.since):
                found.append((started.span, overdue))
        oldest = dict(sorted(found, key=lambda pair: -pair[1].seconds)[:MAX_OVERDUE])
        self.oldest, self.count = tuple(oldest.values()), len(found)
        self.tell(tuple(oldest))

    def age_s(self, started: Started, now: float) -> float:
        running = self._running.get(started)
        return now - running.since if running else 0.0

    def tell(self, calls: tuple[Span, ...]) -> None:
        if calls != self._told:
            self._told = calls
            self._out.emit(Overdue(calls))

    def describe(self, described: Described) -> None:
        for started, running in self._running.items():
            if started.span == described.call:
                running.description = described.text

    def _if_overdue(self, job: Job, running: _Running, age_s: float) -> OverdueCall | None:
        if age_s < RECOVERY.least_overdue_s:
            return None
        started, longest_s = running.started, self._ledger.longest_call_s.get(job.name)
        if longest_s is None or age_s < max(
            RECOVERY.overdue_factor * longest_s, job.size.duration_s
        ):
            return None
        if not self._ownership.is_running(started):
            return None
        session = self._followers.open.get(started.peer)
        element = session.member.label if session else ""
        call = running.description or job.title(started.span.start)
        return OverdueCall(call, started.host, element, age_s, longest_s)
