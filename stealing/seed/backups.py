"""Requeues the short calls of a suspected peer, once others have run out of work.

In a large run some peer has always just fallen silent, and it takes a dozen seconds to be declared
dead. Every batch of calls would end that much later. The suspect keeps its calls, in case it lives.

Inputs   changes of membership
Outputs  orphans, by way of `Recovery`
"""

import math

from swimpool.p2p.swim.membership import Changed, State
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.overdue import OverdueCalls
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.steal_hints import StealHints
from swimpool.stealing.settings import RECOVERY


class Backups:
    def __init__(
        self,
        ledger: Ledger,
        recovery: Recovery,
        followers: Followers,
        hints: StealHints,
        overdue: OverdueCalls,
    ) -> None:
        self._ledger = ledger
        self._recovery = recovery
        self._followers = followers
        self._hints = hints
        self._overdue = overdue
        self._suspects: dict[PeerId, None] = {}  # whose calls have not been looked at

    def on_changed(self, changed: Changed) -> None:
        if changed.state is State.SUSPECT and not self._followers.is_small_run:
            self._suspects[changed.member.id] = None
        else:
            self._suspects.pop(changed.member.id, None)

    def poll(self, now: float) -> None:
        if self._suspects and self._hints.has_spare_thieves:
            for peer in self._suspects:
                for move, _ in self._recovery.ownership.of(peer):
                    if self._is_cheap(move, now):
                        self._recovery.requeue_beside(move)
            self._suspects.clear()

    def _is_cheap(self, move: Move, now: float) -> bool:
        """Not so a long call, nor one that may be what silences its peers."""
        state = self._ledger.jobs.get(move.job)
        if not (state and state.job) or state.saves:
            return False
        starts = [s for s in state.starts if move.start <= s.span.start < move.stop]
        longest_s = max(
            self._ledger.longest_call_s.get(state.job.name, math.inf),
            state.job.size.duration_s,
            *(self._overdue.age_s(started, now) for started in starts),
        )
        return longest_s < RECOVERY.backup_call_s and len(starts) <= RECOVERY.starts_to_back_up
