"""Peers on this machine, standing in for the elements of an array."""

import contextlib
import ctypes  # noqa: F401 (a forked child needs it, and must not import beside our threads)
import os
import signal
import subprocess
import tempfile
import time
from typing import Any

from swimpool import process
from swimpool.discovery.allowance import worker_count
from swimpool.discovery.schedulers import detect
from swimpool.ipc import early_stderr
from swimpool.launchers import jobscript, startup
from swimpool.launchers.plan import Plan
from swimpool.launchers.variables import functions
from swimpool.launchers.watcher import LaunchWatcher
from swimpool.process import say, write_all
from swimpool.settings import LABEL_VARIABLE
from swimpool.store import elements
from swimpool.store.run_state import RunState
from swimpool.store.stdout_follower import StdoutFollower

MAX_LOCAL_PEERS = 1024
POLL_S = 0.05
IGNORES = ("gpus", "queue", "option")


class LocalArray:
    """Each element is a process group, as under a scheduler. They share this machine's CPUs."""

    def __init__(self, plan: Plan, at_once: int) -> None:
        self._plan = plan
        self._array = plan.array(1, plan.wanted.count)
        self._at_once = at_once
        self._running: dict[subprocess.Popen[bytes], float] = {}  # and when each began
        self._warned: set[int] = set()
        self.elements: dict[str, subprocess.Popen[bytes]] = {}
        self.pending = plan.wanted.count
        share = max(1, worker_count(detect(os.environ))[0] // at_once)
        # They stay on this host, so a surrounding job's allowance of GPUs and time is theirs.
        self._environment = {
            **({} if plan.by_mdns else {"SWIMPOOL_BIND": "127.0.0.1"}),
            "SWIMPOOL_MAX_WORKERS": str(share),
            **os.environ,
            **plan.variables(scheduler_counts_cpus=False),
        }
        plan.directory.files.make_folder(plan.directory.logs)
        plan.record(self._array, str(os.getpid()))

    def reap(self) -> int:
        """Holds the elements to their time limit. Returns how many still run."""
        self._running = {e: began for e, began in self._running.items() if e.poll() is None}
        for element, began in self._running.items() if self._array.time_s else ():
            late_s = time.monotonic() - began - (self._array.time_s or 0)
            if late_s > jobscript.KILL_AFTER_S:
                _signal(element, signal.SIGKILL)
            elif late_s > 0 and element.pid not in self._warned:
                self._warned.add(element.pid)
                _signal(element, signal.SIGTERM)
        return len(self._running)

    def fill(self) -> None:
        while self.pending > 0 and len(self._running) < self._at_once:
            self.pending -= 1
            label = str(len(self.elements) + 1)
            element = self.elements[label] = self._start(label)
            self._running[element] = time.monotonic()

    def _start(self, label: str) -> "subprocess.Popen[bytes]":
        plan, log = self._plan, f"{self._array.log_prefix}{label}.out"
        environment = {**self._environment, LABEL_VARIABLE: label}
        with contextlib.ExitStack() as files:
            streams: dict[str, Any] = {"env": environment}
            if not plan.by_mdns:  # a run by mDNS has no copy of stdout to follow, and no notes
                elements.note_start(plan.directory, plan.launch, label, log)
                streams = files.enter_context(early_stderr.copied_to(log, environment))
                streams["stdout"] = files.enter_context(open(log, "ab"))
            words, script = startup.python_words(plan.startup, plan.command), None
            if startup.needs_bash(plan.startup):
                words, logs = startup.bash(plan.startup), plan.directory.logs
                text = startup.bash_script(plan.startup, plan.command, functions(os.environ), logs)
                script = files.enter_context(tempfile.TemporaryFile())
                os.pwrite(script.fileno(), os.fsencode(text), 0)
            return subprocess.Popen(
                words,
                stdin=script or subprocess.DEVNULL,
                process_group=0,
                preexec_fn=lambda: process.die_with_parent(signal.SIGTERM),
                **streams,
            )

    def signal(self, number: int) -> None:
        self.pending = 0
        for element in list(self._running):
            _signal(element, number)


def _signal(element: "subprocess.Popen[bytes]", number: int) -> None:
    if element.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(element.pid, number)


def describe(plan: Plan, at_once: int) -> str:
    """What `run_locally` would do."""
    return f"# {plan.wanted.count} elements on this machine, {at_once} at once\n{plan.element_line}"


def run_locally(plan: Plan, at_once: int) -> int:
    """Shows the run's output until its elements have ended, and returns the exit status."""
    plan.prepare()
    progress = LaunchWatcher(plan)
    array = LocalArray(plan, at_once)
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        array.signal(signal.SIGKILL if signals else number)
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, pass_on)
    with StdoutFollower(plan.directory, progress.before, lambda d: write_all(1, d)) as follower:
        while (running := array.reap()) or array.pending > 0:
            if array.pending and running < at_once:
                if _needs_no_more(plan, array, progress):
                    array.pending = 0
                array.fill()
            progress.show(follower)
            time.sleep(POLL_S)
        progress.show(follower, progress.end())
    early_stderr.drain()
    progress.sum_up(with_reuse=False)  # the seed has said that on this stderr

    claim = progress.claim()
    statuses = {label: _shell_status(e.returncode) for label, e in array.elements.items()}
    if claim and claim.end:
        ours = claim.launch.id == plan.launch
        return (statuses.get(claim.seed.label, 0) if ours else 0) or RunState.after(claim.end)
    if plan.by_mdns:
        return 128 + signals[0] if signals else max(statuses.values())
    if not claim and not signals:
        if not any(statuses.values()) and not progress.was_open:
            say(f"no peer became the seed. Does {plan.command.target} make a swimpool.Pool()?")
        return max(statuses.values()) or RunState.INCOMPLETE
    say(f"the run is incomplete. This resumes it: {plan.resume_line}")
    return 128 + signals[0] if signals else RunState.INCOMPLETE


def _needs_no_more(plan: Plan, array: LocalArray, progress: LaunchWatcher) -> bool:
    """True once the run has ended, and when a script fails before it makes a pool."""
    statuses = [element.returncode for element in array.elements.values()]
    if plan.by_mdns:
        return 0 in statuses
    failed = any(status is not None and status > 0 for status in statuses)
    return bool(progress.end()) or (failed and not progress.claim() and not progress.was_open)


def _shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode
