"""The victim's side of stealing.

State    steals that have come since the last poll; thieves that sleep on a lifeline to this peer
Inputs   `Steal`, `Lifeline`, and the seed's `Split` and `Lend`
Outputs  a `Grant` for each steal, empty if it is refused; one `Wake` for each lifeline

Invariant: it gives away only what the peer's own workers could not take, since it is polled after
the executor. Otherwise two idle peers could pass a call to and fro.
"""

import math
from typing import TypeAlias

from cachetools import FIFOCache

from swimpool.p2p.swim.membership import Changed, State
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.protocol.messages import Grant, Lend, Lifeline, Split, Steal, Wake
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Demand

MAX_SLEEPERS = 1024


class Victim:
    Input: TypeAlias = Steal | Split | Lifeline | Lend | Changed
    deadline = math.inf

    def __init__(self, out: Outbox, executor: Executor) -> None:
        self._out = out
        self._executor = executor
        self._steals: dict[PeerId, tuple[Member, Steal]] = {}
        self._shares: dict[PeerId, int] = {}  # for those of them that get less than half
        self._sleepers: FIFOCache[PeerId, tuple[Member, Demand]] = FIFOCache(MAX_SLEEPERS)

    def handle(self, event: Input, sender: Member, now: float) -> None:
        match event:
            case Steal():
                self._steals[sender.id] = sender, event
            case Split():
                self._shares[event.thief] = event.shares
            case Lifeline():
                self._sleepers[sender.id] = sender, event.demand
            case Lend():
                if trial := self._executor.lend(event, now):
                    self._out.send(event.to, Grant((trial,)))
            case Changed() if event.state >= State.DEAD:
                self._sleepers.pop(event.member.id, None)

    def poll(self, now: float) -> None:
        executor = self._executor
        if self._steals:
            for thief, steal in self._steals.values():
                stolen = executor.give(steal, self._shares.pop(thief.id, 2), now)
                elsewhere = not stolen and executor.has_work_for(steal.demand)
                self._out.send(thief, Grant(tuple(stolen), elsewhere))
            self._steals.clear()
        if executor.queued_calls and self._sleepers:
            for thief, demand in list(self._sleepers.values()):
                if executor.has_work_for(demand):
                    del self._sleepers[thief.id]
                    self._out.send(thief, Wake())
