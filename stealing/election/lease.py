"""Roles with a run directory: terms are claimed by an atomic link, and kept by a lease."""

import enum
import math
from dataclasses import dataclass, replace

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Loss, StreamLost
from swimpool.stealing.claims import MAX_CLOSED_LAUNCHES, Claim, End, Ending, ExitReason, Launch
from swimpool.stealing.config import Config
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.protocol.effects import ClaimTerm, Exit, ReadLedger, ReadTerm, ReleaseLease
from swimpool.stealing.protocol.events import TermRead
from swimpool.stealing.protocol.messages import Leadership
from swimpool.stealing.protocol.outbox import Outbox

RENEW_S = 0.4
HUSH_S = 1.0  # a lease that is this stale is probably a dead seed's
LEASE_S = 6.0  # and one that is this stale counts as such
READ_S = 0.25
READ_SLOWLY_S = 2.0  # while the seed is out of reach but renews
COMPLAIN_AFTER_S = 5.0
# A seed whose peers can run none of its calls lets its lease lapse now and then. Only peers that
# cannot reach it read the lease, and one of those may be large enough.
STUCK_S = 60.0
LAPSE_S = 20.0


class Reading(enum.Enum):
    """What the peer must do about a reading, besides the effects."""

    CARRY_ON = enum.auto()
    STILL_SEED = enum.auto()
    DEPOSED = enum.auto()
    ENDED_HERE = enum.auto()
    SEED_LIVES = enum.auto()  # give up the pending calls that were taken from the ledger


@dataclass(slots=True)
class _Watch:
    """What has been seen of one term's lease."""

    claim: Claim
    renewals: int
    changed_at: float
    first_seen: float
    renewing: bool = False
    released_at: float | None = None
    lost: StreamLost | None = None  # how the last attempt to reach the seed failed
    pending_taken: bool = False
    complained: bool = False


class LeaseElection:
    def __init__(
        self, out: Outbox, config: Config, membership: Membership, allegiance: LeaderView
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._allegiance = allegiance
        self._busy = False
        self._read_at = -math.inf
        self._claimed: Claim | None = None
        self._watch: _Watch | None = None
        self._ending: Claim | None = None
        self.held: Claim | None = None
        self.fit_to_lead = True
        self.stuck_since = math.inf
        self.deadline = -math.inf

    def poll(self, now: float) -> None:
        self.deadline = math.inf
        if self._busy:
            return
        if self.held and self._ending:
            self._claim(self._ending)
            return
        allegiance = self._allegiance
        if self.held:
            due = self._read_at + RENEW_S
        elif allegiance.office is None:
            due = now
        elif allegiance.doubt_since is not None:
            due = self._next_read(allegiance.doubt_since)
        else:
            return
        if now < due:
            self.deadline = due
        else:
            self._busy, self._read_at = True, now
            lapsing = max(0.0, now - self.stuck_since) % (STUCK_S + LAPSE_S) > STUCK_S
            self._out.emit(ReadTerm(renew=self.held is not None and not lapsing))

    def check_soon(self) -> None:
        self._read_at = -math.inf

    def on_lost(self, lost: StreamLost) -> None:
        if self._watch and lost.peer.id == self._watch.claim.seed.id:
            self._watch.lost = lost
            if lost.loss is Loss.REFUSED and not self._watch.renewing:
                self.check_soon()

    def end_run(self, end: End, launches: list[str]) -> None:
        if self.held and not self._ending:
            held = self.held
            closed = _closing(held.closed, held.launch.id, *launches)
            self._ending = Claim(held.term + 1, self._out.me, held.launch, closed, end)

    def resign(self) -> int:
        """Returns the term that is given up, which may be one whose claim is unanswered, or 0."""
        given_up = self.held or self._claimed
        if self.held:
            self._out.emit(ReleaseLease(self.held.term))
        self.held = self._ending = None
        return given_up.term if given_up else 0

    def on_read(self, read: TermRead, now: float) -> Reading:
        self._busy = False
        claim, claimed, self._claimed = read.claim, self._claimed, None
        if claim is None:
            self._claim(Claim(1, self._out.me, self._config.launch))
            return Reading.CARRY_ON
        if claim == self.held:
            return Reading.STILL_SEED
        deposed = self.held is not None
        self.held = self._ending = None
        if claim == claimed and claim.end:
            return Reading.ENDED_HERE
        if claim == claimed:
            self._win(claim, now)
        elif self._is_closed(claim):
            self._out.emit(Exit(ExitReason.DISMISSED, claim.end))
        elif claim.end:
            self._claim(Claim(claim.term + 1, self._out.me, self._config.launch, claim.closed))
        elif self._observe(claim, read, now) and not deposed:
            return Reading.SEED_LIVES
        return Reading.DEPOSED if deposed else Reading.CARRY_ON

    def _next_read(self, doubt_since: float) -> float:
        if self._read_at < doubt_since:
            # Those far down the line leave the directory alone until their turn comes.
            return doubt_since + self._allegiance.turn_s()
        watch = self._watch
        just_renewed = watch and watch.renewing and watch.changed_at >= self._read_at
        return self._read_at + (READ_SLOWLY_S if just_renewed else READ_S)

    def _claim(self, claim: Claim) -> None:
        self._busy, self._claimed = True, claim
        self._out.emit(ClaimTerm(claim))

    def _win(self, claim: Claim, now: float) -> None:
        self.held = claim
        office = self._allegiance.office
        if office and office.term > claim.term:  # we were slow, and the next reading will show it
            return
        self._allegiance.switch(Leadership(claim.term, claim.seed, claim.launch), True, now)
        self._out.emit(ReadLedger(claim.launch.id, claim.term))

    def _is_closed(self, claim: Claim) -> bool:
        mine, office = self._config.launch, self._allegiance.office
        joined = office.launch.id if office and self._allegiance.adopted else mine.id
        if mine.id in claim.closed or joined in claim.closed:
            return True
        finished = claim.end is not None and claim.end.how is Ending.FINISHED
        return finished and self._continues(claim.launch)

    def _continues(self, launch: Launch) -> bool:
        """Whether this peer belongs to that launch even if no other peer of it lives."""
        mine = self._config.launch
        if mine.by_hand:
            return mine.python == launch.python and not self._is_outdated(launch)
        return mine.id == launch.id

    def _is_outdated(self, launch: Launch) -> bool:
        config = self._config
        return launch.id == config.outdated_launch or bool(launch.differences(config.launch))

    def _observe(self, claim: Claim, read: TermRead, now: float) -> bool:
        """Weighs another seed's lease, and claims if it is void. Returns whether it was renewed."""
        allegiance, watch = self._allegiance, self._watch
        continues = self._continues(claim.launch)
        allegiance.offer(Leadership(claim.term, claim.seed, claim.launch), continues, now)
        if watch is None or watch.claim != claim:
            watch = self._watch = _Watch(claim, read.renewals, now, now)
        renewed = read.renewals != watch.renewals
        if renewed:
            watch.renewals, watch.changed_at, watch.renewing = read.renewals, now, True
        if (read.released or claim.seed == self._out.me) and watch.released_at is None:
            watch.released_at = now
        if self._refuse(watch, continues) or allegiance.doubt_since is None:
            return renewed
        void_at = self._void_at(watch)
        if self.fit_to_lead and now >= void_at + allegiance.turn_s():
            self._succeed(watch, now)
        elif watch.renewing:
            if renewed and now >= allegiance.doubt_since + HUSH_S:  # not a renewal from before
                self._complain(watch, now)
        elif self._may_take_pending(watch, now):
            watch.pending_taken = True
            self._out.emit(ReadLedger(claim.launch.id, 0))
        return renewed

    def _void_at(self, watch: _Watch) -> float:
        allegiance = self._allegiance
        current = allegiance.office and allegiance.office.term == watch.claim.term
        if current and allegiance.vacated and allegiance.absent_since is not None:
            return allegiance.absent_since
        if watch.released_at is not None:
            return watch.released_at
        if watch.lost and watch.lost.loss in (Loss.REFUSED, Loss.GONE) and not watch.renewing:
            # From another host, a refusal may be a firewall's, or our own loopback's.
            return watch.first_seen + (0 if watch.claim.seed.host == self._out.me.host else HUSH_S)
        return watch.changed_at + LEASE_S

    def _succeed(self, watch: _Watch, now: float) -> None:
        last, mine = watch.claim, self._config.launch
        if self._allegiance.adopted:
            launch = replace(last.launch, versions=mine.versions)
            self._claim(Claim(last.term + 1, self._out.me, launch, last.closed))
        elif now >= watch.first_seen + HUSH_S:  # any live peer of the old launch has answered
            outdated = [last.launch.id] if self._is_outdated(last.launch) else []
            self._claim(Claim(last.term + 1, self._out.me, mine, _closing(last.closed, *outdated)))

    def _may_take_pending(self, watch: _Watch, now: float) -> bool:
        return (
            self._allegiance.adopted
            and not watch.pending_taken
            and watch.claim.seed.host != self._out.me.host
            and self._membership.state(watch.claim.seed.id) is None
            and not self._membership.live
            and now >= watch.changed_at + HUSH_S
        )

    def _refuse(self, watch: _Watch, continues: bool) -> bool:
        """A launch keeps its Python. It may change its protocol, once its seed is gone."""
        theirs, mine = watch.claim.launch, self._config.launch
        matters = watch.renewing or (continues and theirs.python != mine.python)
        if theirs.versions == mine.versions or not matters:
            return False
        cause = (
            f"this peer has {mine.versions}, but the run has {theirs.versions}, so it cannot take "
            "part. Start every element with the same Python and the same swimpool."
        )
        self._out.emit(Exit(ExitReason.DISMISSED, cause=cause))
        return True

    def _complain(self, watch: _Watch, now: float) -> None:
        if watch.lost and not watch.complained and now >= watch.first_seen + COMPLAIN_AFTER_S:
            watch.complained = True
            self._out.say(
                f"the seed, {watch.claim.seed}, is alive in the run directory, but cannot be "
                f"reached ({watch.lost.detail or watch.lost.loss.value}); still trying. "
                "Is there a firewall between the nodes? SWIMPOOL_BIND=ib0 picks an interface."
            )


def _closing(closed: tuple[str, ...], *launches: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*closed, *launches)))[-MAX_CLOSED_LAUNCHES:]
