"""Keeps this peer in session with the seed that its `LeaderView` names, which may be itself.

    no session -> session   that seed's `RollCall` arrives. Until then it asks `WhoLeads`
    session -> no session   the seed is absent, or the view names another

Invariant: each session opens with all that the peer holds, and every result that is not yet safe.
"""

import math
from typing import TypeAlias

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.follower.replica import Replica
from swimpool.stealing.protocol.events import Contacts
from swimpool.stealing.protocol.messages import (
    Copy,
    Leadership,
    PeerInfo,
    RollCall,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import ELECTION


class Follower:
    Input: TypeAlias = Contacts | Copy

    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        view: LeaderView,
        executor: Executor,
        reporter: Reporter,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self.view = view
        self._executor = executor
        self._reporter = reporter
        self._ends_at = now + config.time_limit_s
        self._knocked: tuple[Member, float] | None = None
        self._warned_of: str | None = None  # the launch
        self._served: Leadership | None = None  # the last seed with a script, if this has none
        self.replica = Replica()
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Contacts):
            for contact in event.members:
                self.introduce(contact, now)
        elif self._reporter.reports_to(sender) and (copied := self.replica.on_copy(event)):
            self._out.send(sender, copied)

    def introduce(self, contact: Member, now: float) -> None:
        """Meets a peer that may be alive."""
        if contact.id != self._out.me.id:
            self._out.relay(self._membership.join(contact, now))
            is_new = not self.view.adopted and not self._membership.is_live(contact.id)
            if is_new or self._config.storage is Storage.REMOTE:  # its tunnel has just opened
                self._out.send(contact, WhoLeads(self._reporter.session))

    def on_roll_call(self, call: RollCall, now: float) -> None:
        leadership, reporter = call.leadership, self._reporter
        if reporter.seed == leadership.seed and call.session not in (0, reporter.session):
            return
        self._executor.forget_orders()
        if not self._config.has_script and leadership.has_script:
            self._turn_to(leadership)
        for result in self.replica.adopt(leadership):
            reporter.add(result, now)
        launch = self._config.launch
        info = PeerInfo(
            self.view.has_launchs_code,
            self._ends_at - now,
            "" if launch.by_hand else launch.id,
            self._config.workers,
            self._config.capacity,
            self._config.has_script,
        )
        held = [calls.held_by(self._out.me.id) for calls in self._executor.held()]
        reporter.open_session(leadership.seed, held, self._executor.notes(), info, now)
        self._warn_of_edits(leadership)

    def allow_spills(self, launch: str) -> None:
        self._reporter.allow_spills(launch)

    def poll(self, now: float) -> None:
        view, reporter = self.view, self._reporter
        self.deadline = math.inf
        leadership = view.leadership
        if leadership is None:
            return
        if reporter.seed:
            if reporter.seed.id == leadership.seed.id and view.absent_since is None:
                return
            reporter.close_session()
        if leadership.seed.id == self._out.me.id or view.vacated:
            return
        if not self._knocked or self._knocked[0] != leadership.seed or now >= self._knocked[1]:
            self._knocked = leadership.seed, now + ELECTION.knock_s
            if self._membership.state(leadership.seed.id) is None:
                self._out.relay(self._membership.join(leadership.seed, now))
            self._out.send(leadership.seed, WhoLeads(reporter.session))
        self.deadline = self._knocked[1]

    def _turn_to(self, leadership: Leadership) -> None:
        """A peer with no script outlives scripts, and nothing of one may reach the next."""
        served, self._served = self._served, leadership
        if not served or served.seed.id != leadership.seed.id:
            self._executor.renew_workers(leadership.term)
        if served and served.launch.id != leadership.launch.id:
            self._executor.drop_old_calls()

    def _warn_of_edits(self, leadership: Leadership) -> None:
        if not self.view.has_launchs_code and self._warned_of != leadership.launch.id:
            differences = leadership.launch.differences(self._config.launch)
            self._warned_of = leadership.launch.id
            self._out.say(
                f"{' and '.join(differences)} changed since this launch began. This peer works "
                "with the launch's code, and runs that if it has to be the seed."
            )
