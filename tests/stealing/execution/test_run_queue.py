"""Calls of several sizes that wait on one peer."""

from dataclasses import replace

from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.protocol.ranges import Demand, Range
from swimpool.stealing.resources import Capacity, Needs, Size
from tests.stealing.parts import job


def test_an_endless_supply_of_small_calls_does_not_starve_a_large_one():
    def queued(name, size):
        return Range(replace(job(name, 1), needs=Needs(size)), 0, 1, 1)

    queue = RunQueue("")
    for number in range(5):
        queue.push(queued(f"early {number}", Size()))
    queue.push(queued("large", Size(8)))
    order = []
    for number in range(7):
        first = queue.in_turn()[0]
        order.append(first.take(first.front(), 1).job.name)
        queue.push(queued(f"late {number}", Size()))
    assert order[5:] == ["large", "late 0"]


def test_a_thief_takes_only_what_it_has_room_and_time_for():
    queue = RunQueue("")
    sizes = {"long": Size(duration_s=60.0), "wide": Size(4), "heavy": Size(1, None, 1 << 30)}
    for name, size in sizes.items():
        queue.push(Range(replace(job(name), needs=Needs(size)), 0, 100, 1))
    assert not queue.has_work_for(Demand(b"p", capacity=Capacity(2, 0, 1 << 20, 59.0)))
    (stolen,) = queue.steal(
        Demand(b"p", capacity=Capacity(2, 0, 1 << 20, 61.0)), True, 2, lambda _: 0
    )
    assert (stolen.job.name, len(stolen)) == ("long", 50)
