"""Stand-ins for what the machines handle."""

from swimpool.p2p.wire import Member
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.ledger.entries import Job, Outcome, Result


def member(number, host=None):
    return Member(number.to_bytes(8), host or f"node{number}", str(number), ("10.0.0.1",), 4000)


def job(name, count=100):
    return Job(name.encode(), name, count, b"function", b"inputs", (b"function",))


def result(of, start, stop, body=b"", outcome=Outcome.RETURNED):
    return Result(of.id, start, stop, outcome, body, member(1).id, 0.1)


def indices(intervals):
    return [index for start, stop in intervals for index in range(start, stop)]


def bounds(ranges):
    return [(r.start, r.stop) for r in ranges]


def queue_of(*ranges):
    queue = RangeDeque()
    for queued in ranges:
        queue.push(queued)
    return queue
