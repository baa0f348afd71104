"""Connects a call that uses the pool with its worker."""

import contextvars
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from swimpool.capture.children import ChildCapturer
from swimpool.capture.loader import Loader
from swimpool.ipc.nesting_messages import GoOn, Message, Wait
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Span
from swimpool.store.directory import RunDirectory
from swimpool.worker.frame import Frame
from swimpool.worker.nested import lending
from swimpool.worker.nested.backend import NestedBackend
from swimpool.worker.nested.session import CallSession


@dataclass(eq=False)
class Parent:
    """It is the session's `Link`."""

    _frame: Frame
    _aside: Callable[[], AbstractContextManager[None]]  # within it, other calls may run
    _loader: Loader
    _capturer: ChildCapturer
    send: Callable[[Message], None]
    flush: Callable[[], None]
    _wait: Callable[[Wait], GoOn]

    def backend(self, directory: RunDirectory | None) -> NestedBackend:
        frame = self._frame
        session = CallSession(self, frame.part, frame.index, directory)
        return NestedBackend(session, self, self._capturer, dict(frame.past.remembered))

    def wait(self, child: Span | None, *, may_lend: bool) -> tuple[Accepted, ...]:
        self._frame.has_waited = True
        # A call that checkpoints catches warning signals, and its children would be caught too.
        if may_lend and not self._frame.attempt and lending.can_lend(self._capturer):
            with self._aside(), lending.lent(self._loader, self._capturer):
                return contextvars.copy_context().run(self._wait, Wait(child, True)).results
        return self._wait(Wait(child, False)).results

    def is_alone(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        has_alarm = signal.getitimer(signal.ITIMER_REAL)[0] > 0
        return is_main and threading.active_count() <= self._frame.threads and not has_alarm

    def step(self) -> int:
        attempt = self._frame.attempt
        return attempt.position if attempt else 0
