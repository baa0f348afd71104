"""Datagrams and streams between elements, with the ways in which the real transport fails."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from swimpool.p2p.wire import Loss, Member, PeerId, Received, ReceivedDatagram, StreamLost
from swimpool.sims.clock import Clock
from swimpool.stealing.protocol.events import Event

LATENCY_S = 0.0002  # and up to as much again
HANDSHAKE_S = 0.006
DIAL_TIMEOUT_S = 10.0
REDIAL_S = 1.0
STREAM_TIMEOUT_S = 60.0
RETRANSMIT_S = 0.2  # doubles with each loss in a row


class Endpoint(Protocol):
    id: PeerId
    host: str
    member: Member
    port: Port
    stopped: bool

    def deliver(self, event: Event) -> None: ...


@dataclass(slots=True, eq=False)
class _End:
    """One process's end of a stream."""

    owner: Endpoint
    remote: Endpoint
    far: _End | None = None  # once the handshake is over
    held: list[object] = field(default_factory=list)  # sent, and not yet on the way
    held_since: float = 0.0
    arrives_at: float = 0.0  # the last message that is on the way
    closed: bool = False


@dataclass(slots=True)
class Port:
    """What the network knows of one element."""

    sending: dict[PeerId, _End] = field(default_factory=dict)
    ends: dict[_End, None] = field(default_factory=dict)
    authenticated: set[PeerId] = field(default_factory=set)
    listening: bool = True
    vanished: bool = False


class Network:
    def __init__(self, clock: Clock, rng: Random) -> None:
        self._clock = clock
        self._random = rng.random
        self._cuts: list[tuple[frozenset[str], frozenset[str]]] = []
        self._healed: frozenset[str] = frozenset()
        self._stalled: dict[_End, None] = {}
        self.endpoints: dict[PeerId, Endpoint] = {}
        self.loss = 0.0  # the share of packets
        self.udp = True
        self.jitter_s = LATENCY_S
        # Tests set this to watch or delay stream messages. It returns the extra seconds.
        self.interceptor: Callable[[Endpoint, Endpoint, object], float] | None = None

    def cut(self, senders: Collection[str], receivers: Collection[str]) -> None:
        """Drops packets between hosts, in one direction. That stalls streams in both."""
        self._cuts.append((frozenset(senders), frozenset(receivers)))

    def heal(self, hosts: Collection[str] | None = None) -> None:
        """Ends all cuts, or only those between the given hosts."""
        if hosts is None:
            self._cuts.clear()
        else:
            self._healed = frozenset(hosts)
        for end in list(self._stalled):
            if self.connects(end.owner, end.remote):
                self._flush(end)

    def connects(self, one: Endpoint, other: Endpoint) -> bool:
        if one.port.vanished or other.port.vanished:
            return False
        return not self._cuts or (self._passes(one, other) and self._passes(other, one))

    def send_datagram(self, sender: Endpoint, to: Endpoint, message: object) -> None:
        if not self.udp or (self.loss and self._random() < self.loss):
            return
        if to.port.listening and (not self._cuts or self._passes(sender, to)):
            when = self._clock.now + LATENCY_S + self.jitter_s * self._random()
            self._clock.at(when, to.deliver, ReceivedDatagram(sender.id, message))

    def send(self, sender: Endpoint, to: Endpoint, message: object) -> None:
        end = sender.port.sending.get(to.id)
        if end is None:
            end = self._new_end(sender, to)
            self._clock.after(self._delay_s(), self._dial, end, self._clock.now + DIAL_TIMEOUT_S)
        if end.far is None or end.held:
            end.held.append(message)
        elif self.connects(sender, to):
            self._transmit(end, message)
        else:
            end.held.append(message)
            self._stall(end)

    def reset(self, endpoint: Endpoint) -> None:
        """Breaks an element's streams. What is on the way to it is lost."""
        for end in list(endpoint.port.ends):
            self._lose(end, Loss.RESET)
            self._notify_far(end)

    def close(self, endpoint: Endpoint, *, silently: bool) -> None:
        port = endpoint.port
        port.listening, port.vanished = False, silently
        for end in port.ends:
            end.closed = True
            self._stalled.pop(end, None)
            self._notify_far(end)
        port.ends.clear()
        port.sending.clear()
        port.authenticated.clear()

    def _passes(self, sender: Endpoint, to: Endpoint) -> bool:
        a, b = sender.host, to.host
        if a == b or (a in self._healed and b in self._healed):
            return True
        return not any(a in senders and b in receivers for senders, receivers in self._cuts)

    def _delay_s(self) -> float:
        delay_s, wait_s = LATENCY_S + self.jitter_s * self._random(), RETRANSMIT_S
        while self.loss and self._random() < self.loss:
            delay_s, wait_s = delay_s + wait_s, 2 * wait_s
        return delay_s

    def _new_end(self, owner: Endpoint, remote: Endpoint) -> _End:
        end = _End(owner, remote)
        owner.port.ends[end] = None
        owner.port.sending.setdefault(remote.id, end)
        return end

    def _dial(self, end: _End, give_up_at: float) -> None:
        owner, remote = end.owner, end.remote
        if end.closed:
            return
        if self._clock.now >= give_up_at:
            self._lose(end, Loss.SILENT)
        elif not self.connects(owner, remote) or remote.stopped or owner.stopped:
            self._clock.after(REDIAL_S, self._dial, end, give_up_at)
        elif not remote.port.listening:
            self._lose(end, Loss.GONE if remote.id in owner.port.authenticated else Loss.REFUSED)
        else:
            end.far = far = self._new_end(remote, owner)
            far.far = end
            owner.port.authenticated.add(remote.id)
            remote.port.authenticated.add(owner.id)
            end.arrives_at = far.arrives_at = self._clock.now + HANDSHAKE_S + self._delay_s()
            self._flush(end)

    def _stall(self, end: _End) -> None:
        self._stalled[end] = None
        end.held_since = self._clock.now
        self._clock.after(STREAM_TIMEOUT_S, self._time_out, end, end.held_since)

    def _time_out(self, end: _End, held_since: float) -> None:
        if end.held and end.held_since == held_since:
            self._lose(end, Loss.RESET)

    def _flush(self, end: _End) -> None:
        self._stalled.pop(end, None)
        held, end.held = end.held, []
        for message in held:
            self._transmit(end, message)

    def _transmit(self, end: _End, message: object) -> None:
        delay_s = self._delay_s()
        if self.interceptor:
            delay_s += self.interceptor(end.owner, end.remote, message)
        end.arrives_at = max(end.arrives_at, self._clock.now + delay_s)
        self._clock.at(end.arrives_at, self._arrive, end, message)

    def _arrive(self, end: _End, message: object) -> None:
        assert end.far
        if not end.far.closed:
            end.remote.deliver(Received(end.owner.member, message))
        elif not end.remote.port.vanished:
            self._lose(end, Loss.RESET)
        elif not end.closed and not end.held:
            end.held.append(message)
            self._stall(end)

    def _notify_far(self, end: _End) -> None:
        """Across a cut the far end finds out only when it next sends."""
        if end.far and self.connects(end.owner, end.remote):
            when = max(end.arrives_at, self._clock.now + self._delay_s())
            self._clock.at(when, self._lose, end.far, Loss.RESET)

    def _lose(self, end: _End, loss: Loss) -> None:
        if end.closed:
            return
        port = end.owner.port
        end.closed, end.held = True, []
        self._stalled.pop(end, None)
        del port.ends[end]
        if port.sending.get(end.remote.id) is end:
            del port.sending[end.remote.id]
        end.owner.deliver(StreamLost(end.remote.member, loss))
