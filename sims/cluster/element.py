"""One element of the job array: the production `Peer`, with a model of the shell around it."""

import math
from collections.abc import Callable, Iterable

from swimpool.p2p.swim.membership import Changed, State, WantContacts
from swimpool.p2p.swim.messages import SwimMessage
from swimpool.p2p.wire import PeerId, Received, ReceivedDatagram, Send, SendDatagram
from swimpool.sims.clock import Pipe, ProcessClock
from swimpool.sims.cluster.directory import CONTACTS, DiskQueue
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.cluster.network import Port
from swimpool.sims.cluster.script import Script
from swimpool.sims.cluster.worker import Worker
from swimpool.sims.invariants.check import Violation
from swimpool.sims.trace import ExitCause, Fate, PeerTrace, Transfer
from swimpool.stealing.config import Config
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol import effects
from swimpool.stealing.protocol.client import Overdue
from swimpool.stealing.protocol.events import ChunkEnded, Contacts, Event, Evicted
from swimpool.stealing.protocol.messages import Ack, Copy, Grant, Steal
from swimpool.stealing.settings import CHECKPOINTS

BROWSE_S = 0.12  # the longest that an mDNS responder waits
QUICK_EXIT_S = 0.02
LINGER_S = 0.4  # for queued writes and sends, after `Exit`
MAX_BACKLOG_DATAGRAMS = 128  # what a socket keeps for a stopped process
MAX_POLLS_AT_ONCE = 1000
AT_ONCE_S = 0.0001


class Element:
    def __init__(
        self, env: Environment, config: Config, trace: PeerTrace, when_gone: Callable[[], None]
    ) -> None:
        self.env = env
        self.trace = trace
        self.member = member = trace.member
        self.id, self.host = member.id, member.host
        self.port = Port()
        self.time = ProcessClock(env.clock)
        self.stopped = False
        # Looked up on each use, so that a test can replace `deliver`.
        disk = env.directory, member, self.time, lambda event: self.deliver(event)
        self.lease_queue = DiskQueue(*disk)
        self.ledger_queue = trace.ledger_queue = DiskQueue(*disk)
        peer = Peer(member, config, env.fork_rng(), env.clock.now, self._on_changed)
        self.peer: Peer | None = peer
        self._script = Script(env, trace, Pipe(self.time, self.deliver_all))
        self._when_gone = when_gone
        self.is_seed = False
        self._clock = env.clock
        self._workers: dict[int, Worker] = {}
        self._between_losses_s = CHECKPOINTS.between_losses_s
        self._backlog: list[Event] = []
        self._thieves: list[bytes] = []  # whose steals are being answered
        self._timer_at = math.inf
        self._polled_at, self._polls = 0.0, 0
        self._arm(self._clock.now)
        env.trace.peers.append(trace)
        env.trace.by_id[self.id] = trace
        env.network.endpoints[self.id] = self
        env.durability.living[self.id] = peer
        if env.on_disk:
            env.directory.register(member)

    def __repr__(self) -> str:
        return str(self.trace)

    @property
    def alive(self) -> bool:
        return self.peer is not None

    @property
    def can_load(self) -> bool:
        return self.trace.can_load

    @can_load.setter
    def can_load(self, can: bool) -> None:
        self.trace.can_load = can

    @property
    def busy_workers(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.running]

    @property
    def processes(self) -> int:
        return sum(worker.alive for worker in self._workers.values())

    def deliver(self, event: Event) -> None:
        peer = self.peer
        if peer is None:
            return
        if self.stopped:
            if type(event) is not ReceivedDatagram or len(self._backlog) < MAX_BACKLOG_DATAGRAMS:
                self._backlog.append(event)
        elif self.env.busy_s or self._backlog:
            self._backlog.append(event)
            if len(self._backlog) == 1:
                self.env.trace.late_polls = True
                self.time.after(self.env.busy_s, self._catch_up)
        else:
            self._handle(peer, event)
            self._poll(peer)

    def deliver_all(self, events: Iterable[Event]) -> None:
        """Delivers the events of one read, and then polls once."""
        if peer := self.peer:
            for event in events:
                self._handle(peer, event)
            self._poll(peer)

    def kill(self) -> None:
        """SIGKILL: the host closes its streams, and refuses new ones."""
        self._die(ExitCause.KILLED)

    def vanish(self) -> None:
        """The host is gone, and nothing answers."""
        self._die(ExitCause.VANISHED)

    def evict(self, *, warned: bool = True) -> None:
        """A warning signal or, if not `warned`, the death of the script alone."""
        if self.alive and not self.trace.exit_cause:
            self.env.trace.on_fault()
            self.resume()
            self.trace.exit_cause = ExitCause.EVICTED if warned else ExitCause.SCRIPT_DIED
            self._script.dead = True
            self.env.trace.on_down(self.trace)
            grace_s = self.env.grace_s * warned
            lingering = [n for n, worker in self._workers.items() if grace_s and worker.can_linger]
            for number, worker in self._workers.items() if lingering else ():
                if number in lingering:
                    worker.warn(grace_s)
                else:
                    worker.abort(Fate.DIED)
            self.deliver(Evicted(warned, tuple(lingering), grace_s))

    def stop(self) -> None:
        if self.alive and not self.stopped:
            self.env.trace.on_fault(silence=True)
            self.stopped = True
            self.time.stop()
            self.trace.stops.append([self._clock.now])
            self.env.trace.on_down(self.trace)

    def resume(self) -> None:
        if self.alive and self.stopped:
            self.stopped = False
            self.time.resume()
            self.trace.stops[-1].append(self._clock.now)
            self.env.trace.on_up(self.trace)
            self._catch_up()
            self._timer_at = math.inf
            self._arm(self._clock.now)

    def hang_disk(self, *, lease: bool = True, ledger: bool = True) -> None:
        self.env.trace.on_fault(silence=True)
        self.lease_queue.hung |= lease
        self.ledger_queue.hung |= ledger

    def heal_disk(self) -> None:
        self.lease_queue.release()
        self.ledger_queue.release()

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        self.deliver_all(backlog)

    def _handle(self, peer: Peer, event: Event) -> None:
        if type(event) is Received:
            if type(event.message) is Steal:
                self._thieves.append(event.sender.id)
            self.env.durability.on_received(self.id, event)
        elif type(event) is ChunkEnded:
            self._workers[event.worker].on_chunk_ended()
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
                raise Violation("no spinning", f"{self} keeps asking to be polled at once", now)
            self._poll(peer)
        elif peer.deadline < math.inf:
            self._arm(peer.deadline)

    def _poll(self, peer: Peer) -> None:
        env, now = self.env, self._clock.now
        run = env.trace
        emitted = peer.poll(now)
        if peer.deadline < self._timer_at:
            self._arm(peer.deadline)
        if not emitted:
            return
        run.hash = hash((run.hash, now, self.trace.number, len(emitted)))
        halted = []
        for effect in emitted:
            if type(effect) is SendDatagram:
                run.messages += 1
                run.membership_messages += 1
                env.network.send_datagram(self, env.network.endpoints[effect.to.id], effect.message)
            elif type(effect) is Send:
                self._send(effect.to.id, effect.message)
            elif type(effect) is effects.Halt:
                halted.append(self._workers[effect.worker].halt())
            else:
                self._carry_out(effect)
        self._thieves.clear()
        if halted:
            self.deliver_all(halted)

    def _send(self, to: PeerId, message: object) -> None:
        env = self.env
        env.trace.messages += 1
        if isinstance(message, SwimMessage):
            env.trace.membership_messages += 1
        elif type(message) is Ack:
            env.durability.on_ack(self.id, to, message)
        elif type(message) is Copy:
            env.durability.on_logged(message.entries)
        elif type(message) is Grant and message.ranges:
            calls = tuple(env.program.calls(r.job.id, r.start, r.stop) for r in message.ranges)
            taker, stolen = env.trace.by_id[to], to in self._thieves
            env.trace.transfers.append(
                Transfer(self._clock.now, self.trace, taker, calls, stolen, self.is_seed)
            )
        env.network.send(self, env.network.endpoints[to], message)

    def _carry_out(self, effect: effects.Effect) -> None:
        match effect:
            case effects.RunChunk():
                self._workers[effect.worker].run(effect)
            case effects.StartWorker():
                pipe, workers = Pipe(self.time, self.deliver_all), self._workers
                workers[effect.worker] = Worker(
                    self.env, self.trace, effect, pipe, workers.values(), self.kill, self._forecast
                )
                self.env.tree_checks.check_processes(self.trace, self.processes)
            case effects.KillWorker(number):
                self._workers[number].die("was killed by SIGKILL", Fate.INTERRUPTED)
            case effects.Forecast():
                self._between_losses_s = effect.between_losses_s
            case effects.Discard(folder):
                self.env.durability.on_discard(int(folder.split()[0]))
                self.env.directory.states.pop(folder, None)
            case effects.Append():
                self.env.durability.on_logged(effect.entries)
                self.ledger_queue.add(effect)
            case effects.Spill() | effects.ReadLedger():
                self.ledger_queue.add(effect)
            case WantContacts() if not self.env.on_disk:
                self.time.after(BROWSE_S * self.env.rng.random(), self._answer_browse)
            case effects.ReadTerm() | effects.ClaimTerm() | effects.ReleaseLease() | WantContacts():
                self.lease_queue.add(effect)
            case effects.Role(is_seed) if is_seed is not self.is_seed:
                self.is_seed = is_seed
                self.env.trace.on_role(self.trace, is_seed)
            case effects.Role() | effects.Say() | Overdue():
                pass
            case effects.Exit():
                self._end_peer(ExitCause.EXITED)
                self.env.term_checks.on_exit(self.trace, effect, self.env.directory.claims)
                self.time.after(QUICK_EXIT_S, self._linger)
            case _:
                self._script.on_reply(effect)  # type: ignore[arg-type]

    def _forecast(self) -> float:
        return self._between_losses_s

    def _answer_browse(self) -> None:
        """Answers `WantContacts` as mDNS would."""
        env = self.env
        living = (env.network.endpoints[p.member.id] for p in env.trace.peers if p.ended_at is None)
        awake = (other for other in living if other is not self and not other.stopped)
        heard = [other.member for other in awake if env.network.connects(self, other)]
        self.deliver(Contacts(tuple(env.rng.sample(heard, min(CONTACTS, len(heard))))))

    def _linger(self) -> None:
        """Like the shell, it stays until what it has sent has reached the other hosts."""
        sending = any(end.held or end.arrives_at > self._clock.now for end in self.port.ends)
        busy = sending or self.lease_queue or self.ledger_queue
        self.time.after(LINGER_S - QUICK_EXIT_S if busy else 0.0, self._close, False)

    def _die(self, cause: ExitCause) -> None:
        if self.alive:
            self.env.trace.on_fault(silence=cause is ExitCause.VANISHED)
            self.trace.exit_cause = cause
            self._end_peer(cause)
        if self.port.listening:
            self._close(cause is ExitCause.VANISHED)

    def _end_peer(self, cause: ExitCause) -> None:
        assert self.peer
        trace, env = self.trace, self.env
        trace.exit_cause, trace.ended_at = trace.exit_cause or cause, self._clock.now
        trace.unheard = not self.peer.reporter.settled
        for held in self.peer.executor.in_hand():
            trace.died_holding.update(env.program.calls(held.job.id, held.start, held.stop))
        for worker in self._workers.values():
            worker.abort(Fate.DIED)
        env.trace.on_down(trace)
        self.peer, self.stopped, self.is_seed, self._script.dead = None, False, False, True
        self._backlog.clear()
        del env.durability.living[self.id]

    def _close(self, silently: bool) -> None:
        self.ledger_queue.interrupt()
        self.time.end()
        self.env.network.close(self, silently=silently)
        self._when_gone()

    def _on_changed(self, changed: Changed) -> None:
        if changed.state is State.ALIVE:
            return
        trace = self.env.trace.by_id[changed.member.id]
        if trace.declared_dead_at is not None:
            return
        if trace.ended_at is None:
            if changed.state is State.DEAD and not trace.stops:
                self.env.trace.false_deaths.add(trace.number)
            return
        if trace.suspected_at is None:
            trace.suspected_at = self._clock.now
        if changed.state >= State.DEAD:
            trace.declared_dead_at = self._clock.now
