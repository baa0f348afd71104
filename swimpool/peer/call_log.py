"""Keeps what a peer's calls print, by call, and what they use, by function."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from swimpool.ipc import worker_messages as wire
from swimpool.peer.prints import CallPrints
from swimpool.process import peak_bytes
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.protocol.effects import RunChunk
from swimpool.stealing.protocol.ranges import Range
from swimpool.store.call_logs import CallLogFile, Logged, Output, Usage
from swimpool.task_thread import TaskThread

CALL_HEAD_BYTES = 1 << 20  # that are kept of one call, besides its last lines
HEADS_BYTES = 64 << 20  # of a peer. After that, it keeps only each call's last lines
MAX_BYTES = 128 << 20  # and after that, nothing
RECORD_BYTES = 64  # besides what was printed
MAX_BACKLOG_BYTES = 16 << 20  # that wait for the disk
BETWEEN_WRITES_S = 1.0
USAGE_EVERY_S = 60.0  # or as soon as a function's peak has grown by a tenth
MAX_FUNCTIONS = 256


class CallLog:
    def __init__(self, file: CallLogFile, say: Callable[[str], None]) -> None:
        self._file = file
        self._say = say
        self._kept_bytes = 0
        self._usage: dict[str, Usage] = {}  # since it was last written
        self._written_peaks: dict[str, int] = {}
        self._usage_due_at = time.monotonic() + USAGE_EVERY_S
        self._lock = threading.Lock()
        self._backlog: list[Logged] = []
        self._backlog_bytes = 0
        self._closing = threading.Event()
        self._thread: TaskThread | None = None

    def of_worker(self, cells: memoryview) -> "WorkerLog":
        return WorkerLog(self, cells)

    def prints_of(self, span: Span | None) -> CallPrints:
        head_bytes = CALL_HEAD_BYTES * (self._kept_bytes < HEADS_BYTES)
        return CallPrints(partial(self._add_output, span), head_bytes)

    def add_usage(self, function: str, used: wire.Used) -> None:
        if function not in self._written_peaks and len(self._written_peaks) >= MAX_FUNCTIONS:
            return
        known = self._usage.get(function, Usage(function, 0.0, 0.0, 0))
        peak = max(known.peak_bytes, used.peak_bytes)
        seconds, cpu_s = known.seconds + used.seconds, known.cpu_s + used.cpu_s
        self._usage[function] = Usage(function, seconds, cpu_s, peak)
        has_grown = peak > 1.1 * self._written_peaks.get(function, -1)
        if has_grown or time.monotonic() >= self._usage_due_at:
            self._write_usage()

    async def close(self) -> None:
        self._closing.set()
        if self._written_peaks:
            self._write_usage()
        if self._thread:
            await self._thread.drain()

    def _write_usage(self) -> None:
        self._usage[""] = Usage("", 0.0, 0.0, peak_bytes() + peak_bytes(os.getppid()))
        for name, usage in self._usage.items():
            self._written_peaks[name] = max(usage.peak_bytes, self._written_peaks.get(name, 0))
            self._add(usage, RECORD_BYTES)
        self._usage.clear()
        self._usage_due_at = time.monotonic() + USAGE_EVERY_S

    def _add_output(self, span: Span | None, data: bytes) -> None:
        if not data or self._kept_bytes >= MAX_BYTES:
            return
        self._kept_bytes += (size := RECORD_BYTES + len(data))
        self._add(Output(span, time.time(), data), size)
        if self._kept_bytes >= MAX_BYTES:
            self._say(
                f"this peer's calls have printed over {MAX_BYTES >> 20} MiB, and `swimpool logs` "
                "gets no more from it. Print less, or write to files."
            )

    def _add(self, item: Logged, size_bytes: int) -> None:
        with self._lock:
            if self._backlog_bytes > MAX_BACKLOG_BYTES:
                return
            self._backlog.append(item)
            self._backlog_bytes += size_bytes
            is_first = len(self._backlog) == 1
        if is_first:
            self._thread = self._thread or TaskThread(lambda _: None)
            self._thread.add(self._write)

    def _write(self) -> None:
        with self._lock:
            items, size_bytes = self._backlog, self._backlog_bytes
            self._backlog, self._backlog_bytes = [], 0
        self._file.append(items)
        if size_bytes < CALL_HEAD_BYTES // 4:  # or else the backlog might overflow
            self._closing.wait(BETWEEN_WRITES_S)


class WorkerLog:
    """Tells whose prints are in one worker's pipe. See `PrintFence` for the worker's part."""

    def __init__(self, log: CallLog, cells: memoryview) -> None:
        self._log = log
        self._cells = cells
        self.chunks: deque[RunChunk] = deque()  # that the worker has not finished
        self._first = 0  # no call with a lower serial number has prints that are unread
        self._span: Span | None = None
        self._prints: CallPrints | None = None  # of that span

    def read(self, pipe: int, most_bytes: int) -> bytes:
        """While bytes are unread the worker cannot settle, so the order of these steps matters."""
        cells = self._cells
        in_call = cells[wire.REACHED] - 1
        size = wire.unread_bytes(pipe)
        first, stop = max(self._first, cells[wire.SETTLED]), cells[wire.REACHED]
        cells[wire.READS] += 1
        data = os.read(pipe, size or most_bytes)
        span = self._calls(first, stop if size else cells[wire.REACHED])
        self._first = in_call
        if span != self._span:
            self.end_prints()
        if data:
            self._span, self._prints = span, self._prints or self._log.prints_of(span)
            self._prints.feed(data)
        return data

    def on_used(self, used: wire.Used) -> None:
        self._log.add_usage(self.chunks[0].ranges[-1].job.name, used)

    def on_chunk_ended(self) -> None:
        ended, span = self.chunks.popleft(), self._span
        if self._prints and (not span or any(_holds(each, span) for each in ended.ranges)):
            self.end_prints()

    def end_prints(self) -> None:
        if self._prints:
            self._prints.end_worker(last=False)
        self._prints = None

    def _calls(self, first: int, stop: int) -> Span | None:
        """Those with these serial numbers, in the range that has the last of them."""
        for chunk in self.chunks if first < stop else ():
            serial = chunk.serial
            for each in chunk.ranges:
                if serial < stop <= serial + len(each):
                    shift = each.start - serial
                    return Span(each.job.id, max(first, serial) + shift, stop + shift)
                serial += len(each)
        return None


def _holds(calls: Range, span: Span) -> bool:
    return calls.job.id == span.job and calls.start <= span.start < calls.stop
