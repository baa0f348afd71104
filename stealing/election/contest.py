"""Roles with no run directory: peers claim in turn, and seeds that meet settle it."""

import math

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.protocol.messages import Contest, Verdict
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.seed import Seed

LISTEN_S = 2.0  # for a seed that is there already, and for others that start at the same time
UNKNOWN_SEED_S = 5.0  # to reach a seed that we have only been told of


class ContestElection:
    def __init__(
        self, out: Outbox, membership: Membership, allegiance: LeaderView, now: float
    ) -> None:
        self._out = out
        self._membership = membership
        self._allegiance = allegiance
        self._listen_until = now + LISTEN_S

    def claim_at(self) -> float:
        """When this peer should take office, unless it hears of a seed first."""
        allegiance = self._allegiance
        if allegiance.office is None:
            return self._listen_until + allegiance.turn_s()
        if allegiance.absent_since is None:
            return math.inf
        unknown = self._membership.state(allegiance.office.seed.id) is None
        wait_s = UNKNOWN_SEED_S if unknown and not allegiance.vacated else 0.0
        return allegiance.absent_since + wait_s + allegiance.turn_s()

    def challenge(self, seed: Seed, rival: Member) -> None:
        self._out.send(rival, Contest(seed.office, seed.ledger.done_calls))

    def on_contest(self, seed: Seed, contest: Contest) -> bool:
        """Returns whether this seed stays. The longer ledger wins, then the lower id.

        Only the seed with the lower id compares, since both ledgers grow while messages fly.
        """
        rival = contest.office.seed
        if rival.id < self._out.me.id:
            self.challenge(seed, rival)
            return True
        stays = seed.ledger.done_calls >= contest.length
        if stays:
            _outrank(seed, contest.office.term)
        self._out.send(rival, Verdict(seed.office, stays))
        return stays

    def on_verdict(self, seed: Seed, verdict: Verdict) -> bool:
        if not verdict.sender_stays:
            _outrank(seed, verdict.office.term)
        return not verdict.sender_stays


def _outrank(seed: Seed, term: int) -> None:
    """Takes a term that the loser's followers will prefer."""
    if seed.office.term <= term:
        seed.raise_term(term + 1)
