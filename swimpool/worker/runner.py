"""Makes the calls of each chunk, and sends their results back in as few messages as it can."""

import contextlib
import os
import socket
import threading
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING, Any, cast

from swimpool import long_calls, notices, process
from swimpool.capture import stored
from swimpool.capture.errors import pack_error
from swimpool.capture.loader import CannotLoad, Loader
from swimpool.capture.results import PLAIN, NamesFunctions, seal, value_pieces
from swimpool.ipc.frames import MessageReader, send_messages
from swimpool.ipc.packing import Message, joined
from swimpool.ipc.worker_messages import (
    HALT,
    NEWS,
    NOTES_FD,
    ORDERS,
    REACHED,
    Continue,
    Depends,
    Done,
    Forget,
    Keep,
    Left,
    Loaded,
    News,
    Part,
    Ready,
    Run,
    RunOver,
    Saving,
    Skipped,
    Warned,
)
from swimpool.worker.current_call import CurrentCall
from swimpool.worker.meter import Meter
from swimpool.worker.print_fence import PrintFence

if TYPE_CHECKING:
    from swimpool.ipc.nesting_messages import GoOn, Wait
    from swimpool.store.bodies import BodyWriter

FLUSH_BYTES = 1 << 20
REFERENCE_BYTES = 1 << 20  # a result of `submit` of this size stays in the run directory
INTERRUPTED = (
    "A signal's handler has raised {!r} while a call waited for its children. Wait with a timeout, "
    "as in result(timeout=3600), to let it through."
)


class Runner:
    def __init__(self, sock: socket.socket, cells: memoryview, where: str) -> None:
        self._sock = sock
        self._cells = cells
        self._where = where
        self._pid = os.getpid()
        self._blobs: dict[bytes, bytes] = {}
        self._loader = Loader(self._blobs, where)
        # The calling thread appends to `_values` without the lock. All else is under it.
        self._lock = threading.Lock()
        self._values: list[Any] = []
        self._since = 0.0
        self._unsent: list[Message] = []
        self._warnings: list[str] = []  # they may come from any thread, even under the lock
        self._later: deque[Any] = deque()  # and so may these, for the next message
        self._reader = MessageReader(sock)
        self._waiting_calls = 0
        self._bodies: BodyWriter | None = None
        self._call = CurrentCall(cells, self._loader, self._blobs, self)
        self._fence: PrintFence | None = None  # this and the meter need a run directory
        self._meter: Meter | None = None
        long_calls.current = self._call
        self._loader.take_over()
        notices.deliver_by(self._warnings.append)

    def serve(self) -> None:
        self._tell(Ready())
        self.flush()
        self._obey()

    def wait(self, news: "Wait") -> "GoOn":
        """Ends the chunk of the running call, and takes orders until that may go on."""
        self._cells[HALT] = 1
        with self._lock:
            self._pack()
            self._queue(news)
            worked_s = perf_counter() - self._since
        if self._fence:
            self._fence.settle()
        self._end_chunk()
        self._waiting_calls += 1
        try:
            go_on = self._obey()
        except BaseException as error:
            if os.getpid() == self._pid:  # the peer takes the call for waiting, so it cannot go on
                os.write(NOTES_FD, INTERRUPTED.format(error).encode(errors="replace"))
                os._exit(1)
            raise
        if go_on is None:
            os._exit(0)
        self._waiting_calls -= 1
        self._since = perf_counter() - worked_s
        if self._meter:
            self._meter.begin()
        return go_on

    def send(self, news: Any) -> None:
        """For what a call has to say before its end."""
        self.send_later(news)
        self.flush()

    def send_later(self, news: Any) -> None:
        self._later.append(news)

    def send_notes(self) -> bool:
        """Sends warnings and dependencies now. Returns whether the call's work may count."""
        with self._lock:
            refusal = self._refusal()
        self.flush()
        return not refusal

    def _obey(self) -> "GoOn | None":
        """None means that the peer has closed the socket."""
        while (message := self._reader.next()) is not None:
            match order := ORDERS.unpack(message):
                case Run(serial, parts, timed):
                    self._run_chunk(serial, parts, timed)
                case Keep(blob, data):
                    self._blobs[blob] = data
                    del data
                case Continue(job, index) as past:
                    self._call.continued[job, index] = past
                case Saving() as saving:
                    self._call.saving = saving
                    if saving.secret:
                        stored.Scope.run = saving.folder
                        self._fence, self._meter = PrintFence(self._cells), Meter()
                case Forget(blobs):
                    for blob in blobs:
                        del self._blobs[blob]
                        self._loader.forget(blob)
                case _:
                    return cast("GoOn", order)
            del message, order
        return None

    def flush(self) -> None:
        with self._lock:
            self._pack()
            unsent, self._unsent = self._unsent, []
            with contextlib.suppress(ConnectionError):  # the next read ends the worker
                send_messages(self._sock, unsent)

    def look(self) -> None:
        """During a long call, notes its native libraries before anyone can rebuild them."""
        if observer := self._loader.mirror.observer:
            with self._lock:
                observer.look()
        if self._later:
            self.flush()
        self.tend()

    def tend(self) -> None:
        if attempt := self._call.attempt:
            attempt.look()

    def _run_chunk(self, serial: int, parts: tuple[Part, ...], timed: bool) -> None:
        fence, meter = self._fence, self._meter
        if meter:
            meter.begin()
        for part in parts:
            has_waited = self._run(serial, part, timed)
            serial += part.stop - part.start
            if fence:
                fence.settle()
            if has_waited:
                break
        if not self._waiting_calls:
            self._call.continued.clear()
        self._end_chunk()

    def _end_chunk(self) -> None:
        process.flush_streams()
        if self._meter and (used := self._meter.end()):
            self._tell(used)
        self._tell(RunOver())
        self.flush()

    def _run(self, serial: int, part: Part, timed: bool) -> bool:
        """Returns whether a call has waited, so that the rest of the chunk is no longer ours."""
        # The worker marks a call and then looks at HALT, the peer sets HALT and then looks at the
        # mark. So a call that the peer takes back never starts.
        cells, current, (function, inputs, start, stop) = self._cells, self._call, part[:4]
        if cells[HALT]:
            return False
        cells[REACHED] = serial + 1
        try:
            call, items = self._loader.load(function, inputs, start, stop)
        except CannotLoad as error:
            self._tell(Skipped(stop - start, True, error.body))
            return False
        if (observer := self._loader.mirror.observer) and observer.has_news:
            with self._lock:
                refusal = self._refusal()
            if refusal:
                self._tell(Skipped(stop - start, True, refusal))
                return False
        if timed:
            self._tell(Loaded())
            self.flush()
        append, plain, size, frame = self._values.append, PLAIN, 0, None
        self._since, current.part = perf_counter(), (serial, part, threading.active_count())
        for item in self._fence.between(items) if self._fence else items:
            cells[REACHED] = serial = serial + 1
            if cells[HALT]:
                break
            try:
                value = call(item)
                if type(value) in plain and current.frame is None:
                    append(value)
                    continue
                if frame := current.frame:
                    self._end_children(returned=True)
                value, weight = seal(value)
            except CannotLoad as error:
                self._tell(Skipped(1, False, error.body))
            except BaseException as error:
                if os.getpid() != self._pid:
                    raise  # the call forked, and this is its child's `sys.exit`
                frame = current.frame
                self._end_children(returned=False)
                current.close(returned=False)
                body = pack_error(error, self._where)
                self._tell(Done(1, True, body, perf_counter() - self._since))
            else:
                folder = current.close(returned=True) if frame else ""
                by_reference = weight >= REFERENCE_BYTES and self._can_stay(value, part)
                if folder or by_reference:
                    self._finish_alone(value, folder, by_reference=by_reference)
                else:
                    append(value)
                del value
                size += weight
                if size > FLUSH_BYTES:
                    size = 0
                    self.flush()
            if frame and frame.has_waited:
                break
        current.part = None
        with self._lock:
            self._pack()
        return frame is not None and frame.has_waited

    def _end_children(self, *, returned: bool) -> None:
        """All that a call has to say of its children must come before its result."""
        self._call.end_children(returned=returned)
        with self._lock:
            self._pack()

    def _can_stay(self, sealed: object, part: Part) -> bool:
        """Whether other calls could read this result from the run directory."""
        has_place = part.by_reference and self._call.directory is not None
        return has_place and not isinstance(sealed, NamesFunctions)

    def _finish_alone(self, value: object, folder: str, *, by_reference: bool) -> None:
        """For a call that has left a folder, or whose result stays in the run directory."""
        with self._lock:
            self._pack()
        pieces = value_pieces([value])
        body = self._store(pieces) if by_reference else joined(pieces)
        with self._lock:
            if folder and not self._refusal():  # or else it goes on elsewhere, from its states
                self._queue(Left(folder))
        self._tell(Done(1, False, body, perf_counter() - self._since))

    def _store(self, pieces: list[bytes | memoryview]) -> bytes:
        from swimpool.store.bodies import BodyWriter

        assert self._call.directory
        self._bodies = self._bodies or BodyWriter(self._call.directory)
        return self._bodies.write(pieces)

    def _tell(self, news: News) -> None:
        with self._lock:
            self._pack()
            self._queue(news)
            self._since = perf_counter()

    def _pack(self) -> None:
        if count := len(self._values):
            now = perf_counter()
            body = joined(value_pieces(self._values[:count]))
            del self._values[:count]
            self._queue(Done(count, False, body, now - self._since))
            self._since = now
        while self._later:
            self._queue(self._later.popleft())

    def _queue(self, news: "News | Wait") -> None:
        if type(news) is Done and (refusal := self._refusal()):
            news = Skipped(news.count, True, refusal)
        self._unsent.append(NEWS.pack(news))

    def _refusal(self) -> bytes | None:
        """Queues dependencies and warnings. Returns an error if the results must not count."""
        observer = self._loader.mirror.observer
        try:
            if observer and (record := observer.report()):
                self._unsent.append(NEWS.pack(Depends(*record)))
        except ImportError as error:
            return pack_error(error, self._where)
        finally:
            while self._warnings:
                self._unsent.append(NEWS.pack(Warned(self._warnings.pop(0))))
        return None
