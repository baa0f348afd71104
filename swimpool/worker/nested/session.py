"""One attempt at a call, as the submitter of its children.

Only a thread that waits reads the peer's socket. The call's own thread does so when it asks for a
result, and may lend the worker to that child meanwhile. Any other kind of waiting, as with a
timeout, a callback or in another thread, starts a listener that reads until no child is left.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from typing import Protocol

from swimpool import notices, process
from swimpool.capture.calls import Block
from swimpool.ipc.nesting_messages import AbortChildren, Message, Spawn, StopWaiting
from swimpool.ipc.worker_messages import Part
from swimpool.script.results import Sink
from swimpool.script.routing import Account, Routing
from swimpool.script.stages import stages_moving
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Span, Voided
from swimpool.stealing.replay import Lineages, Order, Plan
from swimpool.stealing.resources import Needs
from swimpool.stealing.settings import NESTING
from swimpool.store.bodies import reference_in
from swimpool.store.directory import RunDirectory

ASK_AGAIN_S = 0.01
ENDED = "the call that submitted this one has ended"


class Link(Protocol):
    """What a session needs of its worker."""

    def send(self, message: Message, /) -> None:
        """It goes with the next `flush` or `wait`, or else within a second."""

    def flush(self) -> None:
        """Not in a finalizer, nor under a lock that one may take."""

    def wait(self, child: Span | None, *, may_lend: bool) -> tuple[Accepted, ...]: ...

    def is_alone(self) -> bool:
        """Whether this is the call's own thread, and the call has no other, nor an alarm."""

    def step(self) -> int:
        """How far the call has got, by its checkpoints."""


class CallSession(Routing):
    def __init__(self, link: Link, part: Part, index: int, directory: RunDirectory | None) -> None:
        super().__init__()
        self.span = Span(part.job, index, index + 1)
        self.directory, self.sends_references = directory, directory is not None
        self.has_fingerprints = bool(part.function_key)
        self._link = link
        self._depth = part.depth
        self._lineages = Lineages(self.span, part.lineage, part.depth)
        self._last_blobs: Iterable[bytes] = ()  # the peer keeps these for the next child
        self._voided: dict[JobId, Voided] = {}
        self._unread: dict[JobId, Order] = {}  # behind a tunnel, a result on disk is no use
        self._arrivals = 0
        self._reading = threading.RLock()
        self._listener: threading.Thread | None = None
        self._is_closing = False

    def name(self, *parts: bytes) -> bytes:
        """A key for something that the call does, the same in each attempt."""
        with self._lock:
            return self._lineages.name(*parts, step=self._link.step())

    def serve(
        self, is_done: Callable[[], bool], child: Callable[[], Span | None], *, is_timed: bool
    ) -> None:
        if is_done():
            return
        is_listener = threading.current_thread() is self._listener
        with stages_moving():
            if not is_listener and (is_timed or self._listener or not self._link.is_alone()):
                self.listen()
                return
            with self._reading:
                while not is_done() and self._routes and not self._is_closing:
                    self._wait(None if is_listener else child())

    def listen(self) -> None:
        with self._lock:
            if self._listener is None and self._routes and not self._is_closing:
                self._listener = threading.Thread(target=self._listen, daemon=True)
                with process.signals_held():
                    self._listener.start()

    def close(self, *, has_returned: bool) -> None:
        """The call has ended. Its children that have not are aborted once its result counts."""
        with self._lock:
            self._is_closing, listener = True, self._listener
        while listener and listener.is_alive():  # it may be just about to wait
            self._link.send(StopWaiting(self.span))
            self._link.flush()
            listener.join(ASK_AGAIN_S)
        if has_returned and (left := [job.name for job, _ in list(self._routes.values())]):
            notices.warn(
                f"a call has returned without waiting for its calls of {left[0]}, so those that "
                "had not finished are ended. Wait for them, as with result() or pool.shutdown(), "
                "or else abort them."
            )
        self._break(BrokenExecutor(ENDED))

    def cancel(self, spans: Iterable[Span], *, wait: bool) -> None:
        """A call cannot know what has started without waiting, so this aborts them."""
        with self._lock:
            if spans := self._awaited(spans):
                self._link.send(AbortChildren(self.span, spans))
                for span in spans:
                    self._withdraw(span)
        if spans and wait:
            self._link.flush()

    def abort(self, spans: Iterable[Span]) -> None:
        self.cancel(spans, wait=True)

    def void(self, voided: Voided) -> None:
        self._voided[voided.span.job] = voided

    @property
    def in_callback(self) -> bool:
        return False  # a callback can wait here, since it then reads by itself

    def _send(self, account: Account, plan: Plan, calls: int, sink: Sink, at: int) -> list[Span]:
        spans = super()._send(account, plan, calls, sink, at)
        self._link.flush()
        return spans

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        if self._depth >= NESTING.max_depth:
            raise RecursionError(
                f"calls may be nested {NESTING.max_depth} deep, and this call of {name} would be "
                "deeper. Does the recursion ever end? If so, solve small cases without the pool."
            )
        with self._lock:
            return self._lineages.plan_child(name, block, needs, self._link.step())

    def _post(self, plan: Plan, spans: list[Span], is_alone: bool) -> None:
        assert plan.order
        self._spawn(plan.order, self._voided.pop(plan.order.job.id, None))
        if self.has_fingerprints and not self.directory:
            self._unread[plan.order.job.id] = plan.order

    def _on_settled(self, account: Account) -> None:
        """A call's account is never closed."""

    def _spawn(self, order: Order, voided: Voided | None) -> None:
        blobs = (Blob(*item) for item in order.blobs.items() if item[0] not in self._last_blobs)
        self._link.send(Spawn(order.job, tuple(blobs), voided))
        self._last_blobs = order.job.blobs

    def _listen(self) -> None:
        while True:
            with self._lock:
                if self._is_closing or not self._routes:
                    self._listener = None
                    return
            with self._reading:
                try:
                    if self._routes:
                        self._wait(None)
                except BaseException as error:  # or those that wait would do so for ever
                    self._break(BrokenExecutor(f"a call can no longer hear its peer: {error!r}"))

    def _wait(self, child: Span | None) -> None:
        results = self._link.wait(child, may_lend=child is not None)
        for accepted in results:
            result = accepted.result
            if result.job not in self._routes:  # it has been aborted
                continue
            if not self.directory and (result.place or reference_in(result.body)):
                with self._lock:
                    self._spawn(self._unread[result.job], result.voided())
                continue
            self._arrivals += 1
            self._deliver(Accepted(self._arrivals, result, accepted.parts))
            if result.job not in self._routes:
                self._unread.pop(result.job, None)
