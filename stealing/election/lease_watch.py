"""What a peer has seen of another seed's lease, and from when that lease is void.

A lease is a counter that its seed raises. No two hosts' clocks are compared: the watcher times how
long the counter has stood still.
"""

from swimpool.p2p.wire import Loss, StreamLost
from swimpool.stealing.claims import Claim
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.protocol.events import TermRead
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import ELECTION


class LeaseWatch:
    def __init__(self, out: Outbox, claim: Claim, renewals: int, now: float) -> None:
        self._out = out
        self._renewals = renewals
        self._is_local = claim.seed.host == out.me.host
        self._released_at: float | None = None
        self._lost: StreamLost | None = None  # how the last attempt to reach the seed failed
        self._pending_taken = self._complained = False
        self.claim = claim
        self.first_seen = self.changed_at = now
        self.renewing = False  # it has been seen to change

    def on_read(self, read: TermRead, now: float) -> bool:
        """Returns whether the lease was renewed since the last reading."""
        if renewed := read.renewals != self._renewals:
            self._renewals, self.changed_at, self.renewing = read.renewals, now, True
        if (read.released or self.claim.seed == self._out.me) and self._released_at is None:
            self._released_at = now
        return renewed

    def on_lost(self, lost: StreamLost) -> None:
        self._lost = lost

    def void_at(self, view: LeaderView) -> float:
        """At once if the seed has provably gone, and otherwise when the lease runs out."""
        current = view.leadership and view.leadership.term == self.claim.term
        if current and view.vacated and view.absent_since is not None:
            return view.absent_since
        if self._released_at is not None:
            return self._released_at
        if self._lost and self._lost.loss in (Loss.REFUSED, Loss.GONE) and not self.renewing:
            # From another host, a refusal may be a firewall's, or our own loopback's.
            return self.first_seen + (0 if self._is_local else ELECTION.stale_s)
        return self.changed_at + ELECTION.lease_s

    def should_start_calls_early(self, now: float) -> bool:
        """True once, if the seed is probably dead: pending calls need not wait for its lease."""
        if self._pending_taken or self._is_local or now < self.changed_at + ELECTION.stale_s:
            return False
        self._pending_taken = True
        return True

    def complain(self, now: float) -> None:
        lost = self._lost
        if lost and not self._complained and now >= self.first_seen + ELECTION.complain_after_s:
            self._complained = True
            self._out.say(
                f"the seed, {self.claim.seed}, is alive in the run directory, but cannot be "
                f"reached ({lost.detail or lost.loss.value}); still trying. "
                "Is there a firewall between the nodes? SWIMPOOL_BIND=ib0 picks an interface."
            )
