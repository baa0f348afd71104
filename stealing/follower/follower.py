"""Keeps a peer in touch with the seed, which may be the peer itself."""

import math

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.balancing.victim import Victim
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.follower.replica import Replica
from swimpool.stealing.ledger.entries import Entry
from swimpool.stealing.protocol.messages import (
    Ack,
    Ask,
    Copy,
    Drop,
    Leadership,
    PeerInfo,
    RollCall,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox

KNOCK_S = 2.0  # how often a peer with no session calls on the seed


class Follower:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        allegiance: LeaderView,
        crew: Executor,
        custody: Victim,
        reporter: Reporter,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._allegiance = allegiance
        self._crew = crew
        self._custody = custody
        self._reporter = reporter
        self._ends_at = now + config.time_limit_s
        self._knocked: tuple[Member, float] | None = None
        self._warned_of: str | None = None  # the launch
        self.replica = Replica()
        self.deadline = math.inf

    def introduce(self, contact: Member, now: float) -> None:
        """Meets a peer that may be alive."""
        if contact.id != self._out.me.id:
            self._out.relay(self._membership.join(contact, now))
            if not self._allegiance.adopted and not self._membership.is_live(contact.id):
                self._out.send(contact, WhoLeads(self._reporter.session))

    def on_roll_call(self, call: RollCall, now: float) -> None:
        office, reporter = call.office, self._reporter
        if reporter.seed == office.seed and call.session not in (0, reporter.session):
            return
        self._custody.forget_orders()
        for result in self.replica.adopt(office):
            reporter.add(result, now)
        launch = self._config.launch
        card = PeerInfo(
            self._allegiance.has_launchs_code,
            self._ends_at - now,
            "" if launch.by_hand else launch.id,
            self._config.workers,
            self._config.room,
        )
        notes: list[Entry] = [*self._crew.benched.values(), *self._crew.announced()]
        reporter.open_session(office.seed, self._custody.holdings(), notes, card, now)
        self._warn_of_edits(office)

    def on_order(self, sender: Member, order: Ack | Ask | Drop | Copy) -> None:
        seed = self._reporter.seed
        if seed is None or seed.id != sender.id:
            return
        if isinstance(order, Ack):
            self._reporter.on_ack(order)
        elif not isinstance(order, Copy):
            self._custody.on_order(order)
        elif copied := self.replica.on_copy(order):
            self._out.send(sender, copied)

    def poll(self, now: float) -> None:
        allegiance, reporter = self._allegiance, self._reporter
        self.deadline = math.inf
        office = allegiance.office
        if office is None:
            return
        if allegiance.adopted and self._config.storage is Storage.DIRECTORY:
            reporter.spill_launch = office.launch.id
        if reporter.seed:
            if reporter.seed.id == office.seed.id and allegiance.absent_since is None:
                return
            reporter.close_session()
        if office.seed.id == self._out.me.id or allegiance.vacated:
            return
        if not self._knocked or self._knocked[0] != office.seed or now >= self._knocked[1]:
            self._knocked = office.seed, now + KNOCK_S
            if self._membership.state(office.seed.id) is None:
                self._out.relay(self._membership.join(office.seed, now))
            self._out.send(office.seed, WhoLeads(reporter.session))
        self.deadline = self._knocked[1]

    def _warn_of_edits(self, office: Leadership) -> None:
        differences = office.launch.differences(self._config.launch)
        if differences and self._warned_of != office.launch.id:
            self._warned_of = office.launch.id
            self._out.say(
                f"{' and '.join(differences)} changed since this launch began. This peer works "
                "with the launch's code, and runs that if it has to be the seed."
            )
