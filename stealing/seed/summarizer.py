"""Sums up what the seed knows, for those who watch the run."""

import itertools
from collections import Counter, deque

from swimpool.p2p.swim.membership import Membership, State
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.summary import MAX_BENCHED, PeerSummary, Summary
from swimpool.stealing.resources import Size
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.overdue import OverdueCalls
from swimpool.stealing.seed.ownership import Ownership

RATE_WINDOW_S = 60.0
RATE_CALLS = 10  # the window grows until it holds this many, so that slow calls have a rate too
MAX_SAMPLES = 4096
MAX_RUNNING_SHOWN = 4  # for each peer


class Summarizer:
    def __init__(
        self, membership: Membership, ledger: Ledger, ownership: Ownership, followers: Followers
    ) -> None:
        self._membership = membership
        self._ledger = ledger
        self._ownership = ownership
        self._followers = followers
        self._samples: deque[tuple[float, int]] = deque(maxlen=MAX_SAMPLES)

    def summarize(
        self, waiting: list[str], warnings: list[str], overdue: OverdueCalls, now: float
    ) -> Summary:
        ledger, leadership = self._ledger, self._followers.leadership
        held, running = self._ownership.calls_by_peer(), self._running()
        roles = {leadership.seed.id: "seed"} | dict.fromkeys(leadership.heirs, "heir")
        peers = tuple(
            PeerSummary(
                session.member,
                roles.get(peer, "peer"),
                self._membership.state(peer) is State.SUSPECT,
                session.info.workers,
                session.done_calls,
                held[peer],
                tuple(title for title, _ in running.get(peer, ())),
                tuple(saved_unix_s for _, saved_unix_s in running.get(peer, ())),
            )
            for peer, session in self._followers.open.items()
            if session.info and session.lapsed_at is None
        )
        benched = (entry for entries in ledger.benched.values() for entry in entries.values())
        return Summary(
            leadership.term,
            max(0, ledger.answered_calls - ledger.failed_calls),
            ledger.failed_calls,
            ledger.pending_calls,
            self._rate(ledger.done_calls, now),
            peers,
            tuple(itertools.islice(benched, MAX_BENCHED)),
            waiting=tuple(waiting),
            warnings=(*ledger.warnings, *warnings),
            reused=ledger.reused,
            overdue=overdue.oldest,
            overdue_calls=overdue.count,
            has_script=leadership.has_script,
        )

    def backlog(self, now: float) -> dict[Size, int]:
        """For each size, how many more calls are pending than the live peers can run at once."""
        calls: Counter[Size] = Counter()
        for state in self._ledger.jobs.values():
            if state.pending and state.job:
                calls[state.job.size] += len(state.pending)
        parents = {s.job.parent for s in self._ledger.jobs.values() if s.pending and s.job}
        for parent in filter(None, parents):  # they need no CPU while they wait
            if (known := self._ledger.jobs.get(parent.job)) and known.job:
                calls[known.job.size] -= 1
        for size in calls:
            calls[size] -= sum(each.at_once(size, now) for each in self._followers.open.values())
        return +calls

    def _running(self) -> dict[PeerId, list[tuple[str, float]]]:
        """Each peer's long calls, and when they last saved."""
        found: dict[PeerId, list[tuple[str, float]]] = {}
        for job, started in self._ledger.started():
            shown, call = found.setdefault(started.peer, []), started.span.start
            if len(shown) < MAX_RUNNING_SHOWN and self._ownership.is_running(started):
                saves = self._ledger.jobs[job.id].saves.get(call)
                shown.append((job.title(call), saves.saved_unix_s if saves else 0.0))
        return found

    def _rate(self, done: int, now: float) -> float:
        samples = self._samples
        if not samples or samples[-1][1] != done:
            samples.append((now, done))
        while (
            len(samples) > 1
            and samples[1][0] < now - RATE_WINDOW_S
            and samples[1][1] <= done - RATE_CALLS
        ):
            samples.popleft()
        since, before = samples[0]
        return (done - before) / (now - since) if now > since else 0.0
