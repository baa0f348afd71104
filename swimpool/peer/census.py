"""Sums up what the seed knows, for those who watch the run."""

from collections import deque

from swimpool.stealing.peer import Peer
from swimpool.store.summary import PeerSummary, Summary

RATE_WINDOW_S = 60.0


class Census:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._samples: deque[tuple[float, int]] = deque()

    def take(self, now: float) -> Summary | None:
        """None unless this peer is the seed."""
        seed = self._peer.succession.seed
        if seed is None:
            return None
        peers = tuple(PeerSummary(m, "peer", False, 1, 0, 0, ()) for m in seed.sessions.present())
        return Summary(
            seed.office.term, seed.ledger.done_calls, 0, seed.ledger.pending_calls, 0.0, peers
        )
