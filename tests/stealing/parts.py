"""Stand-ins for what the machines handle."""

from swimpool.p2p.wire import Member
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.ids import blob_id
from swimpool.stealing.ledger.entries import Blob, Job, Occasion, Outcome, Result, Saved, Span


def member(number, host=None):
    return Member(number.to_bytes(8), host or f"node{number}", str(number), ("10.0.0.1",), 4000)


def job(name, count=100):
    return Job(name.encode(), name, count, b"function", b"inputs", (b"function",))


def result(of, start, stop, body=b"", outcome=Outcome.RETURNED):
    return Result(of.id, start, stop, outcome, body, member(1).id, 0.1)


def saved(of, steps, by=None, occasion=Occasion.ROUTINE, state=b"", **fields):
    """Of the job's first call."""
    blob = Blob(blob_id(state), state) if state else None
    return Saved(Span(of.id, 0, 1), (by or member(1)).id, occasion, steps, state=blob, **fields)


def indices(intervals):
    return [index for start, stop in intervals for index in range(start, stop)]


def bounds(ranges):
    return [(r.start, r.stop) for r in ranges]


def queue_of(*ranges):
    queue = RangeDeque()
    for queued in ranges:
        queue.push(queued)
    return queue
