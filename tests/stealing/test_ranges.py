"""Deques, chunks, and the seed's belief of who holds what."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.execution.worker_state import GivenCalls
from swimpool.stealing.protocol.ranges import Demand, Move, Range
from swimpool.stealing.seed.ownership import Ownership
from swimpool.stealing.settings import EXECUTION, STEALING, Timing
from tests.stealing.parts import indices, job

JOB = job("a", 40)
PEERS = (b"p", b"q", b"r")


def queue_of(*ranges):
    queue = RangeDeque()
    for queued in ranges:
        queue.push(queued)
    return queue


def bounds(ranges):
    return [(r.start, r.stop) for r in ranges]


class Ranges(RuleBasedStateMachine):
    """Peers steal and run calls, and the seed hears of the thefts in any order."""

    def __init__(self):
        super().__init__()
        self.holders = Ownership(term=1)
        self.queues = {peer: RangeDeque() for peer in PEERS}
        self.done = set()
        self.news = []
        self.grant(PEERS[0], 0, JOB.count)

    def grant(self, peer, start, stop):
        granted = Range(JOB, start, stop, self.holders.fresh_hop())
        self.queues[peer].push(granted)
        self.holders.assign(granted.held_by(peer), True)

    @rule(pair=st.permutations(PEERS))
    def steal(self, pair):
        thief, victim = pair[:2]
        before = self.queues[victim].calls
        loot = self.queues[victim].steal_share(Demand(thief))
        assert sum(map(len, loot)) == (before + 1) // 2
        for stolen in loot:
            self.queues[thief].push(stolen)
            self.news += [(stolen.held_by(thief), own) for own in (True, False)]

    @rule(peer=st.sampled_from(PEERS), calls=st.integers(1, 4))
    def run(self, peer, calls):
        queue = self.queues[peer]
        if queue.calls:
            taken = queue.take(queue.front(), calls)
            self.done.update(range(taken.start, taken.stop))

    @precondition(lambda self: self.news)
    @rule(at=st.integers(0, 99))
    def hear(self, at):
        self.holders.believe(*self.news.pop(at % len(self.news)))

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

    def teardown(self):
        for news in reversed(self.news):
            self.holders.believe(*news)
        for peer, queue in self.queues.items():
            believed = indices(bounds(move for move, _ in self.holders.of(peer)))
            assert sorted(set(believed) - self.done) == indices(bounds(queue))


TestRanges = Ranges.TestCase
TestRanges.settings = settings(stateful_step_count=25)


def test_a_thief_takes_the_back_half_one_hop_further():
    queue = queue_of(Range(JOB, 0, 4, 7), Range(job("b"), 0, 2, 7))
    loot = queue.steal_share(Demand(b"p"))
    assert [(r.job.name, r.start, r.stop, r.hop) for r in loot] == [("a", 3, 4, 8), ("b", 0, 2, 8)]


def test_a_thief_leaves_what_it_cannot_load_or_must_avoid():
    queue = queue_of(Range(JOB, 0, 4, 1), Range(job("b"), 0, 1, 1, avoid=(b"p",)))
    picky = Demand(b"p", benched=(JOB.id,))
    assert not queue.has_work_for(picky)
    assert queue.steal_share(picky) == []
    assert queue.has_work_for(Demand(b"q", benched=(JOB.id,)))


def test_a_recall_spares_a_later_copy():
    queue = queue_of(Range(JOB, 0, 4, 1), Range(JOB, 4, 8, 5))
    assert bounds(queue.remove(JOB.id, 2, 6, max_hop=1)) == [(2, 4)]
    assert bounds(queue) == [(0, 2), (4, 8)]


def test_a_holder_cannot_disown_what_has_come_back_to_it():
    holders = Ownership(term=1)
    holders.assign(Move(JOB.id, 0, 4, b"p", 3), True)
    holders.disown(Move(JOB.id, 0, 4, b"p", 1))
    assert holders.unheld(JOB.id, 0, 4) == []
    holders.disown(Move(JOB.id, 1, 3, b"p", 3))
    assert holders.unheld(JOB.id, 0, 4) == [(1, 3)]


def test_a_copy_from_an_earlier_term_is_known_as_replaced():
    old, holders = Ownership(term=1).fresh_hop(), Ownership(term=2)
    holders.assign(Move(JOB.id, 0, 4, b"p", holders.fresh_hop()), True)
    [stale] = holders.believe(Move(JOB.id, 2, 6, b"q", old + 9), True)
    assert stale == Move(JOB.id, 2, 4, b"q", old + 9)
    assert bounds(move for move, _ in holders.of(b"q")) == [(4, 6)]


def cut(chunker, queue):
    return sum(map(len, chunker.cut(queue, queue.front(), lambda queued: True)))


def test_chunks_grow_with_measured_speed_and_shrink_at_once():
    chunker, queue = Chunker(1, Timing.brief_s), queue_of(Range(JOB, 0, 30, 1))
    assert cut(chunker, queue) == 1
    chunker.measure(JOB, 1, EXECUTION.chunk_s / 8)
    assert cut(chunker, queue) == 8
    chunker.measure(JOB, 1, EXECUTION.chunk_s * 2)
    assert cut(chunker, queue) == 1


def test_chunks_are_longer_while_plenty_is_left():
    chunker, queue = Chunker(1, Timing.brief_s), queue_of(Range(JOB, 0, 160, 1))
    chunker.measure(JOB, 1, EXECUTION.chunk_s / 8)
    sizes = [cut(chunker, queue) for _ in range(8)]
    assert (sizes[0], sizes[-1]) == (32, 8)
    assert sizes == sorted(sizes, reverse=True)


def test_a_chunk_leaves_the_other_workers_their_share():
    chunker = Chunker(4, Timing.brief_s)
    chunker.measure(JOB, 1000, EXECUTION.chunk_s)
    assert cut(chunker, queue_of(Range(JOB, 0, 40, 1))) == 10
    assert cut(chunker, queue_of(Range(JOB, 0, 40, 1, strikes=1))) == 1


def test_a_chunk_of_quick_calls_has_few_large_results():
    chunker = Chunker(1, Timing.brief_s)
    chunker.measure(JOB, 1, 1e-6, result_bytes=1 << 20)
    assert cut(chunker, queue_of(Range(JOB, 0, 1000, 1))) == 10


def test_only_calls_that_return_much_and_fast_are_handed_out_by_portions():
    chunker = Chunker(1, Timing.brief_s)
    for seconds, size, portion in (
        (0.01, STEALING.portion_bytes // 4, 4),
        (1e-6, 999, 0),
        (9, 1 << 20, 0),
    ):
        chunker.measure(JOB, 1, seconds, size)
        assert chunker.portion(JOB) == portion


def test_a_worker_gives_back_the_calls_from_a_serial_number_on():
    given = GivenCalls([Range(JOB, 0, 4, 1), Range(JOB, 20, 24, 1)])
    given.serial = 10
    assert bounds([given.pop_front(1)]) == [(0, 1)]
    assert bounds(given.pop_from(13)) == [(3, 4), (20, 24)]
    assert bounds([given.last_call()]) == [(2, 3)]
