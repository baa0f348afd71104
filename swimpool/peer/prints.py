"""What the script and the calls print in a shared run."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable

from swimpool.process import write_all
from swimpool.store.directory import RunDirectory
from swimpool.store.identity import RunGone

READ_BYTES = 64 << 10
MAX_LINE_BYTES = 64 << 10
HEAD_BYTES = 8 << 20  # that a worker may print at full speed
REFILL_BYTES_PER_S = 1 << 10  # and how fast that allowance returns
TAIL_BYTES = 16 << 10
LEAST_TAIL_BYTES = 2 << 10  # of a worker that dies with no allowance left


class StdoutCopy:
    """Passes the seed's stdout on, and keeps a copy in the folder of its term."""

    def __init__(self, pipe: int, directory: RunDirectory, term: int) -> None:
        os.set_blocking(pipe, False)
        self._pipe = pipe
        self._directory = directory
        self._folder = directory.outputs(term)
        self._path = os.path.join(self._folder, "stdout")
        self._size = 0
        self._stop, self._stopper = os.pipe()
        self._then: Callable[[], None] = lambda: None
        threading.Thread(target=self._copy, daemon=True).start()

    def finish(self, then: Callable[[], None]) -> None:
        """Calls `then`, from another thread, once all that was printed so far is in the copy."""
        self._then = then
        os.write(self._stopper, b".")

    def _copy(self) -> None:
        with contextlib.suppress(RunGone):
            self._directory.files.make_folder(self._folder)
        self._store(b"")
        sources = select.poll()  # `select` refuses descriptors from 1,024 up
        sources.register(self._pipe, select.POLLIN)
        sources.register(self._stop, select.POLLIN)
        while self._stop not in dict(sources.poll()):
            if not self._pass_on():
                sources.unregister(self._pipe)
        # A child of the script may print for ever; what the script wrote fits in the pipe.
        for _ in range(32):
            if not self._pass_on():
                break
        self._then()

    def _pass_on(self) -> bool:
        try:
            data = os.read(self._pipe, READ_BYTES)
        except BlockingIOError:
            return False
        write_all(1, data)
        self._store(data)
        return bool(data)

    def _store(self, data: bytes) -> None:
        with contextlib.suppress(RunGone):  # the seed's next renewal finds that too, and it leaves
            self._directory.files.write_at(self._path, data, self._size, sync=False)
        self._size += len(data)


class CallPrints:
    """Passes on what a worker prints, in whole lines. Of a flood it keeps the head and tail.

    It goes on to serve the worker's replacement, so that a crash brings no new allowance.
    """

    def __init__(self, write: Callable[[bytes], None], head_bytes: int = HEAD_BYTES) -> None:
        self._write = write
        self._partial = b""
        self._allowance = self._head_bytes = float(head_bytes)
        self._counted_at = time.monotonic()
        self._tail = b""
        self._withheld = 0

    def feed(self, data: bytes) -> None:
        data = self._partial + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > MAX_LINE_BYTES:
            cut = len(data)
        lines, self._partial = data[:cut], data[cut:]
        now = time.monotonic()
        refill = (now - self._counted_at) * REFILL_BYTES_PER_S
        self._allowance, self._counted_at = min(self._head_bytes, self._allowance + refill), now
        if not self._withheld and len(lines) <= self._allowance:
            self._allowance -= len(lines)
            self._write(lines)
            return
        self._withheld += len(lines)
        self._tail = (self._tail + lines)[-TAIL_BYTES:]
        if self._allowance > 4 * TAIL_BYTES:
            self._write_tail(TAIL_BYTES)

    def end_worker(self, *, last: bool) -> None:
        """Writes a worker's withheld output, limited by the allowance unless it is the `last`."""
        if self._partial:
            self.feed(b"\n")
        self._write_tail(TAIL_BYTES if last else max(LEAST_TAIL_BYTES, int(self._allowance)))

    def _write_tail(self, size_bytes: int) -> None:
        tail = self._tail[-size_bytes:]
        self._allowance = max(0.0, self._allowance - len(tail))
        if self._withheld > len(tail):
            tail = tail[tail.find(b"\n", 0, -1) + 1 :]
            note = f"swimpool: left out {self._withheld - len(tail):,} bytes that calls printed\n"
            tail = note.encode() + tail
        self._write(tail)
        self._tail, self._withheld = b"", 0
