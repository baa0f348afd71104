"""The election of a run with no directory: peers claim in turn, and seeds that meet settle it.

    following -> seed   the seed has been absent until this peer's turn, or none was heard of
    seed -> following   it loses a contest, or resigns since no peer that it reaches can run a call

There is no arbiter, so a partition gives each side a seed. When two meet, the one with the lower id
compares the ledgers and sends its `Verdict`. The one with more finished calls wins, and the other
hands in its results.

Invariant: of two seeds that finish a contest, exactly one stays, with the higher term.
"""

import math

from swimpool.p2p.wire import Member
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.election.election import Election, Input
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.messages import Contest, Ended, Leadership, Verdict
from swimpool.stealing.seed.log import ReplicatedLog
from swimpool.stealing.seed.seed import Seed
from swimpool.stealing.settings import ELECTION


class ContestElection(Election):
    def _begin(self, now: float) -> None:
        # There may be a seed already, or others that start at the same time.
        self._listen_until = now + ELECTION.listen_s
        self._resign_at = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Contest) and self.seed:
            self._on_contest(self.seed, event, now)
        elif isinstance(event, Verdict) and self.seed:
            self._settle(self.seed, event.leadership, not event.sender_stays, now)
        elif isinstance(event, Ended):
            # With no directory to read, a peer that misses the end would run the script again.
            live = self._membership.live
            for member in self._rng.sample(live, min(ELECTION.end_relays, len(live))):
                self._out.send(member, event)
            self._out.emit(Exit(ExitReason.DISMISSED, event.end))
        else:
            super().handle(event, sender, now)

    def poll(self, now: float) -> None:
        super().poll(now)
        self._resign_if_stuck(now)
        self._make_way_for_script(now)
        self.deadline = math.inf if self.seed else self._claim_at()
        if now >= self.deadline:
            self._claim(now)

    def _resign_if_stuck(self, now: float) -> None:
        """Lets an heir try, which may reach a live peer that has what the pending calls need."""
        seed = self.seed
        if not (
            seed
            and seed.stuck_since <= now
            and seed.leadership.heirs
            and seed.followers.count_present() <= len(self._membership.live)
        ):
            self._resign_at = math.inf
        elif now < self._resign_at:
            self._resign_at = min(self._resign_at, now + ELECTION.stuck_s)
        elif seed.all_safe:
            self._out.say(
                "no peer that this seed reaches can run the waiting calls, and it cannot reach "
                "some others, so it lets another peer be the seed"
            )
            self.resign(now)

    def _claim_at(self) -> float:
        """When this peer should take office, unless it hears of a seed first."""
        view = self._view
        if view.leadership is None:
            return self._listen_until + view.turn_s() if self._config.has_script else math.inf
        if view.absent_since is None:
            return math.inf
        unknown = self._membership.state(view.leadership.seed.id) is None
        wait_s = ELECTION.unknown_seed_s if unknown and not view.vacated else 0.0
        return view.absent_since + wait_s + view.turn_s()

    def _claim(self, now: float) -> None:
        last, replica, ledger = self._view.leadership, self._follower.replica, Ledger()
        ledger.replay(replica.entries)
        term, launch = (last.term + 1, last.launch) if last else (1, self._config.launch)
        leadership = Leadership(
            term, self._out.me, launch, parent_log=replica.log, inherited=len(replica.entries)
        )
        log = ReplicatedLog(self._out, self._new_log_name(), ledger, replica.entries)
        self._take_office(leadership, log, now)

    def _try_to_follow_another(self, leadership: Leadership, now: float) -> bool:
        view, rival = self._view, leadership.seed
        if self.seed:
            self._follower.introduce(rival, now)
            self._challenge(self.seed, rival)
            return False
        if view.offer(leadership, True, now):
            return True
        # The terms of groups that grew apart do not compare, so any live seed beats an absent one.
        absent = view.leadership.seed if view.leadership and view.absent_since is not None else None
        if absent and absent.id != rival.id and self._membership.is_live(rival.id):
            view.switch(leadership, True, now)
            return True
        return False

    def _should_tell_of_newer_seed(self, leadership: Leadership) -> bool:
        # A seed has challenged the other instead.
        return not self.seed and super()._should_tell_of_newer_seed(leadership)

    def _challenge(self, seed: Seed, rival: Member) -> None:
        self._out.send(rival, Contest(seed.leadership, seed.ledger.done_calls))

    def _on_contest(self, seed: Seed, contest: Contest, now: float) -> None:
        """Only one of the two compares, since both ledgers grow while messages fly."""
        rival = contest.leadership
        if rival.seed.id < self._out.me.id:
            self._challenge(seed, rival.seed)
        else:
            stays = seed.ledger.done_calls >= contest.done_calls
            self._settle(seed, rival, stays, now)
            self._out.send(rival.seed, Verdict(seed.leadership, stays))

    def _settle(self, seed: Seed, rival: Leadership, stays: bool, now: float) -> None:
        if not stays:
            self._leave_office()
            self._view.switch(rival, True, now)
        elif seed.leadership.term <= rival.term:  # the loser's followers prefer the higher term
            seed.followers.raise_term(rival.term + 1)

    def _leave_office(self, *, quietly: bool = False) -> None:
        if self.seed:
            self._follower.replica.keep(self.seed.log.name, 0, self.seed.log.entries)
        super()._leave_office(quietly=quietly)


class RemoteElection(ContestElection):
    """A peer behind a tunnel follows whichever seed it hears of, and is never one itself."""

    def _claim_at(self) -> float:
        return math.inf
