"""One launched copy of the script. It stands in for the shell around the production `Peer`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from random import Random
from typing import TYPE_CHECKING

from swimpool.p2p.swim.membership import Changed, State, WantContacts
from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import Member, Received, ReceivedDatagram, Send, SendDatagram
from swimpool.sims.clock import ProcessClock
from swimpool.sims.directory import Lane
from swimpool.sims.network import Port
from swimpool.sims.record import Fate, Leaving, Life, Transfer
from swimpool.sims.script import Script
from swimpool.sims.worker import Worker
from swimpool.stealing.config import Config
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol.effects import (
    Append,
    ClaimTerm,
    Effect,
    Exit,
    Halt,
    KillWorker,
    ReadLedger,
    ReadTerm,
    ReleaseLease,
    RunChunk,
    Say,
    Spill,
    StartWorker,
)
from swimpool.stealing.protocol.events import Event, Evicted
from swimpool.stealing.protocol.messages import Grant, Steal

if TYPE_CHECKING:
    from swimpool.sims.world import World

QUICK_EXIT_S = 0.02
LINGER_S = 0.4  # for queued writes and sends, after `Exit`
MAX_BACKLOG_DATAGRAMS = 128  # what a socket keeps for a stopped process
MAX_POLLS_AT_ONCE = 1000
AT_ONCE_S = 0.0001


class Element:
    def __init__(self, world: World, member: Member, config: Config, life: Life) -> None:
        self.world = world
        self.member = member
        self.id, self.host = member.id, member.host
        self.launch = config.launch
        self.room = config.room
        self.life = life
        self.port = Port()
        self.time = ProcessClock(world.clock)
        self.script = Script(self)
        self.can_load = True
        self.stopped = False
        self.exit: Exit | None = None
        self.lease_lane = Lane(self, world.directory)
        self.ledger_lane = Lane(self, world.directory)
        rng = Random(world.rng.getrandbits(64))
        self.peer: Peer | None = Peer(member, config, rng, world.clock.now, self._on_changed)
        self.is_seed = False
        self._clock = world.clock
        self._workers: dict[int, Worker] = {}
        self._backlog: list[Event] = []
        self._thieves: list[bytes] = []  # whose steals are being answered
        self._timer_at = math.inf
        self._polled_at, self._polls = 0.0, 0
        self._arm(self._clock.now)

    def __repr__(self) -> str:
        return str(self.life)

    @property
    def alive(self) -> bool:
        return self.peer is not None

    @property
    def busy_workers(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.running]

    def deliver(self, event: Event) -> None:
        peer = self.peer
        if peer is None:
            return
        if self.stopped:
            if type(event) is not ReceivedDatagram or len(self._backlog) < MAX_BACKLOG_DATAGRAMS:
                self._backlog.append(event)
        elif self.world.busy_s or self._backlog:
            self._backlog.append(event)
            if len(self._backlog) == 1:
                self.time.after(self.world.busy_s, self._catch_up)
        else:
            self._handle(peer, event)
            self._poll(peer)

    def deliver_all(self, events: Iterable[Event]) -> None:
        """Hands over what one read brings, with one poll at the end."""
        if peer := self.peer:
            for event in events:
                self._handle(peer, event)
            self._poll(peer)

    def kill(self) -> None:
        """SIGKILL: the host closes its streams, and refuses new ones."""
        self._die(Leaving.KILLED)

    def vanish(self) -> None:
        """The host is gone, and nothing answers."""
        self._die(Leaving.VANISHED)

    def evict(self, *, warned: bool = True) -> None:
        """A warning signal, or else the death of the script alone."""
        if self.alive and not self.life.leaving:
            self.world.audit.on_fault()
            self.resume()
            self.life.leaving = Leaving.EVICTED if warned else Leaving.SCRIPT_DIED
            self.script.dead = True
            self.world.record.on_down(self.life)
            self.deliver(Evicted(warned))

    def stop(self) -> None:
        if self.alive and not self.stopped:
            self.world.audit.on_fault(silence=True)
            self.stopped = True
            self.time.stop()
            self.life.stops.append([self._clock.now])
            self.world.record.on_down(self.life)

    def resume(self) -> None:
        if self.alive and self.stopped:
            self.stopped = False
            self.time.resume()
            self.life.stops[-1].append(self._clock.now)
            self.world.record.on_up(self.life)
            self._catch_up()
            self._timer_at = math.inf
            self._arm(self._clock.now)

    def hang_disk(self, *, lease: bool = True, ledger: bool = True) -> None:
        self.world.audit.on_fault(silence=True)
        self.lease_lane.hung |= lease
        self.ledger_lane.hung |= ledger

    def mend_disk(self) -> None:
        self.lease_lane.release()
        self.ledger_lane.release()

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        self.deliver_all(backlog)

    def _handle(self, peer: Peer, event: Event) -> None:
        if type(event) is Received:
            if type(event.message) is Steal:
                self._thieves.append(event.sender.id)
            self.world.audit.on_received(self, event)
        peer.handle(event, self._clock.now)

    def _arm(self, when: float) -> None:
        self._timer_at = when
        self._clock.at(when, self._on_timer, when)

    def _on_timer(self, when: float) -> None:
        peer = self.peer
        if when != self._timer_at or peer is None or self.stopped:
            return
        self._timer_at = math.inf
        now = self._clock.now
        if now >= peer.deadline:
            self._polls = self._polls + 1 if now < self._polled_at + AT_ONCE_S else 0
            self._polled_at = now
            if self._polls > MAX_POLLS_AT_ONCE:
                self.world.audit.fail("no spinning", f"{self} keeps asking to be polled at once")
            self._poll(peer)
        elif peer.deadline < math.inf:
            self._arm(peer.deadline)

    def _poll(self, peer: Peer) -> None:
        world, now = self.world, self._clock.now
        record = world.record
        effects = peer.poll(now)
        if (peer.succession.seed is not None) is not self.is_seed:
            self.is_seed = not self.is_seed
            record.on_office(self.life, self.is_seed)
        if peer.deadline < self._timer_at:
            self._arm(peer.deadline)
        if not effects:
            return
        record.trace = hash((record.trace, now, self.life.number, len(effects)))
        halted = []
        for effect in effects:
            if type(effect) is SendDatagram:
                record.messages += 1
                record.membership_messages += 1
                world.network.send_datagram(self, world.by_id[effect.to.id], effect.message)
            elif type(effect) is Send:
                self._send(world.by_id[effect.to.id], effect.message)
            elif type(effect) is Halt:
                halted.append(self._workers[effect.worker].halt())
            else:
                self._carry_out(effect)
        self._thieves.clear()
        if halted:
            self.deliver_all(halted)

    def _send(self, to: Element, message: object) -> None:
        world = self.world
        world.record.messages += 1
        if isinstance(message, SwimMessage):
            world.record.membership_messages += 1
        elif type(message) is not Grant:
            world.audit.on_sent(self, to, message)
        elif message.ranges:
            calls = tuple(world.program.calls(r.job.id, r.start, r.stop) for r in message.ranges)
            stolen = to.id in self._thieves
            world.record.transfers.append(
                Transfer(self._clock.now, self.life, to.life, calls, stolen, self.is_seed)
            )
        world.network.send(self, to, message)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case RunChunk():
                self._workers[effect.worker].run(effect)
            case StartWorker():
                self._workers[effect.worker] = Worker(self, effect)
            case KillWorker(number):
                self._workers[number].die("was killed by SIGKILL", Fate.INTERRUPTED)
            case Append() | Spill() | ReadLedger():
                self.ledger_lane.add(effect)
            case WantContacts() if not self.world.on_disk:
                self.world.browse(self)
            case ReadTerm() | ClaimTerm() | ReleaseLease() | WantContacts():
                self.lease_lane.add(effect)
            case Say():
                pass
            case Exit():
                self.exit = effect
                self._end_life(Leaving.EXITED)
                self.world.audit.on_exit(self, effect)
                self.time.after(QUICK_EXIT_S, self._linger)
            case _:
                self.script.on_reply(effect)  # type: ignore[arg-type]

    def _linger(self) -> None:
        sending = any(end.held for end in self.port.ends)
        busy = sending or self.lease_lane.busy or self.ledger_lane.busy
        self.time.after(LINGER_S - QUICK_EXIT_S if busy else 0.0, self._close, False)

    def _die(self, leaving: Leaving) -> None:
        if self.alive:
            self.world.audit.on_fault(silence=leaving is Leaving.VANISHED)
            self.life.leaving = leaving
            self._end_life(leaving)
        if self.port.listening:
            self._close(leaving is Leaving.VANISHED)

    def _end_life(self, leaving: Leaving) -> None:
        assert self.peer
        life, world = self.life, self.world
        life.leaving, life.ended_at = life.leaving or leaving, self._clock.now
        for held in self.peer.crew.in_hand():
            life.died_holding.update(world.program.calls(held.job.id, held.start, held.stop))
        for worker in self._workers.values():
            worker.abort(Fate.DIED)
        world.record.on_down(life)
        self.peer, self.stopped, self.is_seed, self.script.dead = None, False, False, True
        self._backlog.clear()

    def _close(self, silently: bool) -> None:
        self.ledger_lane.interrupt()
        self.time.end()
        self.world.network.close(self, silently=silently)
        self.world.on_gone(self)

    def _on_changed(self, changed: Changed) -> None:
        if changed.state is State.ALIVE:
            return
        life = self.world.by_id[changed.member.id].life
        if life.declared_dead_at is not None:
            return
        if life.ended_at is None:
            if changed.state is State.DEAD and not life.stops:
                self.world.record.false_deaths.add(life.number)
            return
        if life.suspected_at is None:
            life.suspected_at = self._clock.now
        if changed.state >= State.DEAD:
            life.declared_dead_at = self._clock.now
