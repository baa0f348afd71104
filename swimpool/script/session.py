"""Tracks the calls that a script has sent to its peer, and routes their results to sinks."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeAlias, TypeVar

from swimpool.capture.calls import Block
from swimpool.capture.describing import describe_call
from swimpool.ipc.script_messages import Farewell, ToScript
from swimpool.script.channel import Channel
from swimpool.script.outputs import private_output
from swimpool.script.progress import Tally
from swimpool.script.results import LazyResult, Sink
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalMap
from swimpool.stealing.ledger.entries import Job, Place, Span
from swimpool.stealing.ledger.state import Accepted
from swimpool.stealing.protocol.client import Answer, Cancel, Deliver, Described, Overdue, Running
from swimpool.stealing.replay import Plan, whole_plan
from swimpool.stealing.resources import Needs

T = TypeVar("T")
Piece: TypeAlias = tuple[Job, int, int, int]  # of a `Plan`


@dataclass(slots=True, eq=False)
class Account:
    """One pool's share of a session."""

    calls_out: int = 0
    closed: bool = False

    @property
    def settled(self) -> bool:
        return self.closed and not self.calls_out


@dataclass(frozen=True, slots=True)
class _Route:
    sink: Sink
    shift: int  # from the index in the job to the index in the sink
    account: Account


class Session:
    """The session of a private run, which has one pool. `RunSession` extends it."""

    failure = ""  # set it to make the run count as failed when the script exits
    exit_code: object = None  # of a SystemExit that passed through a `with`

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.tally = Tally()
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a finalizer may cancel calls at any moment
        self._settled = threading.Condition(self._lock)
        # Held from asking to cancel until the answer is noted. Otherwise "not withdrawn" might
        # mean that another thread's request, as yet unanswered, did it.
        self.cancelling = threading.RLock()
        self._routes: dict[JobId, tuple[Job, IntervalMap[_Route]]] = {}
        self._numbers = itertools.count()
        self._broken: BaseException | None = None
        self._cause = ""  # why the peer cannot work, if it has said so
        self._over = False  # the session is broken, and every sink has been told

    def start(self) -> None:
        self.channel.start(self._on_message, self._on_answer, self._on_close)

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

    def future_for(self, name: str, block: Block, needs: Needs | None, new: Future[T]) -> Future[T]:
        """`new`, or else an earlier future that stands for this call, and makes it needless."""
        return new

    def abandon(self, sink: Sink, spans: list[Span], *, interrupted: bool) -> None:
        """Nobody reads the rest of a map."""
        self.cancel(spans, wait=False)

    def cancel(self, spans: Iterable[Span], *, wait: bool) -> None:
        """Withdraws those that have not started. Their sinks are told."""
        spans = tuple(span for span in spans if span.job in self._routes)
        if spans and not self.forked:
            request = Cancel(self.channel.token(), spans)
            if wait:
                self.channel.ask(request.token, request)
            else:
                self.channel.send(request)

    def calls_of(self, account: Account) -> list[tuple[Span, Sink]]:
        with self._lock:
            return [
                (Span(job_id, start, stop), route.sink)
                for job_id, (_, routes) in list(self._routes.items())
                for start, stop, route in routes
                if route.account is account
            ]

    def close(self, account: Account) -> None:
        with self._lock:
            account.closed = True
            if not account.calls_out:
                self._on_settled(account)

    def wait(self, account: Account, timeout_s: float | None = None) -> bool:
        """Returns whether the account's calls are all over."""
        with self._settled:
            return self._settled.wait_for(lambda: not account.calls_out or self._over, timeout_s)

    def finish(self, account: Account) -> None:
        """Waits for the calls of a closed pool, and then for its processes."""
        try:
            self.wait(account)
            self._join_peer()
        except KeyboardInterrupt:
            self.interrupt()
            raise

    def after_shutdown(self, cancelled: bool) -> None:
        """A pool has been shut down on purpose, and its calls are over."""

    def interrupt(self) -> None:
        """Ctrl-C: ends the running calls too."""
        self._broken = BrokenExecutor("the pool was interrupted")
        self.channel.hang_up()
        self.channel.join()

    def give_up(self, account: Account) -> None:
        """Nobody waits for the calls of this closed pool that are still running."""
        self._broken = BrokenExecutor("the pool was terminated")
        self.channel.hang_up()
        if not self.channel.in_callback:
            self.channel.join()

    def catch_up(self) -> None:
        """Returns once every result that the ledger has for the calls so far has arrived."""

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        return fn(*args, **kwargs)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        """Like `once`, but a new launch computes it anew."""
        return compute()

    def output(self, name: PurePath) -> Path:
        return private_output(name)

    def _join_peer(self) -> None:
        self.channel.join()

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        return whole_plan(next(self._numbers).to_bytes(8), name, block, needs)

    def _send(self, account: Account, plan: Plan, calls: int, sink: Sink, at: int) -> list[Span]:
        with self._lock:
            self.check(account)
            account.calls_out += calls
            self.tally.add(calls)
            spans = self._add_routes(account, plan.pieces, sink, at)
            for span in spans:
                if not plan.order or span.job != plan.order.job.id:
                    self.channel.send(span)
            if plan.order and account.calls_out == 1:
                self.channel.send_alone(plan.order)
            elif plan.order:
                self.channel.send(plan.order)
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

    def _describe(self, job: Job, index: int) -> str:
        return describe_call(job.name, job.inputs, index)

    def _read_body(self, place: Place) -> bytes:
        raise AssertionError("a private run keeps nothing on disk")

    def _on_settled(self, account: Account) -> None:
        self.channel.hang_up()

    def _on_message(self, message: ToScript) -> None:
        if isinstance(message, Deliver):
            for accepted in message.results:
                self._deliver(accepted)
        elif isinstance(message, Running):
            span = message.span
            with self._lock:
                if known := self._routes.get(span.job):
                    for _, _, route in known[1].within(span.start, span.stop):
                        route.sink.started()
        elif isinstance(message, Overdue):
            self.tally.overdue = bool(message.calls)
            for call in message.calls:
                if known := self._routes.get(call.job):
                    self.channel.send(Described(call, self._describe(known[0], call.start)))
        elif isinstance(message, Farewell):
            self._cause = message.error

    def _deliver(self, accepted: Accepted) -> None:
        job_id = accepted.result.job
        arrival = LazyResult(self._routes[job_id][0], accepted, self._read_body)
        for part in accepted.parts:
            for start, stop, route in self._take_routes(job_id, *part):
                route.sink.arrived(start + route.shift, arrival, start, stop)
                self._settle(route.account, stop - start)

    def _on_answer(self, answer: Answer) -> None:
        for span in () if answer.jobs else answer.spans:
            if span.job not in self._routes:  # only an earlier script had asked for it
                continue
            for start, stop, route in self._take_routes(span.job, span.start, span.stop):
                route.sink.withdrawn(start + route.shift, stop - start)
                self._settle(route.account, stop - start)

    def _on_close(self, status: int) -> None:
        self._break(
            BrokenExecutor(
                self._cause
                or f"the pool's peer process has ended (status {status}); if it said why, that is "
                "on stderr. Make a new Pool."
            )
        )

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
            routes = self._routes[job_id][1]
            taken = routes.within(start, stop)
            routes.remove(start, stop)
            if not routes:
                del self._routes[job_id]
        return taken

    def _settle(self, account: Account, calls: int) -> None:
        with self._lock:
            account.calls_out -= calls
            self.tally.settle(calls)
            if not account.calls_out:
                self._settled.notify_all()
                if account.closed:
                    self._on_settled(account)
