"""Calls of one depth and size. Workers take from the front, thieves from the back."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from swimpool.stealing.ids import JobId
from swimpool.stealing.protocol.ranges import Demand, Range
from swimpool.stealing.resources import PLAIN, Size
from swimpool.stealing.settings import STEALING

MAX_GRANT_RANGES = 2048


class RangeDeque:
    """Ranges in the order of their jobs' arrival, and by index within a job.

    Those whose data is on `host` come before all others. Calls that have failed on another host
    come first in their job, since they show whether that host is sick.
    """

    def __init__(self, size: Size = PLAIN, host: str = "", depth: int = 0) -> None:
        self.size = size
        self.depth = depth
        self._host = host
        self._by_job: OrderedDict[JobId, list[Range]] = OrderedDict()
        self._hosts: dict[JobId, tuple[str, ...]] = {}  # of the jobs that prefer some
        self._by_host: dict[str, dict[JobId, None]] = {}
        self.calls = 0
        self.taken = 0

    def __iter__(self) -> Iterator[Range]:
        for ranges in self._by_job.values():
            yield from ranges

    def of_job(self, job: JobId) -> list[Range]:
        return self._by_job.get(job, [])

    def push(self, new: Range, *, front: bool = False) -> None:
        ranges = self._by_job.setdefault(new.job.id, [])
        ranges.append(new)
        if len(ranges) > 1:
            ranges.sort(key=lambda queued: (not queued.avoid_hosts, queued.start))
        elif hosts := new.job.hosts:
            self._hosts[new.job.id] = hosts
            for host in hosts:
                self._by_host.setdefault(host, {})[new.job.id] = None
        if front:
            self._by_job.move_to_end(new.job.id, last=False)
        self.calls += len(new)

    def front(self) -> Range:
        if self._by_host and (local := self._by_host.get(self._host)):
            return self._by_job[next(iter(local))][0]
        return next(iter(self._by_job.values()))[0]

    def take(self, queued: Range, calls: int) -> Range:
        """Removes at most `calls` from the start of a range. That uses up one of its `watch`."""
        self.taken += min(calls, len(queued))
        if calls >= len(queued):
            self._swap(queued, [])
            return queued
        cut = queued.start + calls
        rest = queued.part(cut, queued.stop)
        self._swap(queued, [replace(rest, watch=rest.watch - 1) if rest.watch else rest])
        return queued.part(queued.start, cut)

    def has_work_for(self, demand: Demand) -> bool:
        return self._suits(demand) and any(map(demand.takes, self))

    def steal_share(self, demand: Demand, shares: int = 2) -> list[Range]:
        """Removes 1/`shares` of the calls from the back, rounded up, and raises their hop."""
        return self._steal(demand, reversed(self._by_job.values()), -(-self.calls // shares))

    def steal_front(self, demand: Demand, calls_per_cpu: int) -> list[Range]:
        """Removes calls from the front instead, but at most half of all."""
        front = self.front()
        calls = min(calls_per_cpu * demand.capacity.cpus, len(front), -(-self.calls // 2))
        if not calls or not self._suits(demand) or not demand.takes(front):
            return []
        cut = front.start + calls
        self._swap(front, [front.part(cut, front.stop)] if cut < front.stop else [])
        return [replace(front, stop=cut, hop=front.hop + 1)]

    def steal_local(self, demand: Demand, shares: int) -> list[Range]:
        """A share of the calls whose data is on the thief's host."""
        jobs = [self._by_job[job] for job in reversed(self._by_host.get(demand.host, {}))]
        calls = sum(len(queued) for ranges in jobs for queued in ranges)
        return self._steal(demand, jobs, -(-calls // shares))

    def _suits(self, demand: Demand) -> bool:
        return demand.capacity.holds(self.size) and self.depth >= demand.least_depth

    def _steal(self, demand: Demand, jobs: Iterable[list[Range]], left: int) -> list[Range]:
        if not self._suits(demand):
            return []
        chosen: list[tuple[Range, int]] = []
        size = 0
        for queued in (r for ranges in jobs for r in reversed(ranges)):
            if not left or len(chosen) == MAX_GRANT_RANGES or size > STEALING.grant_bytes:
                break
            if demand.takes(queued):
                cut = max(queued.start, queued.stop - left)
                chosen.append((queued, cut))
                left -= queued.stop - cut
                size += len(queued.job.inputs)
        for queued, cut in chosen:
            self._swap(queued, [queued.part(queued.start, cut)] if cut > queued.start else [])
        return [replace(queued, start=cut, hop=queued.hop + 1) for queued, cut in chosen[::-1]]

    def remove(self, job: JobId, start: int, stop: int, max_hop: int | None = None) -> list[Range]:
        removed = []
        for queued in self.of_job(job)[:]:
            low, high = max(start, queued.start), min(stop, queued.stop)
            if low < high and (max_hop is None or queued.hop <= max_hop):
                ends = [(queued.start, low), (high, queued.stop)]
                self._swap(queued, [queued.part(a, b) for a, b in ends if a < b])
                removed.append(queued.part(low, high))
        return removed

    def _swap(self, old: Range, new: list[Range]) -> None:
        ranges = self._by_job[old.job.id]
        at = next(i for i, queued in enumerate(ranges) if queued is old)
        ranges[at : at + 1] = new
        self.calls += sum(map(len, new)) - len(old)
        if not ranges:
            del self._by_job[old.job.id]
            for host in self._hosts.pop(old.job.id, ()) if self._hosts else ():
                del self._by_host[host][old.job.id]
                if not self._by_host[host]:
                    del self._by_host[host]
