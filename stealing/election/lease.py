"""The election of a run with a directory: a term is claimed by an atomic link, and kept by a lease.

    following -> claiming   the latest claim's lease is void (lease_watch.py), or there is no claim
    claiming -> holding     the link succeeded. It reads the ledger, and then takes office
    claiming -> following   another peer's link came first
    holding -> following    a later term exists, or this peer's disk is stuck
    holding -> claiming     the script has finished. The end is the claim of one more term

A follower reads the directory only while it doubts the seed. It waits for one `ReadTerm` or
`ClaimTerm` at a time.

Invariant: each term has one winner, so a seed that was deposed can never end the run.
"""

import math
from dataclasses import replace

from swimpool.p2p.wire import Loss, Member, StreamLost
from swimpool.stealing.claims import MAX_CLOSED_LAUNCHES, Claim, Ending, ExitReason, Launch
from swimpool.stealing.election.disk_watchdog import Answer, DiskWatchdog
from swimpool.stealing.election.election import Election, Input
from swimpool.stealing.election.lease_watch import LeaseWatch
from swimpool.stealing.protocol.effects import ClaimTerm, Exit, ReadLedger, ReadTerm, ReleaseLease
from swimpool.stealing.protocol.events import LedgerRead, TermRead, Woken
from swimpool.stealing.protocol.messages import Ended, Leadership
from swimpool.stealing.seed.log import DirectoryLog
from swimpool.stealing.settings import ELECTION


class LeaseElection(Election):
    def _begin(self, now: float) -> None:
        self._disk = DiskWatchdog(self._out)
        self._busy = False  # a reading or a claim is under way
        self._read_at = -math.inf
        self._claimed: Claim | None = None  # and not yet answered
        self._held: Claim | None = None
        self._ledger_read: LedgerRead | None = None
        self._ending: Claim | None = None
        self._watch: LeaseWatch | None = None
        self._fit_to_lead = True
        self._late_s = 0.0  # added to its turn

    def handle(self, event: Input, sender: Member, now: float) -> None:
        view, watch = self._view, self._watch
        if isinstance(event, Answer):
            self._disk.on_answer(event, now)
        match event:
            case TermRead():
                self._on_term_read(event, now)
            case LedgerRead(term=0):
                if not self.seed:
                    self._executor.take_from_ledger(event.ledger)
            case LedgerRead():  # the term begins at the next poll, unless the peer is evicted first
                self._ledger_read = event
            case Woken() if self.seed:  # another may have taken over
                self.seed.set_confirmed(False)
                self._read_at = -math.inf
            case StreamLost() if watch and event.peer.id == watch.claim.seed.id:
                watch.on_lost(event)
                if event.loss is Loss.REFUSED and not watch.renewing:
                    self._read_at = -math.inf
            case Ended():
                if view.adopted and view.leadership and view.leadership.launch.id == event.launch:
                    self._out.emit(Exit(ExitReason.DISMISSED, event.end))
            case _:
                super().handle(event, sender, now)
        if view.adopted and view.leadership:
            self._follower.allow_spills(view.leadership.launch.id)

    def poll(self, now: float) -> None:
        read, self._ledger_read, held = self._ledger_read, None, self._held
        if read and held and held.term == read.term:
            log = DirectoryLog(
                self._out, self._new_log_name(), read.ledger, held.term, self._disk.ask
            )
            for entry in self._follower.replica.entries:  # what the last seed's disk had not taken
                log.record(entry)
            self._take_office(Leadership(held.term, self._out.me, held.launch), log, now)
        if self.seed and (end := self.seed.end) and held and not self._ending:
            closed = _closing(held.closed, held.launch.id, *self.seed.followers.launches())
            self._ending = Claim(held.term + 1, self._out.me, held.launch, closed, end)
        self._fit_to_lead = now < self._disk.stuck_at
        if not self._fit_to_lead:
            if held:
                self._out.say(
                    "the run directory has not answered for minutes, so this peer gives up being "
                    "the seed. The run goes on as soon as any peer can write there."
                )
            self.resign(now)
        self._make_way_for_script(now)
        self.deadline = math.inf if self._busy else self._ask_directory(now)
        if now < self._disk.stuck_at:
            self.deadline = min(self.deadline, self._disk.stuck_at)

    def resign(self, now: float) -> None:
        if given_up := self._held or self._claimed:
            self._last_term = max(self._last_term, given_up.term)
        self._release()
        super().resign(now)

    def _try_to_follow_another(self, leadership: Leadership, now: float) -> bool:
        """A launch whose script is alive is joined, whatever its code, by all but a client."""
        joins_any = leadership.has_script and not self._config.is_client
        adopts = joins_any or self._continues(leadership.launch)
        follows = self._view.offer(leadership, adopts, now)
        if follows and self._held:
            self._release()
            self._leave_office()
        return follows

    @property
    def _vouches_for_seed(self) -> bool:
        """Peers with no script outlive a launch, and must not draw a new one's elements into it."""
        view, known = self._view, self._view.leadership
        is_sure = known is not None and known.log != 0 and view.trouble_since is None
        return view.adopted and (self._config.has_script or is_sure)

    def _release(self) -> None:
        if self._held:
            self._out.emit(ReleaseLease(self._held.term))
        self._held = self._ending = None

    # Requests to the directory.

    def _ask_directory(self, now: float) -> float:
        """Claims the end, renews the lease or reads another's. Returns when to try again."""
        if self._held and self._ending:
            self._claim(self._ending, now)
            return math.inf
        if now < (due := self._read_due(now)):
            return due
        self._busy, self._read_at = True, now
        self._disk.ask(ReadTerm(renew=self._held is not None and not self._lapses(now)), now)
        return math.inf

    def _read_due(self, now: float) -> float:
        view, watch = self._view, self._watch
        if self._held:
            return self._read_at + ELECTION.renew_s
        if view.leadership is None:
            return now if self._config.has_script else self._read_at + ELECTION.read_slowly_s
        if view.doubt_since is None:
            return math.inf
        if self._read_at < view.doubt_since:
            # Those far down the line leave the directory alone until their turn comes.
            return view.doubt_since + view.turn_s()
        just_renewed = watch and watch.renewing and watch.changed_at >= self._read_at
        return self._read_at + (ELECTION.read_slowly_s if just_renewed else ELECTION.read_s)

    def _lapses(self, now: float) -> bool:
        """Whether to skip this renewal, so that a cut-off peer with more resources can take over.

        A seed does so now and then while no peer that it reaches can run any pending call.
        """
        stuck_s = max(0.0, now - self.seed.stuck_since) if self.seed else 0.0
        return stuck_s % (ELECTION.stuck_s + ELECTION.lapse_s) > ELECTION.stuck_s

    def _claim(self, claim: Claim, now: float) -> None:
        self._busy, self._claimed = True, claim
        self._disk.ask(ClaimTerm(claim), now)

    # Its answers.

    def _on_term_read(self, read: TermRead, now: float) -> None:
        me, mine = self._out.me, self._config.launch
        claim, claimed, self._claimed, self._busy = read.claim, self._claimed, None, False
        if claim is None:
            if self._config.has_script:
                self._claim(Claim(1, me, mine), now)
            return
        if claim == self._held:
            if self.seed:
                self.seed.set_confirmed(True)
            return
        deposed = self._held is not None
        if self.seed and now > self.seed.stuck_since + ELECTION.stuck_s:
            # Or else two peers that can run nothing might take turns for ever.
            self._late_s = ELECTION.after_stuck_s * self._rng.uniform(1, 2)
        self._held = self._ending = None
        if claim == claimed and claim.end:
            self._announce(Ended(claim.launch.id, claim.end))
            return
        if claim == claimed:
            self._win(claim, now)
        elif self._is_closed(claim):
            self._out.emit(Exit(ExitReason.DISMISSED, claim.end))
        elif claim.end:  # this peer is of a new launch
            self._claim(Claim(claim.term + 1, me, mine, claim.closed), now)
        elif self._observe(claim, read, now) and not deposed:
            self._executor.drop_ungranted_calls()
        if deposed:
            self._leave_office()

    def _win(self, claim: Claim, now: float) -> None:
        self._held, known = claim, self._view.leadership
        if not known or known.term <= claim.term:  # or else the next reading will depose it
            self._view.switch(Leadership(claim.term, claim.seed, claim.launch), True, now)
            self._disk.ask(ReadLedger(claim.launch.id, claim.term), now)

    def _observe(self, claim: Claim, read: TermRead, now: float) -> bool:
        """Weighs another seed's lease, and claims if it is void. Returns whether it was renewed."""
        view, watch, continues = self._view, self._watch, self._continues(claim.launch)
        view.offer(Leadership(claim.term, claim.seed, claim.launch), continues, now)
        if watch is None or watch.claim != claim:
            watch = self._watch = LeaseWatch(self._out, claim, read.renewals, now)
        renewed = watch.on_read(read, now)
        if self._leaves_for_versions(watch, continues) or view.doubt_since is None:
            return renewed
        if self._fit_to_lead and now >= watch.void_at(view) + view.turn_s() + self._late_s:
            self._claim_next_term(watch, now)
        elif watch.renewing:
            if renewed and now >= view.doubt_since + ELECTION.stale_s:  # not a renewal from before
                watch.complain(now)
        elif (
            view.adopted and self._knows_nobody(claim.seed) and watch.should_start_calls_early(now)
        ):
            self._disk.ask(ReadLedger(claim.launch.id, 0), now)
        return renewed

    def _claim_next_term(self, watch: LeaseWatch, now: float) -> None:
        last, me, mine = watch.claim, self._out.me, self._config.launch
        if self._view.adopted:
            launch = replace(last.launch, versions=mine.versions)
            self._claim(Claim(last.term + 1, me, launch, last.closed), now)
        elif now >= watch.first_seen + ELECTION.stale_s:  # any live peer of it has answered by now
            outdated = [last.launch.id] if self._has_other_code(last.launch) else []
            self._claim(Claim(last.term + 1, me, mine, _closing(last.closed, *outdated)), now)

    def _knows_nobody(self, seed: Member) -> bool:
        return not self._membership.live and self._membership.state(seed.id) is None

    # Which launch this peer belongs to.

    def _is_closed(self, claim: Claim) -> bool:
        mine, known = self._config.launch, self._view.leadership
        if not self._config.has_script:  # it serves one launch after another
            return claim.end is not None
        joined = known.launch.id if known and self._view.adopted else mine.id
        if mine.id in claim.closed or joined in claim.closed:
            return True
        finished = claim.end is not None and claim.end.how is Ending.FINISHED
        return finished and self._continues(claim.launch) and not self._config.is_client

    def _continues(self, launch: Launch) -> bool:
        """Whether this peer belongs to that launch even if no other peer of it lives."""
        mine = self._config.launch
        if not self._config.has_script:
            return True
        if mine.by_hand:
            return mine.python == launch.python and not self._has_other_code(launch)
        return mine.id == launch.id

    def _has_other_code(self, launch: Launch) -> bool:
        config = self._config
        return launch.id == config.outdated_launch or bool(launch.differences(config.launch))

    def _leaves_for_versions(self, watch: LeaseWatch, continues: bool) -> bool:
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


def _closing(closed: tuple[str, ...], *launches: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*closed, *launches)))[-MAX_CLOSED_LAUNCHES:]
