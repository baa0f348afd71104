"""The seed's belief of who holds which calls."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.protocol.ranges import Demand, Move, Range
from swimpool.stealing.seed.ownership import Ownership
from tests.stealing.parts import bounds, indices, job

JOB = job("a", 40)
PEERS = (b"p", b"q", b"r")


class Ranges(RuleBasedStateMachine):
    """Peers steal and run calls, and the seed hears of the thefts in any order."""

    def __init__(self):
        super().__init__()
        self.ownership = Ownership(term=1)
        self.queues = {peer: RangeDeque() for peer in PEERS}
        self.done = set()
        self.news = []
        self.grant(PEERS[0], 0, JOB.count)

    def grant(self, peer, start, stop):
        granted = Range(JOB, start, stop, self.ownership.fresh_hop())
        self.queues[peer].push(granted)
        self.ownership.assign(granted.held_by(peer), True)

    @rule(pair=st.permutations(PEERS))
    def steal(self, pair):
        thief, victim = pair[:2]
        before = self.queues[victim].calls
        stolen = self.queues[victim].steal_share(Demand(thief))
        assert sum(map(len, stolen)) == (before + 1) // 2
        for part in stolen:
            self.queues[thief].push(part)
            self.news += [(part.held_by(thief), own) for own in (True, False)]

    @rule(peer=st.sampled_from(PEERS), calls=st.integers(1, 4))
    def run(self, peer, calls):
        queue = self.queues[peer]
        if queue.calls:
            taken = queue.take(queue.front(), calls)
            self.done.update(range(taken.start, taken.stop))

    @precondition(lambda self: self.news)
    @rule(at=st.integers(0, 99))
    def hear(self, at):
        self.ownership.believe(*self.news.pop(at % len(self.news)))

    @rule(peer=st.sampled_from(PEERS), heir=st.sampled_from(PEERS))
    def requeue(self, peer, heir):
        """Old news that comes afterwards must not undo this."""
        lost, self.queues[peer] = self.queues[peer], RangeDeque()
        for start, stop in bounds(lost):
            self.grant(heir, start, stop)

    @invariant()
    def each_call_is_in_one_place(self):
        queued = [i for queue in self.queues.values() for i in indices(bounds(queue))]
        assert sorted([*queued, *self.done]) == list(range(JOB.count))
        assert sum(queue.calls for queue in self.queues.values()) == len(queued)

    @invariant()
    def the_tallies_add_up(self):
        counted = Counter()
        for _, peer, calls in self.ownership:
            counted[peer] += calls
        assert dict(self.ownership.calls_by_peer()) == dict(counted)

    def teardown(self):
        for news in reversed(self.news):
            self.ownership.believe(*news)
        for peer, queue in self.queues.items():
            believed = indices(bounds(move for move, _ in self.ownership.of(peer)))
            assert sorted(set(believed) - self.done) == indices(bounds(queue))


TestRanges = Ranges.TestCase
TestRanges.settings = settings(stateful_step_count=25)


def test_a_holder_cannot_disown_what_has_come_back_to_it():
    ownership = Ownership(term=1)
    ownership.assign(Move(JOB.id, 0, 4, b"p", 3), True)
    ownership.disown(Move(JOB.id, 0, 4, b"p", 1))
    assert ownership.unheld(JOB.id, 0, 4) == []
    ownership.disown(Move(JOB.id, 1, 3, b"p", 3))
    assert ownership.unheld(JOB.id, 0, 4) == [(1, 3)]


def test_a_copy_from_an_earlier_term_is_known_as_replaced():
    old, ownership = Ownership(term=1).fresh_hop(), Ownership(term=2)
    ownership.assign(Move(JOB.id, 0, 4, b"p", ownership.fresh_hop()), True)
    [stale] = ownership.believe(Move(JOB.id, 2, 6, b"q", old + 9), True)
    assert stale == Move(JOB.id, 2, 4, b"q", old + 9)
    assert bounds(move for move, _ in ownership.of(b"q")) == [(4, 6)]
