"""A script's session in a shared run. It lasts as long as the script, and is its only one."""

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor
from functools import partial
from types import FrameType
from typing import Any, NoReturn

from swimpool import notices, process
from swimpool.capture import start
from swimpool.capture.calls import Block, call_keys
from swimpool.discovery.schedulers import Element
from swimpool.ipc.script_messages import Configure, Evict, Lingering, ToScript
from swimpool.script.channel import Channel
from swimpool.script.configuring import Configuration
from swimpool.script.find_run import SharedRun, keep_children_out
from swimpool.script.peer_process import PeerProcess
from swimpool.script.preamble.checks import Checks
from swimpool.script.replay import leftovers, restart
from swimpool.script.replay.divergence import Divergence
from swimpool.script.replay.pinning import Pinning
from swimpool.script.replay.state import ReplayState
from swimpool.script.run_session import RunSession
from swimpool.script.session import Session
from swimpool.settings import Settings
from swimpool.stealing.claims import Ending, ExitReason
from swimpool.stealing.protocol.client import Barrier, Finish, KnownJob, Lead
from swimpool.stealing.replay import Plan, Replay
from swimpool.stealing.resources import Needs
from swimpool.store import elements
from swimpool.store.files import RunDirectoryError
from swimpool.text import reuse_line

EVICTION_S = 1.0  # for the peer to hand over
SIGNAL_GRACE_S = 2.0  # a signal to the whole group may reach the peer's handler before ours
DISMISSED_ALONE_STATUS = 5  # a lone element that is sent away has produced no answer
CANNOT_WORK_STATUS = 1
LOST_PEER_STATUS = 75  # EX_TEMPFAIL
MAX_REASON_CHARS = 2000


class SharedSession(RunSession):
    """The constructor blocks until this peer is the seed. If it never is, the process exits."""

    def __init__(self, run: SharedRun, element: Element | None, settings: Settings) -> None:
        handover, restart.pending = restart.pending, None
        super().__init__(run := handover.run if handover else run, settings)
        self._dismissed_status = DISMISSED_ALONE_STATUS if settings.alone else 0
        self._leading = False
        self._warned = False
        self._lingering_s = 0.0
        self._last_words = threading.Lock()
        self._has_prepared = bool(handover)
        self._configuration = Configuration(run, element, settings)
        self._checks = Checks(run, element, self._mode.directory)
        joined_s = time.time()
        environment = dict(os.environ)
        keep_children_out(run, element)
        try:
            pinning = Pinning(self._mode.directory)
            self.code, pins = pinning.code, pinning.code.pins()
            self._checks.at_pool(pins)
            lead = self._take_over(handover) if handover else self._join(pinning)
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, RunDirectoryError):
                self._note_failure("".join(traceback.format_exception_only(error)))
            os.environ.clear()
            os.environ.update(environment)
            self._mode.abandon()
            raise
        notices.record_by(self.channel.send)
        if handover:
            notices.warn(
                f"{' and '.join(handover.edited)} changed after this launch began, and the launch "
                "goes on with what it began with. To use the new version, launch the run again: "
                "what the change does not affect is reused."
            )
        self._state = ReplayState(lead.recorded, self.code, self.channel.send)
        self._state.grant(self._mode.fresh_requests(lead.launch))
        self._divergence = Divergence(self._state.records)
        self._replay = Replay(lead.jobs, call_keys, self._on_new_calls)
        self._lead = Lead(lead.term, (), (), lead.launch)
        self._may_reuse = bool(lead.jobs)
        self.launch = pinning.begin(lead, self._state, restarted=bool(handover))
        self._state.settle_random_states()
        self._mode.begin(lead.term, self._state.first_of_launch and not settings.alone)
        self._mode.copy_stdout()
        if settings.works_here or run.launch:  # no other element runs the script of a client
            self._checks.as_seed(lead.launch, pins, is_first=self._state.first_of_launch)
        self._forget_old_failures()
        leftovers.watch(self._state, self._mode.last_finish(lead.term), joined_s)
        atexit.register(self._end)
        self._leading = True

    def interrupt(self) -> None:
        self._evict(signal.SIGINT)

    def _join(self, pinning: Pinning) -> Lead:
        """Returns when this peer leads, with the launch's code."""
        Session.__init__(self, Channel(PeerProcess.start(self._mode.peer_fds, shared=True)))
        try:
            configure = self._configure(pinning)
        except BaseException:
            self.channel.abandon()
            raise
        self.channel.send(configure)
        lead, peer = self._wait_to_lead(), self.channel.peer
        if self.settings.restarts and start.script():
            edited, stored, pins = pinning.edits(lead)
            if edited and pins.script:
                fds = peer.socket.fileno(), *self._mode.fds
                handover = restart.Handover(
                    self.run, lead, peer.pid, fds, edited, pins, stored.arguments, stored.package
                )
                restart.restart(handover)
        return lead

    def _take_over(self, handover: restart.Handover) -> Lead:
        sock, *inherited = handover.fds
        for old, new in zip(inherited, self._mode.fds, strict=True):
            os.dup2(old, new, inheritable=False)
            os.close(old)
        Session.__init__(self, Channel(PeerProcess.inherited(sock, handover.peer_pid)))
        self.secret = self._mode.prepare()
        self._on_message(handover.lead)
        return self._wait_to_lead()

    def _wait_to_lead(self) -> Lead:
        self._heed_signals()
        with process.signals_held():  # our threads must leave them to the main one, to wake it
            self.start()
        self._decided.wait()
        if self._lead is None or self._warned:
            self._leave_without_leading()
        return self._lead

    def _configure(self, pinning: Pinning) -> Configure:
        run, self.secret = self.run, self._mode.prepare()
        self._has_prepared = True
        if self._mode.directory and run.launch:  # it may have failed before it was requeued
            elements.note_arrival(self._mode.directory, run.launch, run.label)
        outdated = pinning.outdated_launch() if run.launch is None else ""
        return self._configuration.message(
            self.secret, pinning.listing(), quiet=self.settings.alone, outdated_launch=outdated
        )

    def _leave_without_leading(self) -> NoReturn:
        """Leaves without unwinding, so that no `finally:` overwrites the answer."""
        self.channel.closed.wait(EVICTION_S)
        if self._farewell and self._farewell.parting is ExitReason.DISMISSED:
            if self._farewell.error:  # it never took part, as when a setting is wrong
                raise OSError(self._farewell.error)
            self._checks.on_dismissal()
        self._leave_if_unable()
        process.flush_streams()
        os._exit(self._dismissed_status if self._farewell or self._warned else LOST_PEER_STATUS)

    def _note_failure(self, cause: str) -> None:
        """Tells `swimpool status` why this element cannot work."""
        if directory := self._mode.directory:
            with contextlib.suppress(OSError):
                if not self._has_prepared:
                    self._mode.prepare()
                elements.note_failure(directory, self.run.launch, self.run.label, cause)

    def _forget_old_failures(self) -> None:
        directory, launch = self._mode.directory, self.run.launch
        is_new = self._state.first_of_launch or launch is None
        if directory and is_new and set(elements.launches(directory)) - {launch}:
            elements.forget_others(directory, launch, leftovers.start_of_process_s())

    def _plan(self, name: str, block: Block, needs: Needs | None) -> Plan:
        with self._planning:
            self._divergence.outline(name, block, self._replay.unclaimed)
        return super()._plan(name, block, needs)

    def _on_new_calls(
        self, name: str, block: Block, unclaimed: Iterable[KnownJob], inputs: dict[bytes, bytes]
    ) -> None:
        if not self.has_stages:  # whose calls come in the order of their inputs, not the script's
            self._divergence.on_new_calls(name, block, unclaimed, inputs)

    def _on_message(self, message: ToScript) -> None:
        if isinstance(message, Lingering):
            self._lingering_s = message.seconds
        else:
            super()._on_message(message)

    def _on_close(self, status: int) -> None:
        """Without its peer the script can neither get results nor finish the run."""
        parting = self._farewell.parting if self._farewell else None
        if parting is None:
            process.say(cause := f"this element's peer process has died (status {status})")
            if not self._warned:
                self._note_failure(cause)
        if self._lead is None:
            self._decided.set()
            return
        self._leave_if_unable()
        if parting is ExitReason.DISMISSED:
            os._exit(self._dismissed_status)  # the run has ended elsewhere
        self._mode.stop_copying()
        if parting is not ExitReason.ENDED_HERE and not self._warned:
            time.sleep(SIGNAL_GRACE_S)
            if not self._warned:
                os._exit(LOST_PEER_STATUS)
        self._break(BrokenExecutor("this peer has left the run, which goes on without it"))

    def _leave_if_unable(self) -> None:
        """Exits if the peer cannot work. It raises nothing, since that would fail the run."""
        if self._farewell and self._farewell.error:
            with self._last_words:  # or one thread could exit while another rewrites the note
                self._note_failure(self._farewell.error)
                process.say(self._farewell.error)
                os._exit(CANNOT_WORK_STATUS)

    def _heed_signals(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL:
            process.shrug_off(signal.SIGUSR1)
        for number in process.EVICTION_SIGNALS:
            previous = signal.getsignal(number)
            # A script that handles one of the rarer signals has its own use for it.
            ours = number in (signal.SIGINT, signal.SIGTERM) and callable(previous)
            if ours or previous is signal.SIG_DFL:
                signal.signal(number, partial(self._on_signal, previous))

    def _on_signal(self, previous: Any, number: int, frame: FrameType | None) -> None:
        if not self.forked and not (self._farewell and self._farewell.error):
            self._evict(number)
            if not self._leading:
                self._leave_without_leading()
        if callable(previous):
            previous(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _evict(self, number: int) -> None:
        self._warned = True
        self._mode.stop_copying()
        self.channel.send(Evict(number))
        if not self.channel.closed.wait(EVICTION_S):
            self.channel.closed.wait(self._lingering_s)  # once we exit, a scheduler kills the rest

    def _tell_of_reuse(self) -> None:
        assert self._lead
        if self._may_reuse:
            token = self.channel.token()
            if reused := self.channel.ask(token, Barrier(token)).reused:
                process.say(reuse_line(reused.calls, reused.oldest_unix_s))
        if self._state.ungranted(self._mode.fresh_requests(self._lead.launch)):
            notices.warn(
                "--fresh has had no effect yet, because an earlier launch had already begun and "
                "its results were kept. The next launch of this run computes everything again."
            )

    def _end(self) -> None:
        if self.forked or self._warned:
            return
        error = getattr(sys, "last_value", None)
        if isinstance(error, KeyboardInterrupt):
            self._evict(signal.SIGINT)
            return
        unwritten = ""  # why the output is not whole
        if error is not None:
            reason = "".join(traceback.format_exception_only(error)).strip()
            finish = Finish(Ending.FAILED, f"the script raised {reason[:MAX_REASON_CHARS]}")
        elif self.failure:
            finish = Finish(Ending.FAILED, self.failure[:MAX_REASON_CHARS])
        elif self.exit_code not in (None, 0):
            finish = Finish(Ending.FAILED, f"the script exited with {self.exit_code!r}")
        else:
            finish = Finish(Ending.FINISHED)
            for account in self._accounts:
                self.wait(account)
            try:
                self._mode.before_finish()
            except OSError as trouble:
                process.say(unwritten := str(trouble))
                finish = Finish(Ending.FAILED, unwritten[:MAX_REASON_CHARS])
        self._tell_of_reuse()
        self._checks.at_end()
        if (parting := self._end_run(finish)) is not ExitReason.ENDED_HERE:
            self._leave_if_unable()
            os._exit(
                self._dismissed_status if parting is ExitReason.DISMISSED else LOST_PEER_STATUS
            )
        self._mode.after_end(finish.how is Ending.FINISHED)
        if unwritten:
            os._exit(1)  # an exit handler has no other way to change the status
