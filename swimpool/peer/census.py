"""Sums up what the seed knows, for those who watch the run."""

import itertools
from collections import deque

from swimpool.p2p.swim.messages import State
from swimpool.p2p.wire import PeerId
from swimpool.stealing.peer import Peer
from swimpool.stealing.seed.overdue import OverdueCalls, is_running, numbered
from swimpool.stealing.seed.seed import Seed
from swimpool.store.summary import MAX_BENCHED, PeerSummary, Summary

RATE_WINDOW_S = 60.0
RATE_CALLS = 10  # the window grows until it holds this many, so that slow calls have a rate too
MAX_SAMPLES = 4096
MAX_RUNNING_SHOWN = 4  # for each peer


class Census:
    def __init__(self, peer: Peer, overdue: OverdueCalls) -> None:
        self._overdue = overdue
        self._peer = peer
        self._term = 0
        self._samples: deque[tuple[float, int]] = deque(maxlen=MAX_SAMPLES)

    def take(self, now: float) -> Summary | None:
        """None unless this peer is the seed."""
        seed = self._peer.succession.seed
        if seed is None:
            return None
        ledger, office = seed.ledger, seed.office
        held, running = seed.recovery.holders.calls_by_peer(), _running(seed)
        roles = {office.seed.id: "seed"} | dict.fromkeys(office.heirs, "heir")
        peers = tuple(
            PeerSummary(
                session.member,
                roles.get(peer, "peer"),
                self._peer.membership.state(peer) is State.SUSPECT,
                session.card.workers,
                session.done_calls,
                held[peer],
                tuple(running.get(peer, ())),
            )
            for peer, session in seed.sessions.open.items()
            if session.card and session.lapsed_at is None
        )
        benched = (entry for entries in ledger.benched.values() for entry in entries.values())
        return Summary(
            office.term,
            max(0, ledger.answered_calls - ledger.failed_calls),
            ledger.failed_calls,
            ledger.pending_calls,
            self._rate(office.term, ledger.done_calls, now),
            peers,
            tuple(itertools.islice(benched, MAX_BENCHED)),
            waiting=tuple(seed.requeuer.fitness.reasons()),
            warnings=(*ledger.warnings, *seed.health.warnings()),
            reused=ledger.reused,
            overdue=tuple(self._overdue.oldest.values()),
            overdue_calls=self._overdue.count,
        )

    def _rate(self, term: int, done: int, now: float) -> float:
        samples = self._samples
        if term != self._term:
            self._term = term
            samples.clear()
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


def _running(seed: Seed) -> dict[PeerId, list[str]]:
    found: dict[PeerId, list[str]] = {}
    for job, started in seed.ledger.started():
        if is_running(seed, started):
            calls = found.setdefault(started.peer, [])
            if len(calls) < MAX_RUNNING_SHOWN:
                calls.append(numbered(job, started.span))
    return found
