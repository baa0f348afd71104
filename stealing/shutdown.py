"""Leaving a run that goes on: hand over what is finished, give up any term, say goodbye."""

import math

from swimpool.p2p.swim.membership import Membership
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.election.roles import Roles
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.ledger.entries import Cleared, SeedLeft
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.outbox import Outbox

HAND_OVER_S = 0.4  # the shortest warning that a scheduler gives is 2 s


class Shutdown:
    def __init__(
        self,
        out: Outbox,
        membership: Membership,
        reporter: Reporter,
        succession: Roles,
        warned: bool,
        parting: ExitReason,
        now: float,
    ) -> None:
        self._out = out
        self._membership = membership
        self._reporter = reporter
        self._succession = succession
        self._parting = parting
        self._leave_by = now + HAND_OVER_S
        self._gone = False
        if warned:
            reporter.add(Cleared(out.me.id), now)
        reporter.await_safety(now)
        # What the script asks for while it is being torn down must reach nobody.
        succession.desk.inbox.clear()
        if succession.seed:
            succession.seed.journal.record(SeedLeft(warned))

    def poll(self, now: float) -> float:
        """Returns the next deadline."""
        reporter, seed = self._reporter, self._succession.seed
        if self._gone:
            return math.inf
        reporter.hurry()
        reporter.poll(now)
        settled = reporter.settled or not reporter.seed
        deadline = self._leave_by
        if seed:
            seed.confirmed = False
            seed.poll(now)
            settled = settled and seed.journal.safe == seed.journal.length
            deadline = min(deadline, seed.deadline)
        if not settled and now < self._leave_by:
            return deadline
        reporter.spill_all()
        self._succession.resign(now)
        self._out.relay(self._membership.leave(now))
        self._out.emit(Exit(self._parting))
        self._gone = True
        return math.inf
