"""Starts a peer's worker processes, sends them calls, and reports their results and deaths."""

import contextlib
import errno
import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import trio

from swimpool import notices, process, process_tree
from swimpool.discovery.allowance import Allowance
from swimpool.ipc import nesting_messages as nesting
from swimpool.ipc import worker_messages as wire
from swimpool.ipc.packing import Message
from swimpool.p2p.wire import Member
from swimpool.peer.link import Link
from swimpool.peer.prints import READ_BYTES, CallPrints
from swimpool.peer.spawning import WorkerProcess, make_room, worker_environment
from swimpool.peer.suspension import StopDetector
from swimpool.stealing.ids import BlobId, blob_id, blob_size
from swimpool.stealing.ledger.entries import (
    Blob,
    Occasion,
    Outcome,
    Recorded,
    Remembered,
    Saved,
    Span,
)
from swimpool.stealing.protocol.effects import Forecast, Halt, KillWorker, RunChunk, StartWorker
from swimpool.stealing.protocol.events import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    DoneLingering,
    Event,
    Halted,
    Impatient,
    Loaded,
    Noted,
    Spawned,
    Unwanted,
    Waiting,
    WorkerContinued,
    WorkerDied,
    WorkerReady,
    WorkerStopped,
)
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.settings import CHECKPOINTS

if TYPE_CHECKING:
    from swimpool.peer.call_log import CallLog, WorkerLog

# These variables index into ROCR_VISIBLE_DEVICES, so inherited values would hide its GPUs.
INNER_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
SPARE_BLOB_BYTES = 256 << 20  # that a worker keeps besides those of its latest chunk
SPARE_BLOBS = 256
MAX_TRACEBACK_BYTES = 8 << 10
MAX_LAST_LINE_BYTES = 500
EXIT_S = 1.0  # for an idle worker to run its exit handlers
PROCESS_LIMIT_ADVICE = " Raise `ulimit -u`, or lower SWIMPOOL_MAX_WORKERS."

# Takes what workers print. Without it they write to the script's own stdout and stderr.
OnPrints: TypeAlias = Callable[[bytes], None] | None


class _Worker:
    def __init__(self, number: int, started: WorkerProcess, prints: CallPrints | None) -> None:
        self.number = number
        self.pid, self.mark, self.cells = started.pid, started.mark, started.cells
        self.nudge, self.notes, self.printed = started.nudge, started.notes, started.printed
        self.link = Link(started.socket)
        self.prints = prints
        self.log: WorkerLog | None = None
        self.early_prints = b""  # the end of what it printed before it was ready
        self.blobs: dict[BlobId, None] = {}  # that it has, the most recently used last
        self.chunks = 0
        self.ready = False
        self.stop_detector = StopDetector(self.pid)
        self.stopped = False
        self.left_folder = ""  # by the call whose result comes next
        self.scope = trio.CancelScope()

    def read_prints(self) -> bool:
        """Returns whether more may come."""
        read = self.log.read if self.log else os.read
        with contextlib.suppress(BlockingIOError):
            if not self.prints or not (data := read(self.printed, READ_BYTES)):
                return False
            self.prints.feed(data)
            if not self.ready:
                self.early_prints = (self.early_prints + data)[-MAX_LAST_LINE_BYTES:]
        return True

    def halt(self) -> int:
        """Keeps the worker from starting more calls. Returns the serial number it has reached."""
        self.cells[wire.HALT] = 1
        with contextlib.suppress(OSError):  # the system call also orders the two accesses
            os.write(self.nudge, b".")
        return self.cells[wire.REACHED]

    def dismiss(self, *, last: bool) -> None:
        """Cancels the worker's task, which closes the descriptors once nothing waits on them."""
        self.scope.cancel()
        if self.prints:
            for _ in range(32):  # a child that it left behind may print for ever
                self.read_prints()
            self.prints.end_worker(last=last)
        if self.log:
            self.log.end_prints()

    def close(self) -> None:
        if self.prints:
            os.close(self.printed)
        self.link.close()
        os.close(self.nudge)
        os.close(self.notes)


@dataclass(eq=False)
class Workers:
    """`handle` takes an event, and `pump` is called after a batch of them."""

    _nursery: trio.Nursery
    _me: Member
    _first: WorkerProcess | None
    _allowance: Allowance
    _saving: wire.Saving
    _on_prints: OnPrints
    _call_log: "CallLog | None"
    _say: Callable[[str], None]
    _handle: Callable[[Event], None]
    _pump: Callable[[], None]

    def __post_init__(self) -> None:
        self._workers: dict[int, _Worker] = {}
        self._fed: list[Link] = []
        self._spare_prints: list[CallPrints] = []  # of dead workers, for their replacements
        self._closing = False
        self._between_losses_s = CHECKPOINTS.between_losses_s
        self._last_failure = b""
        self._warnings: set[str] = set()

    def carry_out(self, effect: RunChunk | Halt | StartWorker | KillWorker | Forecast) -> None:
        if isinstance(effect, RunChunk):
            self._feed(self._workers[effect.worker], effect)
        elif isinstance(effect, Halt):
            self._handle(Halted(effect.worker, self._workers[effect.worker].halt()))
        elif isinstance(effect, StartWorker):
            self._start(effect)
        elif isinstance(effect, KillWorker):
            process_tree.kill_family(self._workers[effect.worker].pid)
        else:
            self._between_losses_s = effect.between_losses_s
            for worker in self._workers.values():
                self._forecast(worker)

    def warn(self, number: int) -> tuple[int, ...]:
        """Returns the workers whose calls outlive this signal. If there are any, the rest end."""
        busy = [worker for worker in self._workers.values() if worker.chunks]
        lingering = [worker for worker in busy if process_tree.catches(worker.pid, number)]
        for worker in busy if lingering else ():
            if worker in lingering:
                worker.cells[wire.WARNED] = number
                worker.halt()
            else:
                process_tree.kill_family(worker.pid)
        return tuple(worker.number for worker in lingering)

    def pass_on_warning(self) -> None:
        """For a signal that has reached the script alone."""
        for worker in self._workers.values():
            if number := worker.cells[wire.WARNED]:
                process_tree.signal_family(worker.pid, worker.mark, number)

    def push(self) -> None:
        while self._fed:
            self._fed.pop().push()

    def look_for_stops(self) -> None:
        """Call now and then. An idle worker holds nothing up until it is given a call."""
        for worker in self._workers.values():
            if worker.chunks or not worker.ready:
                self._set_stopped(worker, worker.stop_detector.look())
        self._pump()

    def reap(self) -> None:
        """Call on SIGCHLD. Orphans of calls come here too."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for worker in [w for w in self._workers.values() if w.pid == ended[0]]:
                    self._on_exit(worker, ended[1])
        self._pump()

    async def close(self, gently: bool) -> None:
        """Ends every worker, and all that their calls have started."""
        self._closing = True
        for worker in self._workers.values():
            if gently and worker.ready and not worker.chunks:
                worker.link.hang_up()
            else:
                os.kill(worker.pid, signal.SIGKILL)
        with trio.move_on_after(EXIT_S):
            while self._workers:
                await trio.sleep(0.001)
                self.reap()
        for worker in self._workers.values():
            worker.dismiss(last=True)
        self._workers.clear()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            process_tree.kill_descendants()

    def _environment(self, order: StartWorker) -> dict[str, str]:
        environment = worker_environment(order.worker, order.threads)
        if order.gpus is not None:
            for name in INNER_GPU_VARIABLES:
                environment.pop(name, None)
            names = (self._allowance.gpus[gpu] for gpu in order.gpus)
            environment[self._allowance.gpu_variable] = ",".join(names)
        return environment

    def _start(self, order: StartWorker) -> None:
        number, environment = order.worker, self._environment(order)
        started, self._first = self._first, None  # the first order is always for a plain worker
        try:
            if not started:
                make_room(len(self._workers) + 1)
                started = WorkerProcess(self._me, environment, shared=bool(self._on_prints))
        except OSError as error:
            advice = PROCESS_LIMIT_ADVICE * (error.errno == errno.EAGAIN)
            self._handle(WorkerDied(number, 0, f"could not be started: {error}.{advice}"))
        else:
            prints = None
            if self._on_prints:
                spare = self._spare_prints
                prints = spare.pop() if spare else CallPrints(self._on_prints)
            worker = self._workers[number] = _Worker(number, started, prints)
            worker.log = self._call_log.of_worker(worker.cells) if self._call_log else None
            worker.link.queue(wire.ORDERS.pack(self._saving))
            self._forecast(worker)
            self._nursery.start_soon(self._serve, worker)

    def _forecast(self, worker: _Worker) -> None:
        worker.cells[wire.BETWEEN_LOSSES_MS] = round(1000 * self._between_losses_s)

    async def _serve(self, worker: _Worker) -> None:
        def on_messages(messages: deque[Message]) -> None:
            self._take(worker, messages)
            self._pump()

        if worker.number == 1:
            self.reap()  # if it was started early, it may have died before anyone listened
        with contextlib.closing(worker), worker.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(worker.link.serve, on_messages)
                while worker.read_prints():
                    await trio.lowlevel.wait_readable(worker.printed)
                await trio.sleep_forever()

    def _take(self, worker: _Worker, messages: deque[Message]) -> None:
        if worker.stopped:
            self._set_stopped(worker, False)
        while messages:
            match wire.NEWS.unpack(messages.popleft()):
                case wire.Done(count, raised, body, seconds):
                    outcome = Outcome.RAISED if raised else Outcome.RETURNED
                    folder, worker.left_folder = worker.left_folder, ""
                    self._handle(CallsDone(worker.number, count, outcome, body, seconds, folder))
                case wire.RunOver():
                    worker.chunks -= 1
                    if worker.log:
                        worker.log.on_chunk_ended()
                    self._handle(ChunkEnded(worker.number))
                    if worker.cells[wire.WARNED]:
                        self._handle(DoneLingering(worker.number))
                case nesting.Spawn(job, blobs, voided):
                    self._handle(Spawned(worker.number, job, blobs, voided))
                case nesting.Wait(child, lends_worker):
                    self._handle(Waiting(worker.number, child, lends_worker))
                case nesting.StopWaiting(parent):
                    self._handle(Impatient(worker.number, parent))
                case nesting.AbortChildren(parent, children):
                    self._handle(Unwanted(worker.number, parent, children))
                case Remembered() as entry:
                    self._handle(Noted(entry))
                case wire.Used() as used if worker.log:
                    worker.log.on_used(used)
                case wire.Left(folder):
                    worker.left_folder = folder
                case wire.Progress() as progress:
                    self._handle(Noted(_as_entry(progress, self._me)))
                case wire.Skipped(count, function_at_fault, error):
                    worker.left_folder = ""
                    self._log_failure(error)
                    self._handle(CannotLoad(worker.number, count, function_at_fault, error))
                case wire.Depends(key, value):
                    self._handle(Noted(Recorded(key, value, lasting=True)))
                case wire.Warned(text):
                    self._warn(text)
                case wire.Loaded():
                    self._handle(Loaded(worker.number))
                case wire.Ready():
                    worker.ready = True
                    self._handle(WorkerReady(worker.number))

    def _set_stopped(self, worker: _Worker, is_so: bool) -> None:
        """A private run waits for a stopped worker, because the user may be debugging it."""
        if is_so == worker.stopped:
            return
        worker.stopped, shared = is_so, bool(self._on_prints)
        if is_so:
            fate = "other workers may take over its calls" if shared else "its calls wait for it"
            self._say(
                f"a worker (process {worker.pid}) is stopped by a signal or a debugger, so {fate}"
            )
        if shared and is_so:
            self._handle(WorkerStopped(worker.number, worker.halt()))
        elif shared:
            self._handle(WorkerContinued(worker.number))

    def _warn(self, text: str) -> None:
        """Gives each warning once, however many of this peer's workers report it."""
        if text not in self._warnings and len(self._warnings) < notices.MAX_WARNINGS:
            self._warnings.add(text)
            self._say(f"warning: {text}")
            self._handle(Noted(notices.as_entry(text)))

    def _log_failure(self, error: bytes) -> None:
        if self._on_prints and error != self._last_failure:
            from swimpool.capture.errors import error_text

            self._last_failure = error
            text = (
                f"swimpool: this peer cannot load a call, and hands it back:\n{error_text(error)}"
            )
            self._on_prints(text.rstrip().encode(errors="replace") + b"\n")

    def _feed(self, worker: _Worker, chunk: RunChunk) -> None:
        link, has = worker.link, worker.blobs
        if not worker.chunks:
            worker.cells[wire.HALT] = 0
        worker.chunks += 1
        if worker.log:
            worker.log.chunks.append(chunk)
        self._fed.append(link)
        if chunk.results is not None:
            worker.cells[wire.REACHED] = chunk.serial + 1
            link.queue(wire.ORDERS.pack(nesting.GoOn(chunk.serial, chunk.results)))
            return
        grown = False
        for name, data in chunk.blobs.items():
            if has.pop(name, True):
                link.queue(wire.ORDERS.pack(wire.Keep(name, data)))
                grown = True
            has[name] = None
        if grown and (surplus := _surplus(list(has)[: len(has) - len(chunk.blobs)])):
            link.queue(wire.ORDERS.pack(wire.Forget(surplus)))
            for name in surplus:
                del has[name]
        for r in chunk.ranges:
            if r.states or r.distrusted or r.remembered:
                remembered = tuple((each.key, each.value) for each in r.remembered)
                past = wire.Continue(r.job.id, r.start, r.states, r.distrusted, remembered)
                link.queue(wire.ORDERS.pack(past))
        parts = tuple(map(_as_part, chunk.ranges))
        timed = any(r.job.needs and r.job.needs.timeout_s < math.inf for r in chunk.ranges)
        link.queue(wire.ORDERS.pack(wire.Run(chunk.serial, parts, timed)))

    def _on_exit(self, worker: _Worker, status: int) -> None:
        del self._workers[worker.number]
        self._take(worker, worker.link.leftovers())
        code = os.waitstatus_to_exitcode(status)
        if code or worker.chunks:
            process_tree.kill_marked(worker.mark)
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        if code == -signal.SIGKILL:
            how += ", as happens when memory runs out"
        traceback = os.pread(worker.notes, MAX_TRACEBACK_BYTES, wire.CELLS_BYTES)
        ours = (f'  File "{os.path.dirname(process.__file__)}/', '  File "<string>", line 1 in <m')
        lines = traceback.decode(errors="replace").splitlines()
        how = "\n".join([f"{how}.", *(line for line in lines if not line.startswith(ours))]).strip()
        worker.dismiss(last=self._closing)
        if worker.prints:
            self._spare_prints.append(worker.prints)
        if not worker.ready and (printed := worker.early_prints.decode(errors="replace").strip()):
            how += f"\nThe last line that it printed: {printed.splitlines()[-1]}"
        self._handle(WorkerDied(worker.number, worker.cells[wire.REACHED], how))
        if worker.cells[wire.WARNED]:
            self._handle(DoneLingering(worker.number))


def _as_part(calls: Range) -> wire.Part:
    job = calls.job
    tree = job.lineage, job.depth, job.by_reference
    return wire.Part(
        job.function, job.inputs, calls.start, calls.stop, job.id, job.function_key, *tree
    )


def _as_entry(progress: wire.Progress, me: Member) -> Saved:
    return Saved(
        Span(progress.job, progress.index, progress.index + 1),
        me.id,
        Occasion(progress.occasion),
        progress.steps,
        progress.folder_changed,
        progress.worked_s,
        progress.stalled_s,
        time.time(),
        Blob(blob_id(progress.state), progress.state) if progress.state else None,
    )


def _surplus(spare: list[BlobId]) -> tuple[BlobId, ...]:
    """The oldest blobs, as many as are over the limits."""
    size = 0
    for kept, name in enumerate(reversed(spare)):
        size += blob_size(name)
        if size > SPARE_BLOB_BYTES or kept == SPARE_BLOBS:
            return tuple(spare[: len(spare) - kept])
    return ()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
