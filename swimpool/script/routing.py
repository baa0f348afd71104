"""Tracks the calls that a script, or a call, has submitted, and routes their results to sinks."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from swimpool.capture.calls import Block
from swimpool.p2p.record import record
from swimpool.script.progress import Tally
from swimpool.script.results import LazyResult, Sink
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalMap
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Job, Place, Span, Voided
from swimpool.stealing.replay import Order, Plan
from swimpool.stealing.resources import Needs
from swimpool.store.directory import RunDirectory

T = TypeVar("T")
Piece: TypeAlias = tuple[Job, int, int, int]  # of a `Plan`


@dataclass(slots=True, eq=False)
class Account:
    """One pool's share of a session."""

    calls_out: int = 0
    closed: bool = False
    is_whole_pool: bool = True  # false for the account under which a `Stage` sends its call
    stages: dict[Sink, dict[Any, None]] = field(default_factory=dict)  # unfinished, by their sink

    @property
    def settled(self) -> bool:
        return self.closed and not self.calls_out


@record
class _Route:
    sink: Sink
    shift: int  # from the index in the job to the index in the sink
    account: Account


class Routing(ABC):
    directory: RunDirectory | None = None  # where large results can stay
    sends_references = False  # all workers see that directory
    has_fingerprints = False

    def __init__(self) -> None:
        self.tally = Tally()
        self.has_stages = False
        self.stages_sent = 0
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a finalizer may cancel calls at any moment
        self._settled = threading.Condition(self._lock)
        # Held from asking to cancel until the answer is noted. Otherwise "not withdrawn" might
        # mean that another thread's request, as yet unanswered, did it.
        self.cancelling = threading.RLock()
        self._routes: dict[JobId, tuple[Job, IntervalMap[_Route]]] = {}
        self._broken: BaseException | None = None
        self._over = False  # the session is broken, and every sink has been told

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def check(self, account: Account) -> None:
        if self.forked:
            raise RuntimeError("a pool cannot be used in a forked child; make a new one there")
        if account.closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._broken:
            raise BrokenExecutor(*self._broken.args)

    def submit(
        self, account: Account, name: str, block: Block, needs: Needs | None, sink: Sink, at: int
    ) -> list[Span]:
        """Sends a block, whose results go to `sink` from index `at` on. Returns its calls."""
        return self._send(account, self._plan(name, block, needs), block.count, sink, at)

    def submit_again(
        self, account: Account, job: Job, block: Block, sink: Sink, at: int
    ) -> list[Span]:
        """Sends a job of one call whose result has been voided, with its inputs as they are now."""
        job = replace(job, function=block.function, inputs=block.inputs, blobs=tuple(block.blobs))
        return self._send(account, Plan(Order(job, block.blobs), [(job, 0, 1, 0)]), 1, sink, at)

    def reserve(self, account: Account) -> None:
        """Counts a stage as an unfinished call of the account, until `release`."""
        with self._lock:
            self.check(account)
            account.calls_out += 1
            self.has_stages = True

    def release(self, account: Account) -> None:
        self._settle(account, 1, is_tallied=False)

    def future_for(self, name: str, block: Block, needs: Needs | None, new: Future[T]) -> Future[T]:
        """`new`, or else an earlier future that stands for this call, and makes it needless."""
        return new

    def abandon(self, sink: Sink, spans: list[Span], *, interrupted: bool) -> None:
        """Nobody reads the rest of a map."""
        self.cancel(spans, wait=False)

    @abstractmethod
    def serve(
        self, is_done: Callable[[], bool], child: Callable[[], Span | None], *, is_timed: bool
    ) -> None:
        """Comes before each wait for results."""

    @abstractmethod
    def cancel(self, spans: Iterable[Span], *, wait: bool) -> None:
        """Withdraws those that have not started. Their sinks are told."""

    @abstractmethod
    def abort(self, spans: Iterable[Span]) -> None:
        """Withdraws those that have no result, and ends any that are running."""

    @abstractmethod
    def void(self, voided: Voided) -> None: ...

    @property
    @abstractmethod
    def in_callback(self) -> bool:
        """Whether this thread delivers the results, and so cannot wait for one."""

    def wait(self, account: Account, timeout_s: float | None = None) -> bool:
        """Returns whether the account's calls are all over."""
        with self._settled:
            return self._settled.wait_for(lambda: not account.calls_out or self._over, timeout_s)

    def calls_of(self, account: Account) -> list[tuple[Span, Sink]]:
        with self._lock:
            return [
                (Span(job_id, start, stop), route.sink)
                for job_id, (_, routes) in list(self._routes.items())
                for start, stop, route in routes
                if route.account is account
            ]

    @abstractmethod
    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan: ...

    @abstractmethod
    def _post(self, plan: Plan, spans: list[Span], is_alone: bool) -> None:
        """If it `is_alone`, no other calls are likely to follow soon."""

    @abstractmethod
    def _on_settled(self, account: Account) -> None:
        """A closed account's last call is over."""

    def _awaited(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        """Those whose jobs still lack a result. A forked child awaits none."""
        return () if self.forked else tuple(span for span in spans if span.job in self._routes)

    def _read_body(self, place: Place) -> bytes:
        from swimpool.store.ledger_reader import read_body

        assert self.directory
        return read_body(self.directory, place)

    def _send(self, account: Account, plan: Plan, calls: int, sink: Sink, at: int) -> list[Span]:
        with self._lock:
            self.check(account)
            account.calls_out += calls
            self.tally.add(calls)
            spans = self._add_routes(account, plan.pieces, sink, at)
            self._post(plan, spans, account.calls_out == 1 and account.is_whole_pool)
        return spans

    def _add_routes(self, account: Account, pieces: list[Piece], sink: Sink, at: int) -> list[Span]:
        spans = []
        for job, start, stop, offset in pieces:
            known = self._routes.get(job.id)
            if known is None:
                known = self._routes[job.id] = job, IntervalMap()
            known[1].set(start, stop, _Route(sink, at + offset - start, account))
            spans.append(Span(job.id, start, stop))
        return spans

    def _deliver(self, accepted: Accepted) -> None:
        job_id = accepted.result.job
        if (known := self._routes.get(job_id)) is None:  # another thread of a call has aborted it
            return
        arrival = LazyResult(known[0], accepted, self._read_body, self.directory)
        for part in accepted.parts:
            for start, stop, route in self._take_routes(job_id, *part):
                route.sink.arrived(start + route.shift, arrival, start, stop)
                self._settle(route.account, stop - start)

    def _withdraw(self, span: Span) -> None:
        for start, stop, route in self._take_routes(span.job, span.start, span.stop):
            route.sink.withdrawn(start + route.shift, stop - start)
            self._settle(route.account, stop - start)

    def _break(self, error: BaseException) -> None:
        with self._lock:
            self._broken = self._broken or error
            routes, self._routes = self._routes, {}
        for _, of_job in routes.values():
            for start, stop, route in of_job:
                route.sink.broke(BrokenExecutor(*self._broken.args))
                self._settle(route.account, stop - start)
        with self._lock:
            self.tally.close()
            self._over = True  # an interrupted `submit` may have counted calls that have no route
            self._settled.notify_all()

    def _take_routes(self, job_id: JobId, start: int, stop: int) -> list[tuple[int, int, _Route]]:
        with self._lock:
            if job_id not in self._routes:
                return []
            routes = self._routes[job_id][1]
            taken = routes.remove(start, stop)
            if not routes:
                del self._routes[job_id]
        return taken

    def _settle(self, account: Account, calls: int, *, is_tallied: bool = True) -> None:
        with self._lock:
            account.calls_out -= calls
            if is_tallied:
                self.tally.settle(calls)
            if not account.calls_out:
                self._settled.notify_all()
                if account.closed:
                    self._on_settled(account)
