"""The orphans that cannot be placed now, grouped so that any number are cheap to look at again.

Jobs of one function and size mostly wait for the same thing. So each look takes only a sample of a
group, in turn, and the rest only if some of the sample could go.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.resources import Size

SAMPLE_JOBS = 32


@dataclass(slots=True)
class _Group:
    jobs: OrderedDict[JobId, int] = field(default_factory=OrderedDict)  # and their calls
    calls: int = 0
    lacks_only_time: bool = False


class HeldBack:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, Size], _Group] = {}
        self._group_of: dict[JobId, _Group] = {}
        self._children: dict[JobId, None] = {}
        self.calls = 0

    @property
    def children(self) -> Iterable[JobId]:
        return self._children

    @property
    def calls_short_of_time(self) -> int:
        return sum(group.calls for group in self._groups.values() if group.lacks_only_time)

    def add(self, job: Job, calls: int, *, lacks_only_time: bool = False) -> None:
        group = self._groups.get(key := (job.name, job.size))
        if group is None:
            group = self._groups[key] = _Group()
        self._group_of[job.id] = group
        group.jobs[job.id] = group.jobs.get(job.id, 0) + calls
        group.calls += calls
        group.lacks_only_time |= lacks_only_time
        self.calls += calls
        if job.parent:
            self._children[job.id] = None

    def discard(self, job: JobId) -> None:
        if group := self._group_of.pop(job, None):
            calls = group.jobs.pop(job)
            group.calls -= calls
            self.calls -= calls
            self._children.pop(job, None)

    def look_again(self, place: Callable[[JobId], None], *, at_all: bool) -> None:
        """`place` discards a job, and adds again whatever must wait on."""
        for key, group in list(self._groups.items()):
            calls, rest = group.calls, len(group.jobs) - SAMPLE_JOBS
            group.lacks_only_time = False
            for job in list(islice(group.jobs, SAMPLE_JOBS)):
                place(job)
            if rest > 0 and (at_all or group.calls != calls):
                for job in list(islice(group.jobs, rest)):
                    place(job)
            if not group.jobs:
                del self._groups[key]
