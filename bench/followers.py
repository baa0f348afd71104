"""Hundreds of followers in one process, for a real seed to serve.

Each has its own TLS stream, and reports through the production `Reporter`. A timer stands in for
its worker. They gossip with nobody, and share out what the first of them steals from the seed.
"""

import heapq
import itertools
import os
from collections import deque
from dataclasses import replace
from typing import Any

import trio
from systems import LOOPBACK

from swimpool.capture.results import value_pieces
from swimpool.discovery.rendezvous import Rendezvous
from swimpool.ipc.peer_messages import CODEC
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.swim.messages import Ping, Pong
from swimpool.p2p.transport.limits import claim_limits
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import PEER_ID_BYTES, Member, Send, StreamLost
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.ledger.entries import Outcome
from swimpool.stealing.protocol.messages import (
    Ack,
    Copied,
    Copy,
    Grant,
    PeerInfo,
    RollCall,
    Steal,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Demand, Range
from swimpool.stealing.resources import Capacity
from swimpool.stealing.settings import Timing
from swimpool.store.directory import RunDirectory

SHARE_CALLS = 100  # that a follower takes at a time
BODY = b"".join(value_pieces([0.5]))


class Follower:
    def __init__(self, crowd: "Followers", number: int) -> None:
        sockets = listen((LOOPBACK,), 0)
        self.me = Member(os.urandom(PEER_ID_BYTES), f"host{number}", "", (LOOPBACK,), sockets.port)
        self._crowd, self._out = crowd, Outbox(self.me)
        self._reporter = Reporter(self._out, crowd.members)
        self._held: Range | None = None
        self._ends_at = self._announce_at = float("inf")
        self.transport = Transport(
            self.me, sockets, crowd.credentials, CODEC, self._hear, print, limits=crowd.limits
        )

    @property
    def has_joined(self) -> bool:
        return self._reporter.seed is not None and self._reporter.settled

    def begin(self, now: float) -> None:
        """Starts its next call."""
        if not self._held:
            self._held = self._crowd.share()
            self._reporter.moved([self._held.held_by(self.me.id)], now)
        self._ends_at = now + self._crowd.call_s
        if self._crowd.call_s >= Timing.announce_after_s:
            self._announce_at = now + Timing.announce_after_s

    def poll(self, now: float) -> float:
        """Returns its next deadline."""
        if held := self._held:
            if now >= self._announce_at:
                self._announce_at = float("inf")
                self._reporter.add_start(held.part(held.start, held.start + 1), now)
            if now >= self._ends_at:
                call, seconds = held.part(held.start, held.start + 1), self._crowd.call_s
                self._reporter.add(
                    call.result(Outcome.RETURNED, BODY, self.me.id, seconds, now), now
                )
                self._held = held.part(call.stop, held.stop)
                self.begin(now)
        self._reporter.poll(now)
        with self.transport.batch():
            for effect in self._out.take():
                if isinstance(effect, Send):
                    self.transport.send(effect.to, effect.message)
        return min(self._ends_at, self._announce_at, self._reporter.deadline)

    def _hear(self, event: Any) -> None:
        assert not isinstance(event, StreamLost), event
        seed, now = self._crowd.seed, trio.current_time()
        match event.message:
            case Ack() as ack:
                self._reporter.handle(ack, seed, now)
            case RollCall() if not self._reporter.seed:
                self._reporter.open_session(
                    seed, [], [], PeerInfo(True, 1e9, "", 1, Capacity(1)), now
                )
                self.poll(now)
            case Ping() as ping if ping.target == self.me.id:
                self.transport.send_datagram(
                    seed, Pong(ping.sequence, len(self._crowd.members) + 1, ())
                )
            case Copy() as copy:
                length = copy.position + len(copy.entries)
                self.transport.send(seed, Copied(copy.log, copy.number, length))
            case Grant() as grant:
                self._crowd.stolen += grant.ranges


class Followers:
    def __init__(self, directory: RunDirectory, seed: Member) -> None:
        self._directory, self.seed = directory, seed
        self.credentials, self.limits = Credentials(directory.prepare()), claim_limits()
        self.members: list[Follower] = []
        self.stolen: deque[Range] = deque()
        self.call_s = 1.0

    async def join(self, count: int, nursery: trio.Nursery) -> None:
        for number in range(count):
            self.members.append(follower := Follower(self, number))
            Rendezvous(self._directory, follower.me).enter()
            nursery.start_soon(follower.transport.run)
            follower.transport.send(self.seed, WhoLeads(0))
            await trio.sleep(0.005)
        while not all(follower.has_joined for follower in self.members):
            await trio.sleep(0.1)

    async def steal(self) -> None:
        first = self.members[0]
        while True:
            if sum(map(len, self.stolen)) < 2 * SHARE_CALLS * len(self.members):
                first.transport.send(self.seed, Steal(Demand(first.me.id)))
            await trio.sleep(0.5)

    def share(self) -> Range:
        calls = self.stolen.popleft()
        if len(calls) > SHARE_CALLS:
            self.stolen.appendleft(calls.part(calls.start + SHARE_CALLS, calls.stop))
        return replace(calls, stop=min(calls.stop, calls.start + SHARE_CALLS), hop=calls.hop + 1)

    async def work(self) -> None:
        """Their calls end at evenly spread times."""
        while not self.stolen:
            await trio.sleep(0.1)
        now, order = trio.current_time(), itertools.count()
        due = []
        for at, follower in enumerate(self.members):
            follower.begin(now + self.call_s * at / len(self.members))
            due.append((now, next(order), follower))
        while True:
            await trio.sleep_until(due[0][0])
            now = trio.current_time()
            while due[0][0] <= now:
                follower = due[0][2]
                heapq.heapreplace(due, (follower.poll(now), next(order), follower))
