"""Requeues the short calls of a suspected peer, once others have run out of work.

In a large run some peer has always just fallen silent, and it takes a dozen seconds to be declared
dead. Every batch of calls would end that much later. The suspect keeps its calls, in case it lives.

Suspicions spread slowly under churn, so the seed probes the quiet holders itself meanwhile.

Inputs   changes of membership
Outputs  probes; orphans, by way of `Recovery`
"""

import heapq
import math

from swimpool.p2p.swim.membership import Changed, Membership, State
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.overdue import OverdueCalls
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.steal_hints import StealHints
from swimpool.stealing.settings import RECOVERY

MAX_PROBES = 200  # in one round


class Backups:
    def __init__(
        self,
        out: Outbox,
        membership: Membership,
        ledger: Ledger,
        recovery: Recovery,
        followers: Followers,
        hints: StealHints,
        overdue: OverdueCalls,
    ) -> None:
        self._out = out
        self._membership = membership
        self._ledger = ledger
        self._recovery = recovery
        self._followers = followers
        self._hints = hints
        self._overdue = overdue
        self._suspects: dict[PeerId, None] = {}  # whose calls have not been looked at
        self._probed_at: dict[PeerId, float] = {}
        self.deadline = math.inf

    def on_changed(self, changed: Changed) -> None:
        if changed.state is State.SUSPECT and not self._followers.is_small_run:
            self._suspects[changed.member.id] = None
        else:
            self._suspects.pop(changed.member.id, None)

    def poll(self, now: float) -> None:
        if not self._hints.has_spare_thieves or self._followers.is_small_run:
            self.deadline = math.inf
            return
        for peer in self._suspects:
            for move, _ in self._recovery.ownership.of(peer):
                if self._is_cheap(move, now):
                    self._recovery.requeue_beside(move)
        self._suspects.clear()
        if now >= self.deadline:
            self._probe_quiet_holders(now)
        if not now < self.deadline < math.inf:
            self.deadline = now + RECOVERY.probe_round_s

    def _probe_quiet_holders(self, now: float) -> None:
        """Those that have gone unchecked for longest come first."""
        sessions = self._followers.open
        holders = filter(None, map(sessions.get, self._recovery.ownership.calls_by_peer()))
        in_short_calls = (s for s in holders if now < s.news_at + RECOVERY.backup_call_s)
        probed_at = self._probed_at = {
            s.member.id: max(s.news_at, self._probed_at.get(s.member.id, -math.inf))
            for s in in_short_calls
            if s.member.id != self._out.me.id
        }
        for peer in heapq.nsmallest(MAX_PROBES, probed_at, key=probed_at.__getitem__):
            if now >= probed_at[peer] + RECOVERY.probe_holder_s:
                probed_at[peer] = now
                self._out.relay(self._membership.probe(sessions[peer].member, now))

    def _is_cheap(self, move: Move, now: float) -> bool:
        """Not so a long call, nor one that may be what silences its peers."""
        state = self._ledger.jobs.get(move.job)
        if not (state and state.job) or state.saves:
            return False
        starts = [s for s in state.starts if move.start <= s.span.start < move.stop]
        longest_s = max(
            self._ledger.longest_call_s.get(state.job.name, math.inf),
            state.job.size.duration_s,
            *(self._overdue.age_s(each, now) for each in starts if each.peer == move.holder),
        )
        return longest_s < RECOVERY.backup_call_s and len(starts) <= RECOVERY.starts_to_back_up
