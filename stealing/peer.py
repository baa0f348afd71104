"""A peer: it routes events to its machines, and collects what they want done.

Give it events with `handle`, then call `poll` for the effects. Call `poll` again at `deadline`.
"""

import math
from collections.abc import Callable
from random import Random

from swimpool.p2p.swim import membership as swim
from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import Member, Received, ReceivedDatagram, StreamLost
from swimpool.stealing.balancing.thief import Sleepers, Thief
from swimpool.stealing.balancing.victim import Victim
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Config
from swimpool.stealing.election.lease import Reading
from swimpool.stealing.election.roles import Roles
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.follower import Follower
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.idleness import leave_at
from swimpool.stealing.protocol import messages as m
from swimpool.stealing.protocol.effects import Effect, Exit
from swimpool.stealing.protocol.events import (
    Congested,
    Contacts,
    Event,
    Evicted,
    LedgerRead,
    Noted,
    Synced,
    TermRead,
    WorkerEvent,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.shutdown import Shutdown

LATE_S = 0.5  # a peer that misses its deadline by this much takes itself to have been suspended


class Peer:
    def __init__(
        self,
        me: Member,
        config: Config,
        rng: Random,
        now: float,
        observer: Callable[[swim.Changed], None] | None = None,
    ) -> None:
        self.me = me
        self._observer = observer
        self._config = config
        self._out = out = Outbox(me)
        self.membership = membership = swim.Membership(me, rng, now)
        self.allegiance = LeaderView(me, config, membership, rng)
        self._blobs = blobs = BlobCache(out, membership, rng)
        self.reporter = reporter = Reporter(out)
        self.crew = crew = Executor(out, config, blobs, reporter, now)
        self._custody = Victim(out, crew, blobs, reporter)
        self._thief = Thief(out, membership, rng)
        self._sleepers = Sleepers(out)
        self.follower = Follower(
            out, config, membership, self.allegiance, crew, self._custody, reporter, now
        )
        self.succession = Roles(
            out, config, membership, self.allegiance, self.follower, blobs, rng, now
        )
        self._departure: Shutdown | None = None
        self._suspended_s = 0.0  # the machines' time leaves this out, so no timeout accuses anyone
        self._resumes = 0  # of the breaker's, that the thief knows of
        self._exited = False
        # Most events are pings, which concern the membership alone. Any other resets this.
        self._machines_due = -math.inf
        # Likewise, the two costly machines are polled only after what may concern them.
        self._seed_stirred = self._crew_stirred = True
        self.deadline = now
        if config.shared:
            out.emit(swim.WantContacts())

    def handle(self, event: Event, now: float) -> None:
        if self._exited:
            return
        now = self._active_time(now)
        if isinstance(event, ReceivedDatagram):
            if isinstance(event.message, SwimMessage):
                self._on_swim(self.membership.on_datagram(event.sender, event.message, now), now)
        elif isinstance(event, Received):
            if isinstance(event.message, SwimMessage):
                self._on_swim(self.membership.on_stream(event.sender, event.message, now), now)
            else:
                self._on_swim(self.membership.on_contact(event.sender, now), now)
                self.allegiance.on_heard(event.sender)
                self._on_message(event.sender, event.message, now)
        elif isinstance(event, WorkerEvent):
            self._stir(seed=False)
            if not self._departure:  # whatever evicts the peer may be what ends its calls
                self.crew.handle(event, now)
                while self.crew.to_drop:
                    self._custody.on_order(m.Drop((self.crew.to_drop.pop(),)))
        else:
            self._stir()
            self._on_other(event, now)

    def poll(self, now: float) -> list[Effect]:
        if self._exited:
            return []
        now = self._active_time(now)
        out = self._out
        if self._config.shared and now >= self.membership.deadline:
            self._on_swim(self.membership.tick(now), now)
        stirred = now >= self._machines_due
        if stirred:
            if self._machines_due > -math.inf:  # any machine's timer may concern the others
                self._stir()
            self._machines_due = self._settle(now)
        deadline = self._machines_due
        if self._config.shared:
            deadline = min(deadline, self.membership.deadline)
        self.deadline = max(deadline, now) + self._suspended_s
        effects = out.take()
        if not stirred:
            return effects
        for at, effect in enumerate(effects):
            if type(effect) is Exit:
                self._exited, self.deadline = True, math.inf
                return effects[: at + 1]
        return effects

    def _stir(self, *, seed: bool = True, crew: bool = True) -> None:
        self._machines_due = -math.inf
        self._seed_stirred |= seed
        self._crew_stirred |= crew

    def _settle(self, now: float) -> float:
        """Polls the machines until they have no more to say to each other. Returns a deadline."""
        out, disk = self._out, self.succession.disk
        while True:
            while out.to_self:
                self._on_message(self.me, out.to_self.popleft(), now)
            deadline = self._poll_leaving(now) if self._departure else self._poll_machines(now)
            if not out.to_self:
                break
        if out.effects:
            disk.on_effects(out.effects, now)
        return disk.stuck_at if now < disk.stuck_at < deadline else deadline

    def _active_time(self, now: float) -> float:
        late_s = now - self.deadline
        if late_s > LATE_S:
            self._suspended_s += late_s
            self.deadline = now
            self._stir()
            if self._config.shared:
                active = now - self._suspended_s
                self._on_swim(self.membership.wake(active), active)
                self.succession.on_wake()
        # The margin keeps rounding from putting a deadline that has come just out of reach.
        return now - self._suspended_s + 1e-7 * bool(self._suspended_s)

    def _poll_machines(self, now: float) -> float:
        succession, crew, blobs = self.succession, self.crew, self._blobs
        deadline = math.inf
        if seed := succession.seed:
            if self._seed_stirred or now >= seed.deadline:
                self._seed_stirred = False
                seed.poll(now)
            deadline = seed.deadline
            if self._out.to_self:  # a grant, most likely; the thief must not think us idle
                return deadline
        succession.poll(now)
        self.follower.poll(now)
        if now >= blobs.deadline and (hopeless := blobs.tick(self.allegiance.seed, now)):
            crew.give_up(hopeless, now)
            self._crew_stirred = True
        if self._crew_stirred or now >= crew.deadline or now >= self._thief.deadline:
            self._crew_stirred = False
            self._custody.poll(now)
            crew.poll(now)
            self._custody.serve_thieves(now)
        self.reporter.poll(now)
        if self._config.shared and not self._out.to_self:
            self._sleepers.poll(crew.queue)
            if self._resumes != crew.breaker.resumes:
                self._resumes = crew.breaker.resumes
                self._thief.start_over()
            ahead, paused = crew.feeder.looks_ahead, crew.breaker.paused
            self._thief.poll(crew.hunger, ahead, crew.benched, paused, self.reporter.seed, now)
        if blobs.crowded:
            self._sweep_blobs()
        stay_until, why = leave_at(self.me, self._config, self.allegiance, crew, succession.seed)
        if broken := crew.roster.broken:
            self._out.say(f"this peer cannot start a worker, and leaves. The last {broken}")
            self._depart(True, ExitReason.EVICTED, now)
        elif now >= stay_until:
            self._out.say(why.format(self._config))
            self._depart(True, ExitReason.DISMISSED, now)
        if self._departure:
            return now
        return min(
            deadline,
            stay_until,
            succession.deadline,
            self.follower.deadline,
            blobs.deadline,
            crew.deadline,
            self.reporter.deadline,
            self._thief.deadline,
        )

    def _depart(self, warned: bool, parting: ExitReason, now: float) -> None:
        self._departure = self._departure or Shutdown(
            self._out, self.membership, self.reporter, self.succession, warned, parting, now
        )

    def _poll_leaving(self, now: float) -> float:
        assert self._departure
        self.follower.poll(now)
        return self._departure.poll(now)

    def _sweep_blobs(self) -> None:
        needed = self.succession.desk.needed_blobs()
        needed.update(name for held in self.crew.held() for name in held.job.blobs)
        if seed := self.succession.seed:
            needed |= seed.ledger.needed_blobs()
        self._blobs.sweep(needed)

    def _on_swim(self, effects: list[swim.Effect], now: float) -> None:
        for effect in effects:
            if not isinstance(effect, swim.Changed):
                self._out.emit(effect)
                continue
            if self._observer:
                self._observer(effect)
            member, seed = effect.member, self.succession.seed
            self.allegiance.on_changed(effect, now)
            if effect.state >= swim.State.DEAD:
                self._sleepers.discard(member.id)
                self._lose_touch(member, now)
                if seed:
                    seed.on_death(member, effect.state, now)
            elif seed:
                seed.sessions.on_alive(member, now)
            if seed or not self._is_carefree(now):
                self._stir()

    def _is_carefree(self, now: float) -> bool:
        """Whether it has work and a sound seed, so that others may come and go as they like."""
        return (
            not self.crew.hunger
            and self.reporter.seed is not None
            and self.allegiance.trouble_since is None
            and now < self._blobs.deadline
        )

    def _lose_touch(self, member: Member, now: float) -> None:
        self._thief.on_lost(member, now)
        self._blobs.on_lost(member, now)

    def _on_other(self, event: Event, now: float) -> None:
        succession = self.succession
        if isinstance(event, TermRead | LedgerRead | Synced):
            succession.disk.on_answer(event, now)
        match event:
            case Synced():
                if succession.seed and succession.seed.office.term == event.term:
                    succession.seed.journal.on_synced()
            case TermRead():
                if succession.on_term_read(event, now) is Reading.SEED_LIVES:
                    self._custody.return_to_ledger()
            case LedgerRead(term=0):
                if not self.reporter.seed and not succession.seed:
                    self._custody.take_from_ledger(event.ledger)
            case LedgerRead():
                succession.on_ledger_read(event)
            case StreamLost():
                self._on_swim(self.membership.on_stream_lost(event, now), now)
                self._lose_touch(event.peer, now)
                self.allegiance.on_lost(event, now)
                succession.on_lost(event)
            case Contacts():
                for contact in event.members:
                    self.follower.introduce(contact, now)
            case Evicted():
                self._depart(event.warned, ExitReason.EVICTED, now)
            case Noted(entry):
                self.reporter.add(entry, now)
            case Congested():
                succession.desk.congested = event.is_so
            case _:
                succession.desk.inbox.append(event)  # type: ignore[arg-type]

    def _on_message(self, sender: Member, message: object, now: float) -> None:
        self._stir(seed=type(message) is not m.Grant, crew=type(message) is not m.Report)
        succession = self.succession
        match message:
            case m.Report() if succession.seed:
                succession.seed.on_report(sender, message, now)
                if sender.id != self.me.id:
                    self._custody.on_reported(message.entries)
            case m.Report():
                succession.redirect(sender)
            case m.Ack() | m.Ask() | m.Drop() | m.Copy():
                self.follower.on_order(sender, message)
            case m.Pause() | m.Resume() if sender == self.reporter.seed:
                self.crew.breaker.on_order(message, now)
            case m.Lend():
                self._custody.on_lend(message, now)
            case m.Grant():
                self._custody.on_grant(sender, message, now)
                self._thief.on_answer(sender, message, now)
            case m.Steal():
                shares = succession.seed.tipster.shares_for(sender.id) if succession.seed else 2
                self._custody.on_steal(sender, message, shares)
            case m.Lifeline():
                self._sleepers.add(sender, message.appetite)
            case m.Wake():
                self._thief.on_wake(sender, now)
            case m.Idle() if succession.seed:
                succession.seed.tipster.add(sender, message.room)
            case m.StealHint():
                picky = bool(self.crew.benched or self.crew.breaker.paused)
                self._thief.on_tip(message.victim, picky, now)
            case m.Fetch():
                self._blobs.on_fetch(sender, message)
            case m.Fetched():
                self._blobs.on_fetched(sender, message, now)
            case m.Copied() if succession.seed:
                succession.seed.journal.on_copied(sender.id, message, now)
            case m.Leadership() | m.RollCall():
                succession.on_office(sender, message, now)
            case m.WhoLeads():
                succession.on_who_leads(sender, message)
            case m.Vacant():
                self.allegiance.on_vacant(sender, message, now)
            case m.Contest() | m.Verdict():
                succession.on_contest(sender, message, now)
            case m.Ended():
                succession.on_ended(message)
