"""Leaves a run that goes on without this peer.

    staying -> handing over   it is evicted, has no work or no time for it, or can start no worker
    staying -> lingering      it is warned while calls can still save. It gives up its term and all
                              other calls, but holds these, so that no peer starts them too soon
    lingering -> handing over they have saved, or their grace is over
    handing over -> gone      all its results are safe, it has no seed, or the time is up

Going means: spill what is not safe, give up the term, say goodbye to the members, and `Exit`.

Invariant: whatever the others do, it is gone within `hand_over_s`, or else within its grace and
`last_report_s`.
"""

import math
from typing import TypeAlias

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.election.election import Election
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.ledger.entries import Cleared
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.events import DoneLingering, Evicted
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import EXECUTION


class Shutdown:
    Input: TypeAlias = Evicted | DoneLingering

    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        view: LeaderView,
        executor: Executor,
        reporter: Reporter,
        election: Election,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._view = view
        self._executor = executor
        self._reporter = reporter
        self._election = election
        self._leave_by = math.inf
        self._lingering: set[int] = set()  # workers
        self._grace_ends_at: float | None = None  # while it lingers
        self._has_lingered = False
        self._gone = False
        self.exit: Exit | None = None  # from when it no longer stays
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, DoneLingering):
            self._lingering.discard(event.worker)
        elif not self.exit:
            self._begin(Exit(ExitReason.EVICTED), event.warned, now)
            if event.lingering:
                self._lingering, self._grace_ends_at = set(event.lingering), now + event.grace_s
                self._reporter.set_leaving(now)

    def poll(self, now: float) -> None:
        if self._grace_ends_at is not None:
            self._linger(self._grace_ends_at, now)
        elif self.exit:
            self._hand_over(self.exit, now)
        elif broken := self._executor.broken:
            self._out.say(f"this peer cannot start a worker, and leaves. The last {broken}")
            cause = f"this peer cannot start a worker. The last {broken}"
            self._begin(Exit(ExitReason.EVICTED, cause=cause), True, now)
        elif self._executor.idle_since == math.inf:
            self.deadline = math.inf
        else:
            self._leave_if_idle(now)

    def _leave_if_idle(self, now: float) -> None:
        idle_at, out_of_time_at = self._idle_limits()
        self.deadline = min(idle_at, out_of_time_at)
        if now >= self.deadline:
            self._out.say(
                f"this peer has had nothing to do for {self._patience_s():g} s, and "
                "leaves. SWIMPOOL_IDLE_TIMEOUT sets how long it waits."
                if idle_at <= out_of_time_at
                else "this peer has too little time left for the calls that are waiting, and "
                "leaves them to others"
            )
            self._begin(Exit(ExitReason.DISMISSED), True, now)

    def _idle_limits(self) -> tuple[float, float]:
        """When an idle peer leaves for lack of calls, and when for lack of time to run them."""
        me, leadership, seed = self._out.me.id, self._view.leadership, self._election.seed
        if self._config.is_client:  # it may yet launch the peers that the calls need
            return math.inf, math.inf
        if not self._config.has_script:  # the run can always do without it
            since = self._executor.idle_since
            out_of_time_at = max(since, self._executor.out_of_time_at) + EXECUTION.last_look_s
            return since + self._patience_s(), out_of_time_at
        leader_s = self._config.timing.leader_last_look_s
        if leadership is None or me == leadership.seed.id:
            return math.inf, seed.out_of_time_since + leader_s if seed else math.inf
        # While there is no seed this peer may be needed, so the wait begins anew.
        since = max(self._executor.idle_since, self._view.trouble_since or -math.inf)
        out_of_time_at = max(since, self._executor.out_of_time_at)
        if me in leadership.heirs[:1]:
            return math.inf, out_of_time_at + leader_s
        return since + self._config.idle_timeout_s, out_of_time_at + EXECUTION.last_look_s

    def _patience_s(self) -> float:
        """Behind a tunnel, results that the client has not collected would leave with the peer."""
        uncollected = self._config.storage is Storage.REMOTE and not self._reporter.settled
        return max(self._config.idle_timeout_s, EXECUTION.uncollected_s * uncollected)

    def _begin(self, exit: Exit, warned: bool, now: float) -> None:
        self.exit, self.deadline, self._leave_by = exit, now, now + EXECUTION.hand_over_s
        if warned:
            self._reporter.add(Cleared(self._out.me.id, for_good=True), now)
        self._reporter.await_safety(now)
        if seed := self._election.seed:
            seed.begin_leaving(warned)

    def _linger(self, until: float, now: float) -> None:
        reporter, seed = self._reporter, self._election.seed
        if now >= until and self._lingering:
            self._out.say(
                "the grace is over before every call has saved. Call swimpool.checkpoint more "
                "often, or raise SWIMPOOL_GRACE if the scheduler waits for longer."
            )
            self._lingering.clear()
        self._executor.hand_back_all(self._lingering, now)
        reporter.hurry()
        reporter.poll(now)
        self.deadline = min(until, reporter.deadline)
        if seed:
            seed.poll(now)
        if not self._lingering:
            self._grace_ends_at, self._has_lingered, self.deadline = None, True, now
            self._leave_by = now + self._config.timing.last_report_s
            reporter.await_safety(now)
        elif seed and now < self._leave_by and not (reporter.settled and seed.all_safe):
            self.deadline = min(self.deadline, seed.deadline, self._leave_by)
        else:
            self._election.resign(now)  # each time, since a claim may have been under way

    def _hand_over(self, exit: Exit, now: float) -> None:
        reporter, seed = self._reporter, self._election.seed
        if self._gone:
            return
        reporter.hurry()
        reporter.poll(now)
        expects_seed = self._has_lingered and self._membership.live
        settled = reporter.settled or not (reporter.seed or expects_seed)
        self.deadline = self._leave_by
        if seed:
            seed.poll(now)
            settled = settled and seed.all_safe
            self.deadline = min(self.deadline, seed.deadline)
        if settled or now >= self._leave_by:
            self._gone = True
            reporter.spill_all()
            self._election.resign(now)
            self._out.relay(self._membership.leave(now))
            self._out.emit(exit)
