"""Drives a few of one peer's machines by hand. The test plays the other peers, workers and disk."""

import math
from random import Random
from typing import get_args

from swimpool.p2p.swim.membership import Changed, Membership, State
from swimpool.p2p.swim.messages import Gossip, Record
from swimpool.p2p.wire import Send
from swimpool.stealing.claims import Launch
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.follower.follower import Follower
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.ledger.entries import Blob
from swimpool.stealing.peer import ELECTIONS
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.messages import Ack, Grant, Leadership, Report, RollCall
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.seed.client import Client
from tests.stealing.parts import job, member

SEED, ME, OTHER, THIRD = map(member, (1, 2, 3, 4))  # in the order of their ids
LAUNCH = Launch("launch", False, "", (), ())
JOB = job("f", 8)


def leadership(term=1, seed=SEED, heirs=()):
    return Leadership(term, seed, LAUNCH, tuple(heir.id for heir in heirs), log=term)


def grant(start, stop, hop=1, of=JOB):
    return Grant((Range(of, start, stop, hop),))


class Harness:
    """It has real machines, but only those given to `drive` get events and are polled."""

    def __init__(self, *members, me=ME, storage=Storage.DIRECTORY, workers=1, **options):
        self.now = now = 0.0
        self.rng = rng = Random(me.id)
        self.config = config = Config(storage, LAUNCH, workers, **options)
        self.out = out = Outbox(me)
        self.membership = membership = Membership(me, rng, now)
        self.view = view = LeaderView(me, config, membership, rng)
        self.blobs = blobs = BlobCache(out, membership, rng)
        self.client = client = Client()
        self.reporter = reporter = Reporter(out)
        self.executor = executor = Executor(out, config, blobs, reporter, now)
        self.follower = follower = Follower(out, config, membership, view, executor, reporter, now)
        self.election = ELECTIONS[storage](
            out, config, membership, follower, executor, blobs, client, rng, now
        )
        self._driven = ()
        self._incarnation = 0
        blobs.add(Blob(JOB.function, b"pickle"))
        for each in members:
            self.learn(each, State.ALIVE)

    def drive(self, *machines):
        self._driven = machines
        self.poll()
        return self

    # What happens to the peer.

    def give(self, event, sender=SEED):
        self._route(event, sender)
        self.poll()

    def learn(self, member, state, certain=False):
        """Gossip brings news of a member."""
        self._incarnation += 1
        gossip = Gossip((Record(member, self._incarnation, state, certain),))
        for effect in self.membership.on_datagram(b"witness", gossip, self.now):
            if isinstance(effect, Changed):
                self.give(effect)

    def follow(self, leadership):
        """Opens a session with that seed, as an election would."""
        self.view.offer(leadership, True, self.now)
        self.follower.on_roll_call(RollCall(leadership), self.now)
        self.poll()

    def acknowledge(self):
        """Takes its reports, and answers for the seed that they are safe."""
        last = self.take(Report)[-1]
        self.give(Ack(last.session, received=last.number + 1, safe=last.number + 1))

    def wait(self, seconds):
        self.poll()
        until = self.now + seconds
        while self._step(until):
            pass
        self.now = until

    def wait_for(self, kind):
        """Moves the time on to the first effects of this kind, and takes them."""
        until = self.now + 1000
        while not any(_is(effect, kind) for effect in self.out.effects):
            assert self._step(until), f"no {kind} came"
        return self.take(kind)

    # What it has done. Each of these takes the effects that it returns, and leaves the others.

    def take(self, kind):
        """The effects or messages of this kind."""
        return [getattr(effect, "message", effect) for effect in self._take(kind)]

    def sent(self, kind):
        return [(send.to, send.message) for send in self._take(kind)]

    def recipients(self, kind):
        return [send.to for send in self._take(kind)]

    def reported(self, field):
        """That field of all its reports, joined."""
        return [item for report in self.take(Report) for item in getattr(report, field)]

    def poll(self):
        """As in a `Peer`, what it sends to itself arrives before the next machine is polled."""
        for machine in self._machines():
            if hasattr(machine, "poll") and not self.out.to_self:
                machine.poll(self.now)
        if self.out.to_self:
            message = self.out.to_self.popleft()
            self.out.emit(Send(self.out.me, message))
            self.give(message, self.out.me)

    def _machines(self):
        seed = self.election.seed
        return (seed, *self._driven) if seed else self._driven

    def _route(self, event, sender):
        for machine in self._machines():
            kinds = getattr(machine, "Input", None)
            if type(event) in (get_args(kinds) or [kinds]):
                machine.handle(event, sender, self.now)

    def _step(self, until):
        """Polls at the next deadline, if that comes in time."""
        deadline = min(getattr(machine, "deadline", math.inf) for machine in self._machines())
        if deadline > until or any(_is(effect, Exit) for effect in self.out.effects):
            return False
        self.now = max(self.now, deadline)
        self.poll()
        return True

    def _take(self, kind):
        effects = self.out.take()
        self.out.effects += [effect for effect in effects if not _is(effect, kind)]
        return [effect for effect in effects if _is(effect, kind)]


def _is(effect, kind):
    return isinstance(getattr(effect, "message", effect), kind)
