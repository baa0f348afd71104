"""A notebook's session in a shared run. It never ends the kernel, and holds it to no code.

The run outlasts the kernel. Jupyter interrupts a kernel before it restarts it, so an interrupt
withdraws nothing: the calls of an interrupted map go on until other work is submitted.
"""

import atexit
import contextlib
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from weakref import WeakKeyDictionary, WeakValueDictionary

from swimpool import notices, process
from swimpool.capture.calls import Block, call_keys
from swimpool.capture.pickling.values import dump_value
from swimpool.discovery.schedulers import Element
from swimpool.ipc.script_messages import Evict
from swimpool.script import notebook
from swimpool.script.channel import Channel
from swimpool.script.client.map_log import MapLog
from swimpool.script.configuring import Configuration
from swimpool.script.find_run import SharedRun, keep_children_out
from swimpool.script.mapping import Mapping
from swimpool.script.peer_process import PeerProcess
from swimpool.script.replay.pinning import Pinning
from swimpool.script.replay.state import ReplayState
from swimpool.script.results import Sink
from swimpool.script.run_session import RunSession
from swimpool.script.session import Account, Piece, Session
from swimpool.settings import Settings
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.ids import JobId, blob_id
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import Recorded, Span
from swimpool.stealing.ledger.state import Accepted
from swimpool.stealing.protocol.client import Cancel, Finish, KnownJob, Lead
from swimpool.stealing.replay import Plan, Replay, content_of
from swimpool.stealing.resources import UNLIMITED, Needs
from swimpool.store.resuming import quote
from swimpool.store.terms import Terms
from swimpool.text import counted, shown_path

RERUN_KEY = b"rerun:"  # then a block's content and number. The value has both.
MAX_INTERRUPTED_MAPS = 4
EXPLAIN_AFTER_S = 10.0  # longer than the lease of a seed that has vanished
LEAVING_S = 1.0

# Every notebook has this for its code, and so carries on the launch of the last in its folder.
_NO_CODE = (("__main__", blob_id(b"typed")),)


class InteractiveSession(RunSession):
    def __init__(self, run: SharedRun, element: Element | None, settings: Settings) -> None:
        super().__init__(run, settings)
        pinning = self._start_peer(element)
        lead = self._wait_to_lead()
        notices.record_by(self.channel.send)
        recorded = [entry for entry in lead.recorded if entry.lasting]
        self.code = pinning.code
        self._state = ReplayState(recorded, self.code, self.channel.send)
        self._replay = Replay(lead.jobs, call_keys)
        for content, repeats in self._state.records.under(RERUN_KEY).values():
            self._replay.supersede(content, repeats)
        self._lead = Lead(lead.term, (), (), lead.launch)
        self.launch = pinning.begin_unpinned(lead, self._state)
        self._mode.begin(lead.term, first_of_launch=False)
        self._mode.abandon()  # the cells' output stays in the cells
        self._inherited = {job.id for job in lead.jobs}
        self._left_pending: dict[str, list[KnownJob]] = {}  # by earlier kernels, by name
        for job in lead.jobs:
            if job.pending:
                self._left_pending.setdefault(job.name, []).append(job)
        self._asked_in: dict[bytes, int] = {}  # by content, the execution that last submitted it
        self._told: tuple[int, set[str]] = -1, set()
        self._logs: WeakKeyDictionary[Sink, MapLog] = WeakKeyDictionary()
        self._log_of_job: WeakValueDictionary[JobId, MapLog] = WeakValueDictionary()
        self._interrupted: deque[MapLog] = deque(maxlen=MAX_INTERRUPTED_MAPS)
        self._unwanted: list[MapLog] = []  # those whose calls still go on
        atexit.register(self._at_exit)
        pending = sum(job.pending for job in lead.jobs)
        process.say(
            f"the run is in {shown_path(run.name)}"
            + f", and still at work on {counted(pending, 'call')}" * bool(pending)
        )

    @property
    def is_client(self) -> bool:
        return self.has_launched or not self.settings.works_here

    def submit(
        self, account: Account, name: str, block: Block, needs: Needs | None, sink: Sink, at: int
    ) -> list[Span]:
        content, log = content_of(block), None
        if isinstance(sink, Mapping) and not sink.is_buffered:
            log = self._logs.setdefault(sink, MapLog())
        with _interrupts_deferred():
            pieces = self._resume(content, log, account, sink, at) if log else None
            if pieces is None:
                self._drop_interrupted_maps()
                self._drop_edited_calls(name, block.function_key)
            elif pieces:
                self._tell_once(name, f"the interrupted map of {name} goes on from where it was")
            had = IntervalSet((at, at + stop - start) for _, start, stop, at in pieces or ())
            pieces = pieces or []
            for start, stop in had.gaps(0, block.count):
                part = block if stop - start == block.count else block.subset(range(start, stop))
                plan = self._plan(name, part, needs)
                if log:
                    self._log_of_job.update((job.id, log) for job, *_ in plan.pieces)
                self._send(account, plan, part.count, sink, at + start)
                pieces += [(job, a, b, start + offset) for job, a, b, offset in plan.pieces]
            if log:
                log.add_block(content, pieces)
        return [Span(job.id, start, stop) for job, start, stop, _ in pieces]

    def abandon(self, sink: Sink, spans: list[Span], *, interrupted: bool) -> None:
        log = self._logs.pop(sink, None)
        if not (log and interrupted):
            super().abandon(sink, spans, interrupted=interrupted)
            return
        self._interrupted.append(log)
        self._unwanted.append(log)
        process.say(
            "the map's calls go on, and running it again returns them. Those that have not "
            "started are dropped as soon as you submit other work, or shut the pool down."
        )

    def interrupt(self) -> None:
        """It ends the wait, and nothing else."""

    def finish(self, account: Account) -> None:
        self._drop_interrupted_maps()
        super().finish(account)

    def after_shutdown(self, cancelled: bool) -> None:
        """A client's last pool ends the run, which frees its elements."""
        summary = self.channel.survey().summary if self.is_client else None
        if summary is None:
            return
        stop = f"This ends it: swimpool stop {quote(self.run.name)}"
        if not all(account.settled for account in self._accounts):
            process.say(f"the run goes on, since another of its pools is open. {stop}")
        elif summary.pending and not cancelled:
            calls = counted(summary.pending, "call")
            process.say(f"the run goes on, for {calls} of an earlier kernel. {stop}")
        else:
            self._finish()

    # Starting and ending.

    def _start_peer(self, element: Element | None) -> Pinning:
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
        Session.__init__(self, Channel(peer))
        self.channel.send(configure)
        with process.signals_held():  # our threads must leave them to the main one, to wake it
            self.start()
        return pinning

    def _wait_to_lead(self) -> Lead:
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
            self._mode.after_end(finished=True)

    def _at_exit(self) -> None:
        if self.forked or self.channel.closed.is_set():
            return
        if self.is_client or any(account.calls_out for account in self._accounts):
            self.channel.send(Evict(signal.SIGTERM))
            self.channel.closed.wait(LEAVING_S)
        else:
            self._finish()

    # Which calls are new.

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        """A cell that is run again computes anew, and after a restart its latest results count."""
        content, execution = content_of(block), notebook.execution()
        with self._planning:
            is_rerun = self._asked_in.get(content, execution) != execution
            self._asked_in[content] = execution
            if is_rerun:
                repeats = self._replay.repeats(content)
                self._replay.supersede(content, repeats)
                key = RERUN_KEY + content + repeats.to_bytes(8)
                self.channel.send(Recorded(key, dump_value((content, repeats)), lasting=True))
                return self._replay.whole(name, block, needs)
        plan = super()._plan(name, block, needs)
        if any(job.id in self._inherited for job, *_ in plan.pieces):
            self._tell_once(
                name,
                f"earlier calls of {name} are reused. Running the cell again computes them anew.",
            )
        return plan

    def _tell_once(self, name: str, text: str) -> None:
        if self._told[0] != notebook.execution():
            self._told = notebook.execution(), set()
        if name not in self._told[1]:
            self._told[1].add(name)
            process.say(text)

    def _drop_edited_calls(self, name: str, key: bytes) -> None:
        """What an earlier kernel has submitted of another version would hold up this one."""
        if not (jobs := self._left_pending.pop(name, None)):
            return
        unclaimed = {job.id for job in self._replay.unclaimed}
        edited = [job for job in jobs if job.function_key != key and job.id in unclaimed]
        token = self.channel.token()
        request = Cancel(token, tuple(Span(job.id, 0, UNLIMITED) for job in edited))
        if calls := sum(span.stop - span.start for span in self.channel.ask(token, request).spans):
            process.say(
                f"dropped {counted(calls, 'call')} of another version of {name}, which an earlier "
                "kernel had submitted and no peer had started"
            )

    # Interrupted maps.

    def _deliver(self, accepted: Accepted) -> None:
        if log := self._log_of_job.get(accepted.result.job):
            log.add_result(accepted)
        super()._deliver(accepted)

    def _drop_interrupted_maps(self) -> None:
        if self._unwanted:
            logs, self._unwanted = self._unwanted, []
            with self.cancelling:
                self.cancel([span for log in logs for span in log.spans()], wait=True)

    def _resume(
        self, content: bytes, log: MapLog, account: Account, sink: Sink, at: int
    ) -> list[Piece] | None:
        """Gives a map the calls of an interrupted one's equal block that are done or under way."""
        for earlier in reversed(self._interrupted):
            if (pieces := earlier.take_block(content)) is not None:
                break
        else:
            return None
        found: list[Piece] = []
        with self._lock:
            self.check(account)
            for job, start, stop, offset in pieces:
                self._log_of_job[job.id], rest = log, IntervalSet([(start, stop)])
                under_way = (
                    self._routes[job.id][1].within(start, stop) if job.id in self._routes else []
                )
                for low, high, route in under_way:
                    rest.remove(low, high)
                    route.account.calls_out -= high - low
                    account.calls_out += high - low
                results = list(earlier.results(job.id, rest))
                done = [part for accepted in results for part in accepted.parts]
                account.calls_out += (calls := sum(high - low for low, high in done))
                self.tally.add(calls)
                parts = IntervalSet([*done, *((low, high) for low, high, _ in under_way)])
                taken = [(job, low, high, offset + low - start) for low, high in parts]
                self._add_routes(account, taken, sink, at)
                for accepted in results:
                    self._deliver(accepted)
                found += taken
            self._settled.notify_all()
        return found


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
