"""All the calls that are queued on a peer: one deque for each size and depth.

So no size hides another. A waiting call's worker takes that call's children, which finishes what
has been begun. Thieves take the shallowest calls, which are likely to hold the most work, and so do
idle workers, unless calls have sizes, or one waits without running its own children.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TypeAlias

from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.ranges import Demand, Range
from swimpool.stealing.resources import PLAIN, Size
from swimpool.stealing.settings import STEALING

_Kind: TypeAlias = tuple[Size, bool, int] | None  # whether hosts are preferred, and the depth


class RunQueue:
    def __init__(self, host: str) -> None:
        self._host = host
        self._deques: dict[_Kind, RangeDeque] = {}  # in the order of their turns
        self._turn: tuple[RangeDeque, int] | None = None  # it ends when so many are taken

    def __iter__(self) -> Iterator[Range]:
        for deque in self._deques.values():
            yield from deque

    @property
    def calls(self) -> int:
        calls = 0
        for deque in self._deques.values():
            calls += deque.calls
        return calls

    def of_job(self, job: JobId) -> list[Range]:
        return [queued for deque in self._deques.values() for queued in deque.of_job(job)]

    def push(self, new: Range, *, front: bool = False) -> None:
        deque = self._deques.get(kind := _kind_of(new.job))
        if deque is None:
            deque = self._deques[kind] = RangeDeque(new.job.size, self._host, new.job.depth)
        deque.push(new, front=front)
        if not self._turn and len(self._deques) > 1:
            self.in_turn()

    def deque_of(self, job: Job) -> RangeDeque | None:
        return self._deques.get(_kind_of(job))

    def take_first(self, queued: Range) -> Range:
        """Removes the first call of this very range, and no other copy of it."""
        return self._deques[_kind_of(queued.job)].take(queued, 1)

    def remove(self, job: JobId, start: int, stop: int, max_hop: int | None = None) -> list[Range]:
        """Removes every copy of these calls. The seed may have granted them here more than once."""
        deques = self._deques.values()
        return [part for deque in deques for part in deque.remove(job, start, stop, max_hop)]

    def in_turn(self, *, deepest_first: bool = True) -> list[RangeDeque]:
        """The deques in the order in which workers should take from them.

        The first goes to the back once as many calls have been taken as it had when its turn
        began. So like calls run together, and an endless supply of one size starves no other.
        """
        if len(self._deques) > 1:
            self._deques = {kind: deque for kind, deque in self._deques.items() if deque.calls}
        if len(self._deques) > 1:
            kind, first = next(iter(self._deques.items()))
            if self._turn and self._turn[0] is first and first.taken >= self._turn[1]:
                self._deques[kind] = self._deques.pop(kind)
                first = next(iter(self._deques.values()))
            if not self._turn or self._turn[0] is not first:
                self._turn = first, first.taken + first.calls
            # Or else new parents would take the memory and GPUs that children wait for.
            deepest_first = deepest_first or any(d.size != PLAIN for d in self._deques.values())
            return sorted(self._deques.values(), key=attrgetter("depth"), reverse=deepest_first)
        self._turn = None
        return list(self._deques.values())

    def has_work_for(self, demand: Demand) -> bool:
        return any(deque.has_work_for(demand) for deque in self._deques.values())

    def steal(
        self, demand: Demand, anywhere: bool, shares: int, portion: Callable[[Job], int]
    ) -> list[Range]:
        """Calls that prefer the thief's host, or else no host, or else (if `anywhere`) any."""
        # What the fewest peers can run goes first.
        deques = sorted(self._deques.items(), key=lambda item: _rarity(item[1]), reverse=True)
        host_bound = [deque for kind, deque in deques if kind and kind[1]]
        for deque in host_bound:
            if stolen := deque.steal_local(demand, STEALING.local_shares):
                return stolen
        for _, deque in deques:
            if deque.calls and deque not in host_bound:
                stolen = deque.steal_front(demand, portion(deque.front().job))
                if stolen := stolen or deque.steal_share(demand, shares):
                    return stolen
        for deque in host_bound if anywhere else ():
            if stolen := deque.steal_share(demand, STEALING.remote_shares):
                return stolen
        return []


def _kind_of(job: Job) -> _Kind:
    needs = job.needs
    if (needs and (needs.hosts or needs.size != PLAIN)) or (job.origin and job.origin.depth):
        return job.size, bool(job.hosts), job.depth
    return None


def _rarity(deque: RangeDeque) -> tuple[float, ...]:
    size = deque.size
    return size.gpus or 0, size.cpus, size.memory_bytes, size.duration_s, -deque.depth
