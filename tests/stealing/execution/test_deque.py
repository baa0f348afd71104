"""What thieves and recalls take from a deque."""

from swimpool.stealing.protocol.ranges import Demand, Range
from tests.stealing.parts import bounds, job, queue_of

JOB = job("a", 40)


def test_a_thief_takes_the_back_half_one_hop_further():
    queue = queue_of(Range(JOB, 0, 4, 7), Range(job("b"), 0, 2, 7))
    stolen = queue.steal_share(Demand(b"p"))
    assert [(r.job.name, r.start, r.stop, r.hop) for r in stolen] == [
        ("a", 3, 4, 8),
        ("b", 0, 2, 8),
    ]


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
