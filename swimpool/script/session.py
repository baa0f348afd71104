"""A script's session with its peer: it sends calls and requests, and takes what comes back."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from pathlib import Path, PurePath
from typing import Any, TypeVar

from swimpool.capture.calls import Block
from swimpool.capture.describing import describe_call
from swimpool.ipc.script_messages import Farewell, ToScript
from swimpool.script.channel import Channel
from swimpool.script.outputs import private_output
from swimpool.script.routing import Account, Routing
from swimpool.stealing.ledger.entries import Job, Span, Voided
from swimpool.stealing.protocol.client import (
    Abort,
    Answer,
    Cancel,
    Deliver,
    Described,
    Overdue,
    Running,
)
from swimpool.stealing.replay import Plan, whole_plan
from swimpool.stealing.resources import Needs

T = TypeVar("T")


class Session(Routing):
    """The session of a private run, which has one pool. `RunSession` extends it."""

    failure = ""  # set it to make the run count as failed when the script exits
    exit_code: object = None  # of a SystemExit that passed through a `with`

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.channel = channel
        self._numbers = itertools.count()
        self._cause = ""  # why the peer cannot work, if it has said so

    def start(self) -> None:
        self.channel.start(self._on_message, self._on_answer, self._on_close)

    def serve(
        self, is_done: Callable[[], bool], child: Callable[[], Span | None], *, is_timed: bool
    ) -> None:
        """A thread delivers the results anyway."""

    def cancel(self, spans: Iterable[Span], *, wait: bool) -> None:
        if spans := self._awaited(spans):
            request = Cancel(self.channel.token(), spans)
            if wait:
                self.channel.ask(request.token, request)
            else:
                self.channel.send(request)

    def abort(self, spans: Iterable[Span]) -> None:
        if spans := self._awaited(spans):
            token = self.channel.token()
            self.channel.ask(token, Abort(token, spans))

    @property
    def in_callback(self) -> bool:
        return self.channel.in_callback

    def close(self, account: Account) -> None:
        with self._lock:
            account.closed = True
            if not account.calls_out:
                self._on_settled(account)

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

    def _post(self, plan: Plan, spans: list[Span], is_alone: bool) -> None:
        for span in spans:
            if not plan.order or span.job != plan.order.job.id:
                self.channel.send(span)
        if plan.order and is_alone:
            self.channel.send_alone(plan.order)
        elif plan.order:
            self.channel.send(plan.order)

    def void(self, voided: Voided) -> None:
        self.channel.send(voided)

    def _describe(self, job: Job, index: int) -> str:
        return describe_call(job.name, job.inputs, index)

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

    def _on_answer(self, answer: Answer) -> None:
        for span in () if answer.jobs else answer.spans:
            self._withdraw(span)

    def _on_close(self, status: int) -> None:
        self._break(
            BrokenExecutor(
                self._cause
                or f"the pool's peer process has ended (status {status}); if it said why, that is "
                "on stderr. Make a new Pool."
            )
        )
