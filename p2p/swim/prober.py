"""Probes: a ping, then helpers and a stream together, then failure. Also the helper's side.

Lifeguard's local health stretches the timeouts here, with two differences that keep the survivors
of a mass kill quick. It never slows the rate of probes. And it worsens only on evidence that this
peer is slow (a late answer, or being suspected), never on silence, since helpers can be dead too.
"""

import heapq
import math
from dataclasses import dataclass, field
from random import Random

from cachetools import FIFOCache

from swimpool.p2p.record import record
from swimpool.p2p.swim.effects import Effect
from swimpool.p2p.swim.gossip import GossipQueue
from swimpool.p2p.swim.messages import Nack, Ping, PingFor, Pong, Record, State, SwimMessage
from swimpool.p2p.swim.settings import Settings
from swimpool.p2p.swim.table import Table
from swimpool.p2p.wire import Member, PeerId, Send, SendDatagram

MAX_STRETCH = 8  # of the timeouts, at the worst health
MAX_RELAYS = 64
MAX_FAILURES_KEPT = 64
NACK_SHARE = 0.8  # of the time that the asker waits for its helpers
STREAM_ONLY_ANSWERS = 3  # this many in a row, with no datagram between, mean UDP is blocked


@dataclass(slots=True)
class Probe:
    target: Member
    incarnation: int
    streamed: bool = False
    helpers: list[Member] | None = None  # None until the direct ping has timed out
    witnesses: list[PeerId] = field(default_factory=list)  # the helpers that sent `Nack`


@record
class _Relay:
    asker: Member
    sequence: int
    target: PeerId
    by_stream: bool


def post(to: Member, message: SwimMessage, by_stream: bool) -> Effect:
    return Send(to, message) if by_stream else SendDatagram(to, message)


class Prober:
    """Has at most one probe in flight for each member. Its methods append effects to `out`."""

    def __init__(self, table: Table, gossip: GossipQueue, rng: Random, settings: Settings) -> None:
        self._table = table
        self._gossip = gossip
        self._settings = settings
        self._sequence = rng.getrandbits(24)
        self._stretch = 1
        self._stream_answers = 0
        self._probes: dict[int, Probe] = {}
        self._sequences: dict[PeerId, int] = {}  # of the probes in flight
        self._relays: FIFOCache[int, _Relay] = FIFOCache(MAX_RELAYS)
        self._failures: dict[PeerId, int] = {}  # the last failed sequence, to spot a late answer
        self._timers: list[tuple[float, int]] = []  # a heap of (when, sequence)

    @property
    def deadline(self) -> float:
        timers = self._timers
        while timers:
            when, sequence = timers[0]
            if sequence in self._probes or sequence in self._relays:
                return when
            heapq.heappop(timers)
        return math.inf

    @property
    def in_flight(self) -> int:
        return len(self._probes)

    @property
    def healthy(self) -> bool:
        return self._stretch == 1

    @property
    def udp_blocked(self) -> bool:
        return self._stream_answers >= STREAM_ONLY_ANSWERS

    def note_datagram(self) -> None:
        self._stream_answers = 0

    def note_slowness(self) -> None:
        self._stretch = min(self._stretch + 1, MAX_STRETCH)

    def probe(self, target: Member, now: float, out: list[Effect], by_stream: bool = False) -> None:
        """Start a probe unless one is in flight. `by_stream` adds a ping by stream either way."""
        sequence = self._sequences.get(target.id)
        if sequence is None:
            sequence = self._start_timer(now + self._settings.ack_timeout_s * self._stretch)
            self._sequences[target.id] = sequence
            self._probes[sequence] = Probe(target, self._table.records[target.id].incarnation)
            self._ping(target, sequence, False, out)
            by_stream = by_stream or self.udp_blocked
        if by_stream:
            self._probes[sequence].streamed = True
            self._ping(target, sequence, True, out)

    def cancel(self, id: PeerId) -> None:
        if id in self._sequences:
            del self._probes[self._sequences.pop(id)]

    def abandon(self) -> None:
        for pending in (self._probes, self._sequences, self._relays, self._failures, self._timers):
            pending.clear()

    def expire(self, now: float, out: list[Effect]) -> list[Probe]:
        """Move on whatever has timed out, and return the probes that have failed."""
        failed = []
        while self._timers and self._timers[0][0] <= now:
            _, sequence = heapq.heappop(self._timers)
            if relay := self._relays.get(sequence):  # kept, in case the answer is only late
                out.append(post(relay.asker, Nack(relay.sequence, ()), relay.by_stream))
            elif probe := self._probes.get(sequence):
                if probe.helpers is None:
                    self._escalate(probe, sequence, now, out)
                else:
                    self._fail(probe, sequence)
                    failed.append(probe)
        return failed

    def on_ping_for(
        self, asker: Member, ask: PingFor, by_stream: bool, now: float, out: list[Effect]
    ) -> None:
        record = self._table.records.get(ask.target)
        if record is None or ask.target == self._table.my_id:
            return
        sequence = self._start_timer(now + NACK_SHARE * self._indirect_s())
        self._relays[sequence] = _Relay(asker, ask.sequence, ask.target, by_stream)
        self._ping(record.member, sequence, by_stream, out)

    def on_pong(self, sender: PeerId, sequence: int, by_stream: bool, out: list[Effect]) -> None:
        if probe := self._probes.get(sequence):
            if sender == probe.target.id or _is_helper(sender, probe):
                self.cancel(probe.target.id)
                self._stretch = max(self._stretch - 1, 1)
                self._stream_answers += by_stream
        elif (relay := self._relays.get(sequence)) and relay.target == sender:
            del self._relays[sequence]
            records = self._gossip.take((self._table.records[sender],))
            pong = Pong(relay.sequence, self._table.members, records)
            out.append(post(relay.asker, pong, relay.by_stream))
        elif self._failures.get(sender) == sequence:
            del self._failures[sender]
            self.note_slowness()

    def on_nack(self, sender: PeerId, sequence: int) -> None:
        probe = self._probes.get(sequence)
        if probe and _is_helper(sender, probe) and sender not in probe.witnesses:
            probe.witnesses.append(sender)

    def _escalate(self, probe: Probe, sequence: int, now: float, out: list[Effect]) -> None:
        # Counted from now, so that a late tick does not cheat the helpers of their time.
        heapq.heappush(self._timers, (now + self._indirect_s() * self._stretch, sequence))
        target = probe.target
        probe.helpers = self._table.sample(self._settings.helpers, but=target.id)
        ask = PingFor(sequence, target.id, self._gossip.take(self._opening(target), news=False))
        out.extend(post(helper, ask, self.udp_blocked) for helper in probe.helpers)
        if not probe.streamed:
            self._ping(target, sequence, True, out)

    def _fail(self, probe: Probe, sequence: int) -> None:
        self.cancel(probe.target.id)
        self._failures[probe.target.id] = sequence
        if len(self._failures) > MAX_FAILURES_KEPT:
            del self._failures[next(iter(self._failures))]

    def _ping(self, target: Member, sequence: int, by_stream: bool, out: list[Effect]) -> None:
        opening = self._opening(target)
        # News can be sent only so often, so none is spent where it will probably be lost.
        promising = len(opening) == 1 and (by_stream or not self.udp_blocked)
        ping = Ping(sequence, target.id, self._gossip.take(opening, news=promising))
        out.append(post(target, ping, by_stream))

    def _opening(self, target: Member) -> tuple[Record, ...]:
        """A probe's first records: any accusation against the target, then this peer's own."""
        record, mine = self._table.records[target.id], self._table.mine
        return (mine,) if record.state is State.ALIVE else (record, mine)

    def _start_timer(self, when: float) -> int:
        self._sequence += 1
        heapq.heappush(self._timers, (when, self._sequence))
        return self._sequence

    def _indirect_s(self) -> float:
        return self._settings.period_s - self._settings.ack_timeout_s


def _is_helper(id: PeerId, probe: Probe) -> bool:
    return any(helper.id == id for helper in probe.helpers or ())
