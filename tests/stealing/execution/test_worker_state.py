"""What a peer knows of one of its workers."""

from swimpool.stealing.execution.worker_state import GivenCalls
from swimpool.stealing.protocol.ranges import Range
from tests.stealing.parts import bounds, job

JOB = job("a", 40)


def test_a_worker_gives_back_the_calls_from_a_serial_number_on():
    given = GivenCalls([Range(JOB, 0, 4, 1), Range(JOB, 20, 24, 1)])
    given.serial = 10
    assert bounds([given.pop_front(1)]) == [(0, 1)]
    assert bounds(given.pop_from(13)) == [(3, 4), (20, 24)]
    assert bounds([given.last_call()]) == [(2, 3)]
