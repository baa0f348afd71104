"""How many calls go into a chunk."""

from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.settings import EXECUTION, STEALING, Timing
from tests.stealing.parts import job, queue_of

JOB = job("a", 40)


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
