"""A peer: it routes events to its machines, and collects what they want done.

Give it events with `handle`, then call `poll` for the effects. Call `poll` again at `deadline`.

Each machine names the events and messages that it takes as its `Input`. A message that a machine
sends to this same peer is routed like any other, before the next machine is polled.
"""

import math
from collections.abc import Callable
from random import Random
from typing import Any, Protocol, get_args

from swimpool.p2p.swim import membership as swim
from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import Heard, Member, Received, ReceivedDatagram, StreamLost
from swimpool.stealing.balancing.thief import Thief
from swimpool.stealing.balancing.victim import Victim
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.election.contest import ContestElection, RemoteElection
from swimpool.stealing.election.election import Election, PrivateElection
from swimpool.stealing.election.lease import LeaseElection
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.follower import Follower
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.protocol.effects import Effect, Exit, Role
from swimpool.stealing.protocol.events import Event, Woken, WorkerEvent
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.resources import Size
from swimpool.stealing.seed.client import Client
from swimpool.stealing.seed.seed import Seed
from swimpool.stealing.settings import EXECUTION, STEALING
from swimpool.stealing.shutdown import Shutdown

ELECTIONS: dict[Storage, type[Election]] = {
    Storage.NONE: PrivateElection,
    Storage.DIRECTORY: LeaseElection,
    Storage.REPLICAS: ContestElection,
    Storage.REMOTE: RemoteElection,
}
MAX_ROUNDS = 1000  # of polling, before the shell gets a turn

_SEED_INPUTS = frozenset(get_args(Seed.Input))


class Machine(Protocol):
    deadline: float

    def handle(self, event: Any, sender: Member, now: float) -> None: ...

    def poll(self, now: float) -> None: ...


class Peer:
    """Its machines are public for tests and the simulator's checks. The shell uses none."""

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
        self._out = out = Outbox(me)
        self.membership = members = swim.Membership(me, rng, now)
        view = LeaderView(me, config, members, rng)
        self._blobs = blobs = BlobCache(out, members, rng)
        self._client = client = Client()
        self.reporter = reporter = Reporter(out, members.live)
        self.executor = executor = Executor(out, config, blobs, reporter, now)
        self.follower = follower = Follower(out, config, members, view, executor, reporter, now)
        self.election = election = ELECTIONS[config.storage](
            out, config, members, follower, executor, blobs, client, rng, now
        )
        self._shutdown = Shutdown(out, config, members, view, executor, reporter, election)
        # They are polled in this order, after the seed.
        self._machines: list[Machine] = [election, follower, executor]
        if config.shared:
            thief = Thief(out, members, executor, reporter, rng)
            self._machines += Victim(out, executor), reporter, thief, self._shutdown
            out.emit(swim.WantContacts())
        else:
            self._machines += reporter, self._shutdown
        self._routes: dict[type, list[Callable[[Any, Member, float], None]]] = {}
        receiver: Any
        for receiver in (view, blobs, client, *self._machines):
            for kind in get_args(receiver.Input) or [receiver.Input]:
                self._routes.setdefault(kind, []).append(receiver.handle)
        self._role = Role()
        self._suspended_s = 0.0  # the machines' time leaves this out, so no timeout accuses anyone
        self._machines_due = now  # most events are pings, which concern the membership alone
        self._exited = False
        self.deadline = now

    def handle(self, event: Event, now: float) -> None:
        if self._exited:
            return
        now, members = self._active_time(now), self.membership
        if isinstance(event, ReceivedDatagram):
            if isinstance(event.message, SwimMessage):
                self._on_swim(members.on_datagram(event.sender, event.message, now), now)
        elif isinstance(event, Received):
            if isinstance(event.message, SwimMessage):
                self._on_swim(members.on_stream(event.sender, event.message, now), now)
            else:
                self._on_swim(members.on_contact(event.sender, now), now)
                self._route(event, event.sender, now)
                self._route(event.message, event.sender, now)
        elif isinstance(event, StreamLost):
            self._on_swim(members.on_stream_lost(event, now), now)
            self._route(event, self.me, now)
        elif isinstance(event, Heard):
            members.on_heard(event.peer)
        # Whatever evicts the peer may be what ends its calls, so their failures do not count.
        elif not (self._shutdown.exit and isinstance(event, WorkerEvent)):
            self._route(event, self.me, now)

    def poll(self, now: float) -> list[Effect]:
        if self._exited:
            return []
        now = self._active_time(now)
        if now >= self.membership.deadline:
            self._on_swim(self.membership.tick(now), now)
        if due := now >= self._machines_due:
            self._settle(now)
        deadline = min(self._machines_due, self.membership.deadline)
        self.deadline = max(deadline, now) + self._suspended_s
        effects = self._out.take()
        if not due:
            return effects
        role = self.election.seed is not None, self.reporter.seed, not self.membership.live
        if role != (self._role.is_seed, self._role.seed, self._role.alone):
            self._role = Role(*role)
            effects.insert(0, self._role)
        for at, effect in enumerate(effects):
            if type(effect) is Exit:
                self._exited, self.deadline = True, math.inf
                return effects[: at + 1]
        return effects

    @property
    def is_in_small_run(self) -> bool:
        return STEALING.is_small_run(len(self.membership.live) + 1)

    def summarize(self, now: float) -> Summary | None:
        """How the run stands. Only the seed knows."""
        seed = self.election.seed
        return seed.summarize(now) if seed else None

    def backlog(self, now: float) -> dict[Size, int]:
        """The calls that more peers could start now. Only the seed knows."""
        seed = self.election.seed
        return seed.backlog(now - self._suspended_s) if seed else {}

    def _route(self, event: object, sender: Member, now: float) -> None:
        self._machines_due = -math.inf
        kind = type(event)
        if kind in _SEED_INPUTS and (seed := self.election.seed):
            seed.handle(event, sender, now)  # type: ignore[arg-type]
        for handle in self._routes.get(kind, ()):
            handle(event, sender, now)

    def _settle(self, now: float) -> None:
        """Polls the machines until they have no more to say to each other."""
        to_self = self._out.to_self
        for _ in range(MAX_ROUNDS):
            while to_self:
                self._route(to_self.popleft(), self.me, now)
            due = math.inf
            for machine in self._to_poll():
                machine.poll(now)
                if to_self:
                    break
                if machine.deadline < due:
                    due = machine.deadline
            else:
                break
        else:
            due = now
        self._machines_due = due
        if self._blobs.crowded:
            self._sweep_blobs()

    def _to_poll(self) -> list[Machine]:
        if self._shutdown.exit:
            return [self.follower, self._shutdown]
        seed = self.election.seed
        return [seed, *self._machines] if seed else self._machines

    def _sweep_blobs(self) -> None:
        needed = self._client.needed_blobs() | self.executor.needed_blobs()
        if seed := self.election.seed:
            needed |= seed.ledger.needed_blobs()
        self._blobs.sweep(needed)

    def _active_time(self, now: float) -> float:
        """A peer that has missed its deadline by much takes itself to have been suspended."""
        late_s = now - self.deadline
        if late_s > EXECUTION.suspended_after_s:
            self._suspended_s += late_s
            self.deadline, active = now, now - self._suspended_s
            self._on_swim(self.membership.wake(active), active)
            self._route(Woken(), self.me, active)
        # 0.1 µs more, so that rounding cannot make a deadline that is due look not yet due.
        return now - self._suspended_s + 1e-7 * bool(self._suspended_s)

    def _on_swim(self, effects: list[swim.Effect], now: float) -> None:
        for effect in effects:
            if isinstance(effect, swim.Changed):
                if self._observer:
                    self._observer(effect)
                self._route(effect, self.me, now)
            else:
                self._out.emit(effect)
