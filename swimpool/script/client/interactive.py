"""A notebook's session in a shared run. It never ends the kernel, and holds it to no code."""

import atexit
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from dataclasses import replace
from typing import Any, TypeVar

from swimpool import notices, process
from swimpool.capture.calls import Block, call_keys
from swimpool.capture.capturer import key_of
from swimpool.capture.state.history import history
from swimpool.discovery.schedulers import Element
from swimpool.ipc.script_messages import Evict
from swimpool.script import notebook
from swimpool.script.channel import Channel
from swimpool.script.client.cells import Cells
from swimpool.script.client.interrupted import CellFutures, MapLog, MapLogs
from swimpool.script.configuring import Configuration
from swimpool.script.find_run import SharedRun, keep_children_out
from swimpool.script.peer_process import PeerProcess
from swimpool.script.replay.pinning import Pinning
from swimpool.script.replay.state import ReplayState
from swimpool.script.results import Sink
from swimpool.script.routing import Account, Piece
from swimpool.script.run_session import RunSession
from swimpool.script.session import Session
from swimpool.settings import Settings
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.ids import blob_id
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Outcome, Span
from swimpool.stealing.protocol.client import Finish, Lead
from swimpool.stealing.replay import Plan, Replay, content_of
from swimpool.stealing.resources import Needs
from swimpool.store.resuming import quote
from swimpool.store.terms import Terms
from swimpool.text import counted, shown_path

EXPLAIN_AFTER_S = 10.0  # longer than the lease of a seed that has vanished
LEAVING_S = 1.0
QUIET_WAIT_S = 5.0  # a longer wait at a shutdown gets a message

# Every notebook has this for its code, and so carries on the launch of the last in its folder.
_NO_CODE = (("__main__", blob_id(b"typed")),)
# By run, what this kernel had asked for when it finished that run. See `Cells.asked_in`.
_asked_of_finished: dict[str, dict[bytes, int | None]] = {}

T = TypeVar("T")


class InteractiveSession(RunSession):
    def __init__(self, run: SharedRun, element: Element | None, settings: Settings) -> None:
        super().__init__(run, settings)
        pinning, channel = self._start_peer(element)
        Session.__init__(self, channel)
        self._maps = MapLogs()
        self._futures = CellFutures()
        self._made_by: dict[str, Account] = {}  # the last pool that each typed line has made
        self._has_failures = False
        self._captured_in: int | None = None  # the execution that has last captured a function
        lead = self._wait_to_lead()
        notices.record_by(channel.send)
        self.code = pinning.code
        self._state = ReplayState((e for e in lead.recorded if e.lasting), self.code, channel.send)
        self._replay = Replay(lead.jobs, call_keys)
        asked_in = _asked_of_finished.pop(run.name, {})
        self._cells = Cells(lead.jobs, self._state.records, self._replay, channel, asked_in)
        self._lead = Lead(lead.term, (), (), lead.launch)
        self.launch = replace(pinning.begin_unpinned(lead, self._state), refresh=self._refresh)
        self._mode.begin(lead.term, first_of_launch=False)
        self._mode.abandon()  # the cells' output stays in the cells
        atexit.register(self._at_exit)
        notebook.after_each_cell(self._futures.after_cell)
        pending = sum(job.pending for job in lead.jobs)
        process.say(
            f"the run is in {shown_path(run.name)}"
            + f", and still at work on {counted(pending, 'call')}" * bool(pending)
        )

    def open_account(self) -> Account:
        account = self._made_by[notebook.typed_line()] = super().open_account()
        return account

    def future_for(self, name: str, block: Block, needs: Needs | None, new: Future[T]) -> Future[T]:
        if notebook.execution() is None:
            return new
        if earlier := self._futures.take(call := (content_of(block), needs)):
            self._cells.tell(name, f"the calls of {name} from the interrupted cell are taken up")
        self._futures.add(call, earlier or new)
        return earlier or new

    def submit(
        self, account: Account, name: str, block: Block, needs: Needs | None, sink: Sink, at: int
    ) -> list[Span]:
        content, log = content_of(block), self._maps.of(sink)
        with _interrupts_deferred():
            pieces: list[Piece] = []
            if log and (earlier := self._maps.take_block(content)):
                self._cells.tell(name, f"the interrupted map of {name} goes on from where it was")
                self._maps.expect(log, earlier[1])
                pieces = self._take_up(*earlier, account, needs, sink, at)
            else:
                self._cancel_and_wait(self._maps.take_unwanted())
                self._cells.drop_edited_calls(name, block.function_key)
            taken = IntervalSet((offset, offset + b - a) for _, a, b, offset in pieces)
            for start, stop in taken.gaps(0, block.count):
                part = block if stop - start == block.count else block.subset(range(start, stop))
                plan = self._plan(name, part, needs)
                if log:
                    self._maps.expect(log, plan.pieces)
                self._send(account, plan, part.count, sink, at + start)
                pieces += [(job, a, b, start + offset) for job, a, b, offset in plan.pieces]
            if log:
                log.add_block(content, pieces)
        return _spans_of(pieces)

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        self.code.refresh()
        salt = self._cells.salt_of_once(key_of(fn, args, kwargs, self.code))
        return self._state.once(fn, args, kwargs, salt)

    def abandon(self, sink: Sink, spans: list[Span], *, interrupted: bool) -> None:
        if self._maps.on_end(sink, interrupted=interrupted):
            process.say(
                "the map's calls go on, and the same pool.map(...) returns them. Those that have "
                "not started are dropped as soon as you submit other work, or shut the pool down."
            )
        else:
            super().abandon(sink, spans, interrupted=interrupted)

    def interrupt(self) -> None:
        """It ends the wait, and nothing else."""

    def finish(self, account: Account) -> None:
        self._cancel_and_wait(self._maps.take_unwanted())
        if not self.wait(account, QUIET_WAIT_S):
            process.say(
                f"waiting for the pool's {counted(account.calls_out, 'call')}. "
                "pool.shutdown(cancel_futures=True) drops those that have not started."
            )
        super().finish(account)

    def after_shutdown(self, cancelled: bool) -> None:
        """A client's last pool ends the run, which frees its elements."""
        summary = self.channel.survey().summary if self._drives_peers else None
        if summary is None:
            return
        stop = f"This ends it: swimpool stop {quote(self.run.name)}"
        # The pool of a cell that was run again may live on in IPython's history of outputs.
        current = self._made_by.values()
        if any(a.calls_out or (not a.closed and a in current) for a in self._accounts):
            process.say(f"the run goes on, since another of its pools is open. {stop}")
        elif summary.pending and not cancelled:
            calls = counted(summary.pending, "call")
            process.say(f"the run goes on, for {calls} of an earlier kernel. {stop}")
        else:
            self._finish()

    # Starting and ending.

    @property
    def _drives_peers(self) -> bool:
        return self.has_launched or not self.settings.works_here

    def _start_peer(self, element: Element | None) -> tuple[Pinning, Channel]:
        """The variables that it sets are for the peer alone, since other runs may follow."""
        configuration, environment = Configuration(self.run, element, self.settings), {**os.environ}
        try:
            keep_children_out(self.run, element)
            pinning, self.secret = Pinning(self._mode.directory), self._mode.prepare()
            command = "", os.getcwd()
            configure = configuration.message(
                self.secret, _NO_CODE, command, quiet=True, interactive=True
            )
            peer = PeerProcess.start(self._mode.peer_fds, shared=True, apart=True)
        except BaseException:
            self._mode.abandon()
            raise
        finally:
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)
        channel = Channel(peer)
        channel.send(configure)
        return pinning, channel

    def _wait_to_lead(self) -> Lead:
        with process.signals_held():  # our threads must leave them to the main one, to wake it
            self.start()
        try:
            if not self._decided.wait(EXPLAIN_AFTER_S):
                claim = Terms(self._mode.directory).latest() if self._mode.directory else None
                process.say(
                    f"waiting to be the seed of {self.run.name}"
                    + (f", whose last one is peer {claim.seed}" if claim else "")
                    + ". If another notebook or a script has it open, end that, or interrupt this "
                    "and name another run."
                )
                self._decided.wait()
            if self._lead is None:
                raise OSError(self._why_closed())
        except BaseException:
            self.channel.hang_up()
            self._mode.abandon()
            raise
        return self._lead

    def _why_closed(self) -> str:
        if self._farewell is None:
            return "this pool's peer process has died"
        if self._farewell.parting is ExitReason.EVICTED:
            return self._farewell.error or "this pool has left the run, which goes on without it"
        return self._farewell.error or f"the run {self.run.name} has ended"

    def _on_close(self, status: int) -> None:
        cause = self._why_closed().removesuffix(".")
        self._break(BrokenExecutor(f"{cause}. A new Pool for that run has its finished calls."))
        self._decided.set()

    def _finish(self) -> None:
        self._mode.before_finish()
        if self._end_run(Finish(Ending.FINISHED)) is ExitReason.ENDED_HERE:
            _asked_of_finished[self.run.name] = self._cells.asked_in
            self._mode.after_end(finished=True)

    def _at_exit(self) -> None:
        if self.forked or self.channel.closed.is_set():
            return
        if self._drives_peers or any(account.calls_out for account in self._accounts):
            self.channel.send(Evict(signal.SIGTERM))
            self.channel.closed.wait(LEAVING_S)
        else:
            self._finish()

    # Calls.

    def _refresh(self) -> None:
        """After a failure the user may have mended the hosts, as by installing a package."""
        self.code.refresh()
        execution = notebook.execution()
        if self._has_failures and (execution is None or execution != self._captured_in):
            self._has_failures = False
            history.begin_edition()
        self._captured_in = execution

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        self._name(name, block)
        with self._planning:
            if plan := self._cells.plan_if_rerun(name, block, needs):
                return plan
        self._cells.tell_of_reuse(name, plan := super()._plan(name, block, needs))
        return plan

    def _deliver(self, accepted: Accepted) -> None:
        self._has_failures |= accepted.result.outcome is not Outcome.RETURNED
        self._maps.on_result(accepted)
        super()._deliver(accepted)

    def _cancel_and_wait(self, spans: list[Span]) -> None:
        with self.cancelling:
            self.cancel(spans, wait=True)

    def _take_up(
        self,
        earlier: MapLog,
        pieces: list[Piece],
        account: Account,
        needs: Needs | None,
        sink: Sink,
        at: int,
    ) -> list[Piece]:
        """Gives a map those calls of an interrupted one that are done or under way."""
        self._cancel_and_wait(_spans_of([piece for piece in pieces if piece[0].needs != needs]))
        found: list[Piece] = []
        with self._lock:
            self.check(account)
            for job, start, stop, offset in pieces:
                under_way = self._move_calls(Span(job.id, start, stop), account)
                over = IntervalSet(under_way.gaps(start, stop))
                results = list(earlier.results(job.id, over))
                done = IntervalSet(part for accepted in results for part in accepted.parts)
                account.calls_out += len(done)
                self.tally.add(len(done))
                taken = [(job, a, b, offset + a - start) for a, b in (*under_way, *done)]
                self._add_routes(account, taken, sink, at)
                for accepted in results:
                    self._deliver(accepted)
                found += taken
        return found

    def _move_calls(self, span: Span, account: Account) -> IntervalSet:
        """Those that have no result yet count for this account from now on."""
        known = self._routes.get(span.job)
        routes = known[1].within(span.start, span.stop) if known else []
        for start, stop, route in routes:
            route.account.calls_out -= stop - start
            account.calls_out += stop - start
        self._settled.notify_all()
        return IntervalSet((start, stop) for start, stop, _ in routes)


def _spans_of(pieces: list[Piece]) -> list[Span]:
    return [Span(job.id, start, stop) for job, start, stop, _ in pieces]


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Or a call could be counted and never sent. A second interrupt is not deferred."""
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[bool] = []

    def defer(*_: object) -> None:
        caught.append(True)
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if caught:
        signal.raise_signal(signal.SIGINT)
