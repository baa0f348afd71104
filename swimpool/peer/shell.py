"""Drives the sans-IO `Peer` with real time, sockets, processes and files."""

import contextlib
import math
import os
import signal
from collections import deque
from random import Random

import trio

from swimpool import process
from swimpool.discovery.allowance import Allowance
from swimpool.ipc.packing import Message
from swimpool.ipc.script_messages import (
    TO_PEER,
    TO_SCRIPT,
    Configure,
    Evict,
    Farewell,
    Lingering,
    OpenTunnels,
    Standing,
    Survey,
)
from swimpool.peer.link import Link
from swimpool.peer.log import Log
from swimpool.peer.modes.base import Mode
from swimpool.peer.monitor import Monitor
from swimpool.peer.spawning import WorkerProcess
from swimpool.peer.workers import Workers
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol.client import Finish, Lead, Overdue, Reply
from swimpool.stealing.protocol.effects import (
    Discard,
    Effect,
    Exit,
    Forecast,
    Halt,
    KillWorker,
    Role,
    RunChunk,
    Say,
    StartWorker,
)
from swimpool.stealing.protocol.events import Congested, Event, Evicted
from swimpool.stealing.protocol.summary import Summary
from swimpool.text import counted

LAST_WORDS_S = 0.4  # for what was sent or written before the core's exit
PASS_ON_AFTER_S = 0.1  # a scheduler may signal an element's processes one after another
CROWD_POLL_S = 0.01  # between polls of a large run's seed, whatever it hears
CONGESTED_BYTES = 16 << 20  # of results that the script has yet to read
_WORKER_EFFECTS = (RunChunk, Halt, StartWorker, KillWorker, Forecast)


class Shell:
    def __init__(self, mode: Mode, allowance: Allowance, script: Link, log: Log) -> None:
        self._mode = mode
        self._allowance = allowance
        self._script = script
        self._log = log
        self._peer = Peer(mode.me, mode.config, Random(), trio.current_time())
        self._monitor = Monitor(self._summarize, mode.shared, log.say)
        self._timer = trio.CancelScope()
        self._exit: Exit | None = None
        self._unpolled = False
        self._polled_at = -math.inf
        self._congested = False
        self._signal = 0  # the warning that this process has had
        self._evicted = False
        self._workers: Workers
        script.on_drained = lambda: self._set_congested(False)

    async def run(self, first_worker: WorkerProcess | None) -> None:
        async with trio.open_nursery() as nursery:
            self._nursery = nursery
            self._workers = Workers(
                nursery,
                self._mode.me,
                first_worker,
                self._allowance,
                self._mode.saving,
                self._mode.on_prints,
                self._mode.call_log,
                self._log.say,
                self._handle,
                self._pump,
            )
            # Before the first `await`, since mDNS may have posted events already.
            self._mode.start(nursery, self._summarize, self._handle, self._on_news)
            await nursery.start(self._watch_signals)
            nursery.start_soon(self._serve_script)
            nursery.start_soon(self._watch_parent)
            nursery.start_soon(self._monitor.run, self._workers)
            while not self._exit:
                self._pump()
                with trio.CancelScope(deadline=self._peer.deadline) as self._timer:
                    if not self._exit:
                        await trio.sleep_forever()
                self._mode.tick()
            await self._close(self._exit)
            os._exit(0)

    def _handle(self, event: Event) -> None:
        self._unpolled = True
        if type(event) is Evicted:
            self._evicted = True
            self._mode.summarize(last=True)  # the core may leave office at once
        elif self._signal and not self._evicted:  # it may have cut short the call that this is of
            self._on_warning(self._signal)
        self._peer.handle(event, trio.current_time())

    def _on_warning(self, number: int) -> None:
        if self._evicted:
            return
        grace_s = self._mode.grace_s
        lingering = self._workers.warn(number) if grace_s else ()
        self._handle_soon(Evicted(True, lingering, grace_s))
        if lingering:
            self._log.say(
                f"{signal.Signals(number).name}: this peer waits up to {grace_s:g} s for "
                f"{counted(len(lingering), 'call')} to save, and then leaves"
            )
            last_s = self._mode.config.timing.last_report_s
            self._script.queue(TO_SCRIPT.pack(Lingering(grace_s + last_s)))
            self._nursery.start_soon(self._pass_on_warning)

    async def _pass_on_warning(self) -> None:
        await trio.sleep(PASS_ON_AFTER_S)
        if not self._signal:
            self._workers.pass_on_warning()

    def _handle_soon(self, event: Event) -> None:
        """The core is polled in the event loop's next turn."""
        self._handle(event)
        self._timer.cancel()

    def _on_news(self) -> None:
        if not self._mode.role.is_seed:
            self._pump()
        elif self._peer.is_in_small_run:  # a seed hears from many peers, so poll once for all
            self._timer.cancel()
        else:
            self._timer.deadline = min(self._timer.deadline, self._polled_at + CROWD_POLL_S)

    def _pump(self) -> None:
        with self._mode.sending():
            self._unpolled = True
            while self._unpolled and not self._exit:
                self._unpolled = False
                self._polled_at = trio.current_time()
                for effect in self._peer.poll(self._polled_at):
                    self._carry_out(effect)
            self._workers.push()
        self._script.push()
        if self._script.backlog_bytes > CONGESTED_BYTES:
            self._set_congested(True)
        if self._exit:
            self._timer.cancel()
        elif self._peer.deadline < self._timer.deadline or self._mode.shared:
            self._timer.deadline = self._peer.deadline

    def _summarize(self) -> Summary | None:
        return self._peer.summarize(trio.current_time())

    def _standing(self, token: int) -> Standing:
        self._pump()  # so that it counts what the script has sent before
        summary = self._summarize()
        backlog = self._peer.backlog(trio.current_time()) if summary and summary.pending else {}
        return Standing(token, summary, tuple(backlog.items()), self._mode.tunnel_states())

    def _set_congested(self, is_so: bool) -> None:
        if is_so != self._congested:
            self._congested = is_so
            self._handle_soon(Congested(is_so))

    def _carry_out(self, effect: Effect) -> None:
        if isinstance(effect, _WORKER_EFFECTS):
            self._workers.carry_out(effect)
        elif isinstance(effect, Reply):
            if isinstance(effect, Lead) and (refusal := self._mode.on_lead(effect.term)):
                self._exit = Exit(ExitReason.DISMISSED, cause=refusal)
            else:
                self._script.queue(TO_SCRIPT.pack(effect))
            if isinstance(effect, Overdue):
                self._monitor.on_overdue(effect)
        elif isinstance(effect, Role):
            self._mode.role = effect
        elif isinstance(effect, Say):
            self._log.say(effect.text)
        elif isinstance(effect, Discard):
            self._mode.discard(effect.folder)
        elif isinstance(effect, Exit):
            self._exit = effect
        else:
            self._mode.carry_out(effect)

    async def _serve_script(self) -> None:
        def on_messages(messages: deque[Message]) -> None:
            while messages:
                match request := TO_PEER.unpack(messages.popleft()):
                    case Evict(number):
                        self._on_warning(number)
                    case Finish():
                        self._mode.on_finish(request)
                    case Survey(token):
                        self._script.queue(TO_SCRIPT.pack(self._standing(token)))
                    case OpenTunnels():
                        self._mode.open_tunnels(request)
                    case Configure():
                        raise ValueError("a peer is configured once")
                    case _:
                        self._handle(request)
            self._pump()

        await self._script.serve(on_messages)
        self._handle_soon(Evicted(warned=False))

    async def _watch_parent(self) -> None:
        """A child that the script forked from C may keep the socket open after its death."""
        with contextlib.suppress(AttributeError, OSError):  # it takes Linux 5.3
            await trio.lowlevel.wait_readable(os.pidfd_open(os.getppid()))
            self._handle_soon(Evicted(warned=False))

    async def _watch_signals(self, task_status: trio.TaskStatus[None]) -> None:
        heeded = [n for n in self._mode.eviction_signals if signal.getsignal(n) != signal.SIG_IGN]
        for number in set(process.HELD_SIGNALS) - set(heeded):
            process.shrug_off(number)
        token = trio.lowlevel.current_trio_token()

        def note(number: int, _: object) -> None:  # at once, and so before any worker's next news
            self._signal = number
            token.run_sync_soon(self._on_warning, number)

        for warning in heeded:
            signal.signal(warning, note)
        with trio.open_signal_receiver(signal.SIGCHLD) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, process.HELD_SIGNALS)
            task_status.started()
            async for _ in signals:
                self._workers.reap()

    async def _close(self, exit: Exit) -> None:
        gently = exit.parting is not ExitReason.EVICTED or not self._mode.shared
        with trio.move_on_after(5 * LAST_WORDS_S if gently else LAST_WORDS_S / 2):
            await self._mode.close_tunnels(exit)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._workers.close, gently)
            with trio.move_on_after(5 * LAST_WORDS_S if gently else LAST_WORDS_S):
                await self._mode.close(exit)
        with trio.move_on_after(5 * LAST_WORDS_S):
            await self._mode.clean_up()
        stopped = exit.end and exit.end.how not in (Ending.FINISHED, Ending.FAILED)
        cause = "" if exit.end else self._mode.failure or exit.cause
        farewell = Farewell(ExitReason.DISMISSED if stopped else exit.parting, cause)
        self._script.queue(TO_SCRIPT.pack(farewell))
        with trio.move_on_after(math.inf if gently else LAST_WORDS_S / 4):
            await self._script.flush()
        with trio.move_on_after(LAST_WORDS_S / 4):
            await self._log.drain()
