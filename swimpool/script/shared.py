"""The session of a shared run. It lasts as long as the script, and is the only one in it."""

import atexit
import contextlib
import gc
import io
import os
import shlex
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from swimpool import process
from swimpool.capture.calls import Block
from swimpool.capture.code import Code
from swimpool.discovery.addresses import choose_binding
from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.files import Files
from swimpool.discovery.schedulers import Element
from swimpool.p2p.wire import PROTOCOL_VERSION
from swimpool.peer.protocol import Configure, Evict, Farewell, Sharing, ToScript
from swimpool.script.channel import Channel
from swimpool.script.memory import Memory
from swimpool.script.replay import Plan, Replay
from swimpool.script.session import Account, Session
from swimpool.script.settings import SharedRun, keep_children_out, time_left_s
from swimpool.stealing.entries import Place
from swimpool.stealing.requests import Barrier, Finish, Lead, Lookup
from swimpool.stealing.terms import Ending, Launch, Parting

EVICTION_S = 1.0  # for the peer to hand over
SIGNAL_GRACE_S = 2.0  # a signal to the whole group may reach the peer's handler before ours
LOST_PEER_STATUS = 75  # EX_TEMPFAIL
MAX_REASON_CHARS = 2000
VERSIONS = f"Python {sys.version_info[0]}.{sys.version_info[1]} and protocol {PROTOCOL_VERSION}"


class SharedSession(Session):
    """Making one returns only on the peer that becomes the seed."""

    def __init__(
        self,
        run: SharedRun,
        element: Element | None,
        workers: int,
        workers_source: str,
        replicas: int,
        bind: str | None,
    ) -> None:
        self.directory = RunDirectory(run.directory, Files(process.say))
        self._leading = False
        self._accounts: list[Account] = []
        self.exit_code: object = None  # of a SystemExit that passed through a `with`
        self._lead: Lead | None = None
        self._farewell: Farewell | None = None
        self._decided = threading.Event()
        self._warned = False
        self._real_stdout: int | None = None
        self._planning = threading.RLock()
        environment = dict(os.environ)
        keep_children_out(run, element)
        # Our copy of the reading end stays open, so that the peer's exit breaks no `print`.
        printed, self._printing = os.pipe()
        try:
            super().__init__(Channel((printed,)))
            self._join_run(run, element, (workers, workers_source), replicas, bind)
        except BaseException:
            os.environ.clear()
            os.environ.update(environment)
            os.close(printed)
            os.close(self._printing)
            raise
        self._leading = True

    def admit(self, account: Account) -> None:
        """A new pool begins, so any `SystemExit` that left an earlier one was caught."""
        self._accounts = [*(known for known in self._accounts if not known.settled), account]
        self.exit_code = None

    def output(self, name: str) -> Path:
        assert self._lead
        path = Path(self.directory.outputs(self._lead.term), name)
        self.directory.files.make_folder(str(path.parent))
        return path

    def join(self) -> None:
        pass  # the peer stays for the next pool

    def interrupt(self) -> None:
        self._evict()

    def catch_up(self) -> None:
        token = self.channel.token()
        self.channel.ask(token, Barrier(token))

    def _join_run(
        self,
        run: SharedRun,
        element: Element | None,
        workers: tuple[int, str],
        replicas: int,
        bind: str | None,
    ) -> None:
        try:
            binding = choose_binding(bind)
            secret = self.directory.prepare()
            self.code = Code.scan()
        except BaseException:
            self.channel.abandon()
            raise
        launch = Launch(
            run.launch or os.urandom(8).hex(),
            run.launch is None,
            VERSIONS,
            tuple(sys.argv),
            tuple((source.module, source.blob) for source in self.code.sources),
        )
        where = binding.listen, binding.advertise, binding.port
        sharing = Sharing(run.directory, secret, run.label, *where, replicas, time_left_s(element))
        self._heed_signals()
        with process.signals_held():  # our threads must leave them to the main one, to wake it
            self.start(Configure(launch, *workers, sharing))
        self._decided.wait()
        if self._lead is None or self._warned:
            self._bow_out()
        self._begin(self._lead)

    def _bow_out(self) -> NoReturn:
        """Leaves without unwinding, so that no `finally:` overwrites the answer."""
        self.channel.closed.wait(EVICTION_S)
        if self._farewell and self._farewell.error:
            raise OSError(self._farewell.error)
        _flush_streams()
        os._exit(0 if self._farewell or self._warned else LOST_PEER_STATUS)

    def _begin(self, lead: Lead) -> None:
        self._replay = Replay(lead.jobs)
        self.memory = Memory(lead.recorded, self.code, self.channel.send)
        if self.memory.first_of_launch:
            command = shlex.join([os.path.basename(sys.executable), *sys.orig_argv[1:]])
            process.say(
                f"the run is in {self.directory.path}. If every peer dies, this resumes it: "
                f"SWIMPOOL_RUN={shlex.quote(self.directory.path)} {command}"
            )
        self._lead = Lead(lead.term, (), ())
        self.code.install()
        self.memory.settle_random_states()
        _flush_streams()
        with contextlib.suppress(OSError):  # it may have no stdout
            self._real_stdout = os.dup(1)
            os.dup2(self._printing, 1)
        os.close(self._printing)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # so that the copy can be followed
        atexit.register(self._end)

    def _plan(self, name: str, block: Block) -> Plan:
        while True:
            with self._planning:
                if plan := self._replay.plan(name, block):
                    return plan
            token = self.channel.token()
            found = self.channel.ask(token, Lookup(token, block.function_key))
            with self._planning:
                self._replay.learn(block.function_key, found)

    def _read_body(self, place: Place) -> bytes:
        from swimpool.store.reading import read_body

        return read_body(self.directory, place)

    def _on_settled(self, account: Account) -> None:
        pass

    def _on_message(self, message: ToScript) -> None:
        if isinstance(message, Lead):
            self._lead = message
            self._decided.set()
        elif isinstance(message, Farewell):
            self._farewell = message
        else:
            super()._on_message(message)

    def _on_close(self, status: int) -> None:
        """Without its peer the script can neither get results nor finish the run."""
        parting = self._farewell.parting if self._farewell else None
        if parting is None:
            process.say(f"this element's peer process has died (status {status})")
        if self._lead is None:
            self._decided.set()
            return
        if parting is Parting.DISMISSED:
            os._exit(0)  # another seed has ended the run
        self._restore_stdout()
        if parting is not Parting.ENDED_HERE and not self._warned:
            time.sleep(SIGNAL_GRACE_S)
            if not self._warned:
                os._exit(LOST_PEER_STATUS)
        self._break(BrokenExecutor("this peer has left the run, which goes on without it"))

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
        if not self.forked:
            self._evict()
            if not self._leading and not (self._farewell and self._farewell.error):
                self._bow_out()
        if callable(previous):
            previous(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _evict(self) -> None:
        self._warned = True
        self._restore_stdout()
        self.channel.send(Evict())
        self.channel.closed.wait(EVICTION_S)

    def _restore_stdout(self) -> None:
        if self._real_stdout is not None:
            os.dup2(self._real_stdout, 1)

    def _end(self) -> None:
        if self.forked or self._warned:
            return
        error = getattr(sys, "last_value", None)
        if isinstance(error, KeyboardInterrupt):
            self._evict()
            return
        if error is not None:
            reason = "".join(traceback.format_exception_only(error)).strip()
            finish = Finish(Ending.FAILED, f"the script raised {reason[:MAX_REASON_CHARS]}")
        elif self.exit_code not in (None, 0):
            finish = Finish(Ending.FAILED, f"the script exited with {self.exit_code!r}")
        else:
            finish = Finish(Ending.FINISHED)
            for account in self._accounts:
                self.wait(account)
            _flush_files(self.directory.path)
        _flush_streams()
        self._restore_stdout()
        self.channel.send(finish)
        self.channel.closed.wait()
        parting = self._farewell.parting if self._farewell else None
        if parting is not Parting.ENDED_HERE:
            os._exit(0 if parting is Parting.DISMISSED else LOST_PEER_STATUS)
        from swimpool.launchers.records import cancel_pending

        cancel_pending(self.directory)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _flush_files(folder: str) -> None:
    """Files that the script left open would be flushed only after they are published."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [found for found in gc.get_objects() if type(found) in kinds]:
        with contextlib.suppress(AttributeError, ValueError):
            if str(file.name).startswith(folder):
                file.flush()
