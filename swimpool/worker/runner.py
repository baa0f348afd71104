"""Makes the calls of each chunk, and sends their results back in as few messages as it can."""

import contextlib
import os
import socket
import threading
from time import perf_counter
from typing import Any

from swimpool import long_calls, notices, process
from swimpool.capture.errors import pack_error
from swimpool.capture.loader import CannotLoad, Loader
from swimpool.capture.results import PLAIN, seal, value_pieces
from swimpool.ipc.frames import MessageReader, send_messages
from swimpool.ipc.packing import Message, joined
from swimpool.ipc.worker_messages import (
    HALT,
    NEWS,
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
    Progress,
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

FLUSH_BYTES = 1 << 20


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
        self._call = CurrentCall(cells, self._loader, self._blobs, self._report, self._send_notes)
        self._fence: PrintFence | None = None  # this and the meter need a run directory
        self._meter: Meter | None = None
        long_calls.current = self._call
        self._loader.take_over()
        notices.deliver_by(self._warnings.append)

    def serve(self) -> None:
        reader = MessageReader(self._sock)
        self._tell(Ready())
        self.flush()
        while (message := reader.next()) is not None:
            match ORDERS.unpack(message):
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
                        self._fence, self._meter = PrintFence(self._cells), Meter()
                case Forget(blobs):
                    for blob in blobs:
                        del self._blobs[blob]
                        self._loader.forget(blob)
            del message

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
        self.tend()

    def tend(self) -> None:
        if attempt := self._call.attempt:
            attempt.look()

    def _run_chunk(self, serial: int, parts: tuple[Part, ...], timed: bool) -> None:
        fence, meter = self._fence, self._meter
        if meter:
            meter.begin()
        for part in parts:
            self._run(serial, part, timed)
            serial += part[3] - part[2]
            if fence:
                fence.settle()
        self._call.continued.clear()
        process.flush_streams()
        if meter and (used := meter.end()):
            self._tell(used)
        self._tell(RunOver())
        self.flush()

    def _run(self, serial: int, part: Part, timed: bool) -> None:
        # The worker marks a call and then looks at HALT, the peer sets HALT and then looks at the
        # mark. So a call that the peer takes back never starts.
        cells, current, (function, inputs, start, stop, _, _) = self._cells, self._call, part
        if cells[HALT]:
            return
        cells[REACHED] = serial + 1
        try:
            call, items = self._loader.load(function, inputs, start, stop)
        except CannotLoad as error:
            self._tell(Skipped(stop - start, True, error.body))
            return
        if (observer := self._loader.mirror.observer) and observer.has_news:
            with self._lock:
                refusal = self._refusal()
            if refusal:
                self._tell(Skipped(stop - start, True, refusal))
                return
        if timed:
            self._tell(Loaded())
            self.flush()
        append, plain, size = self._values.append, PLAIN, 0
        self._since, current.part = perf_counter(), (serial, part)
        for item in self._fence.between(items) if self._fence else items:
            cells[REACHED] = serial = serial + 1
            if cells[HALT]:
                break
            try:
                value = call(item)
                if type(value) in plain and current.attempt is None:
                    append(value)
                    continue
                value, weight = seal(value)
            except CannotLoad as error:
                self._tell(Skipped(1, False, error.body))
            except BaseException as error:
                if os.getpid() != self._pid:
                    raise  # the call forked, and this is its child's `sys.exit`
                current.close(returned=False)
                body = pack_error(error, self._where)
                self._tell(Done(1, True, body, perf_counter() - self._since))
            else:
                if current.attempt and (folder := current.close(returned=True)):
                    self._finish_long_call(value, folder)
                else:
                    append(value)
                del value
                size += weight
                if size > FLUSH_BYTES:
                    size = 0
                    self.flush()
        current.part = None
        with self._lock:
            self._pack()

    def _finish_long_call(self, value: object, folder: str) -> None:
        with self._lock:
            self._pack()
            if not self._refusal():  # or else the call goes on elsewhere, from its states
                self._queue(Left(folder))
            self._values.append(value)
            self._pack()

    def _report(self, progress: Progress) -> None:
        with self._lock:
            self._queue(progress)
        self.flush()

    def _send_notes(self) -> bool:
        """Sends warnings and dependencies now. Returns whether the call's work may count."""
        with self._lock:
            refusal = self._refusal()
        self.flush()
        return not refusal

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

    def _queue(self, news: News) -> None:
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
