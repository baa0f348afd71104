"""A tiny network of `Membership` machines, in memory and on its own clock."""

import heapq
import itertools
import random
from collections import Counter

from swimpool.p2p.swim.effects import Changed, WantContacts
from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.swim.messages import Record, State
from swimpool.p2p.swim.settings import Settings
from swimpool.p2p.swim.table import Table
from swimpool.p2p.wire import Loss, Member, Send, SendDatagram, StreamLost


def make_member(index):
    address = f"10.0.{index // 250}.{index % 250 + 1}"
    return Member(index.to_bytes(8, "big"), f"node{index:04}", str(index), (address,), 40000)


def table_of(count):
    """A table that holds so many other members, and their records."""
    table = Table(make_member(0), random.Random(0))
    records = [Record(make_member(index + 1)) for index in range(count)]
    for record in records:
        table.put(record, 0)
    return table, records


class Node:
    def __init__(self, me, machine):
        self.me = me
        self.id = me.id
        self.machine = machine
        self.running = True
        self.gone = False  # its port refuses streams
        self.backlog = []  # stream messages that arrived while it was stopped
        self.stopped_at = 0.0
        self.lag = 0.0  # its clock leaves out the time for which it was stopped
        self.timer = None


class Network:
    def __init__(self, seed=0, settings=None, make=make_member):
        self.rng = random.Random(seed)
        self.settings = settings or Settings()
        self.make = make
        self.now = 0.0
        self.nodes = {}
        self.loss = 0.0  # of datagrams
        self.latency_s = 0.002
        self.blocked = lambda source, target: False
        self.rendezvous = []
        self.changes = []  # (time, observer, change)
        self.counts = Counter()
        self.tap = None  # sees each (node, effect)
        self._events = []
        self._order = itertools.count()

    def add(self, contact=None):
        me = self.make(len(self.nodes))
        rng = random.Random(self.rng.random())
        node = self.nodes[me.id] = Node(me, Membership(me, rng, self.now, self.settings))
        self._arm(node)
        if contact:
            self.call(node, "join", contact.me)
        return node

    def group(self, size):
        """Peers that know each other, and have nothing more to say."""
        first = self.add()
        nodes = [first, *(self.add(first) for _ in range(size - 1))]
        self.until(lambda: self.agree(nodes), 120)
        self.run(10)
        return nodes

    def agree(self, nodes):
        """Whether each of these holds exactly the others, and suspects none."""
        return all(len(n.machine.live) == len(nodes) - 1 for n in nodes) and all(
            a.machine.state(b.id) is State.ALIVE for a in nodes for b in nodes
        )

    def reported(self, state):
        return [(t, node, change) for t, node, change in self.changes if change.state is state]

    def stop(self, *nodes):
        for node in nodes:
            node.running, node.stopped_at = False, self.now

    def kill(self, node):
        node.running, node.gone = False, True

    def resume(self, node):
        node.running, node.timer = True, None
        node.lag += self.now - node.stopped_at
        self.call(node, "wake")
        while node.backlog:
            self.call(node, "on_stream", *node.backlog.pop(0))

    def split(self, side):
        ids = {node.id for node in side}
        self.blocked = lambda source, target: (source.id in ids) != (target.id in ids)

    def heal(self):
        self.blocked = lambda source, target: False

    def run(self, duration_s):
        end = self.now + duration_s
        while self._events and self._events[0][0] <= end:
            self.now, _, action, args = heapq.heappop(self._events)
            action(*args)
        self.now = end

    def until(self, condition, limit_s):
        start = self.now
        while not condition():
            assert self.now - start < limit_s, f"still waiting after {limit_s} simulated seconds"
            self.run(0.1)
        return self.now - start

    def call(self, node, method, *args):
        if not node.running:
            return []
        effects = getattr(node.machine, method)(*args, self.now - node.lag)
        for effect in effects:
            self._perform(node, effect)
        self._arm(node)
        return effects

    def _at(self, when, action, *args):
        heapq.heappush(self._events, (max(when, self.now), next(self._order), action, args))

    def _arm(self, node):
        when = node.machine.deadline + node.lag + 1e-9
        if node.timer is None or when < node.timer:
            node.timer = when
            self._at(when, self._ring, node, when)

    def _ring(self, node, when):
        if node.timer == when:
            node.timer = None
            self.call(node, "tick")

    def _perform(self, node, effect):
        if self.tap:
            self.tap(node, effect)
        self.counts[type(effect)] += 1
        arrival = self.now + self.latency_s
        match effect:
            case Changed():
                self.changes.append((self.now, node, effect))
            case SendDatagram():
                target = self.nodes[effect.to.id]
                if not self.blocked(node, target) and self.rng.random() >= self.loss:
                    self._at(arrival, self.call, target, "on_datagram", node.id, effect.message)
            case Send():
                self._at(arrival, self._stream, node, self.nodes[effect.to.id], effect.message)
            case WantContacts():
                for contact in self.rng.sample(self.rendezvous, min(3, len(self.rendezvous))):
                    self._at(arrival, self.call, node, "join", contact.me)

    def _stream(self, source, target, message):
        if self.blocked(source, target) or self.blocked(target, source):
            lost = StreamLost(target.me, Loss.SILENT)
            self._at(self.now + 5, self.call, source, "on_stream_lost", lost)
        elif target.gone:
            self.call(source, "on_stream_lost", StreamLost(target.me, Loss.GONE))
        elif target.running:
            self.call(target, "on_stream", source.me, message)
        else:
            target.backlog.append((source.me, message))
