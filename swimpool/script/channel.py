"""The script's connection to its peer process.

One thread writes, one reads, and one delivers. Only the last runs the user's code, such as futures'
callbacks, so a request is answered even while a callback waits for the thread that asked.
"""

import contextlib
import itertools
import os
import queue
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from swimpool import process
from swimpool.frames import FrameReader, send_frames, socket_pair
from swimpool.peer.protocol import TO_PEER, TO_SCRIPT, ToPeer, ToScript
from swimpool.stealing.entries import Blob, Job, Span
from swimpool.stealing.names import BlobId
from swimpool.stealing.requests import Answer, Barrier, Request, Submit

MAX_SUBMIT_JOBS = 512
MAX_SUBMIT_BYTES = 256 << 10
PINNED_BYTES = 256 << 20  # of blobs that the peer keeps for later jobs, besides the latest job's
PINNED_BLOBS = 1024
UNDELIVERED_BYTES = 16 << 20  # with more, the reader pauses, unless an answer is awaited
PAUSE_S = 0.002

_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()


@dataclass(slots=True)
class Order:
    """A job to submit, and the blobs that it needs."""

    job: Job
    blobs: dict[BlobId, bytes]


class Channel:
    def __init__(self, extra_fds: tuple[int, ...] = ()) -> None:
        self._sock, theirs = socket_pair()
        fds = (theirs.fileno(), *extra_fds)
        try:
            with theirs, process.signals_held():
                command = process.python_command("swimpool.peer.main", *map(str, fds))
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=fds)
        except BaseException:
            self._sock.close()
            raise
        # This holds nothing but calls that the script has submitted, and `buffersize` is how it
        # limits those. A limit here would only move the bytes to the peer, and `put` must not
        # block: a signal handler or a finalizer may call it.
        self._unsent: queue.SimpleQueue[ToPeer | Order | Span | None] = queue.SimpleQueue()
        self._undelivered: queue.SimpleQueue[tuple[ToScript, int] | threading.Event | None]
        self._undelivered = queue.SimpleQueue()
        self._read_bytes = self._delivered_bytes = 0  # each is counted by one thread
        self._tokens = itertools.count(1)
        self._waiting: dict[int, queue.SimpleQueue[Answer]] = {}
        self._is_open = True
        self._silent = False  # no more answers will come
        self._delivering: threading.Thread | None = None
        self._pinned: dict[BlobId, int] = {}
        self._pinned_bytes = 0
        self.closed = threading.Event()  # the peer has exited
        _channels.add(self)

    def start(
        self,
        on_message: Callable[[ToScript], None],
        on_answer: Callable[[Answer], None],
        on_close: Callable[[int], None],
    ) -> None:
        """`on_answer` must run none of the user's code, and may overtake earlier messages."""
        helpers = _start("writer", self._write), _start("reader", self._read, on_answer)
        self._delivering = _start("delivery", self._deliver, on_message, on_close, helpers)

    @property
    def in_callback(self) -> bool:
        return threading.current_thread() is self._delivering

    def send(self, message: ToPeer | Order | Span) -> None:
        """A span asks for calls of a job that the ledger has."""
        self._unsent.put(message)

    def token(self) -> int:
        return next(self._tokens)

    def ask(self, token: int, request: Request) -> Answer:
        """Waits for the answer. It is empty if the peer has gone."""
        answers = self._waiting[token] = queue.SimpleQueue()
        try:
            self.send(request)
            answer = Answer(token) if self._silent else answers.get()
        finally:
            del self._waiting[token]
        if isinstance(request, Barrier) and not self.in_callback:
            self._undelivered.put(delivered := threading.Event())
            if not self._silent:
                delivered.wait()
        return answer

    def join(self) -> None:
        """Waits until the peer has exited and all that it sent is delivered."""
        self.closed.wait()
        if self._delivering:
            self._delivering.join()

    def hang_up(self) -> None:
        """The peer then ends its workers and exits."""
        self._is_open = False
        self._unsent.put(None)
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def abandon(self) -> None:
        """Ends a peer that was never started."""
        self._sock.close()
        self._process.kill()
        self._process.wait()

    def _read(self, on_answer: Callable[[Answer], None]) -> None:
        reader = FrameReader(self._sock)
        try:
            while (frame := reader.next()) is not None:
                message = TO_SCRIPT.decode(frame)
                if isinstance(message, Answer):
                    on_answer(message)
                    if answers := self._waiting.get(message.token):
                        answers.put(message)
                else:
                    self._read_bytes += len(frame)
                    self._undelivered.put((message, len(frame)))
                del frame, message
                while self._is_ahead() and not self._waiting and self._is_open:
                    time.sleep(PAUSE_S)
        finally:
            self._unsent.put(None)
            with contextlib.suppress(OSError):
                self._sock.shutdown(socket.SHUT_RDWR)
            self._silent = True
            for token, answers in self._waiting.copy().items():
                answers.put(Answer(token))
            self._undelivered.put(None)

    def _is_ahead(self) -> bool:
        return self._read_bytes - self._delivered_bytes > UNDELIVERED_BYTES

    def _deliver(
        self,
        on_message: Callable[[ToScript], None],
        on_close: Callable[[int], None],
        helpers: tuple[threading.Thread, ...],
    ) -> None:
        try:
            while (item := self._undelivered.get()) is not None:
                if isinstance(item, threading.Event):
                    item.set()
                else:
                    self._delivered_bytes += item[1]
                    on_message(item[0])
                del item
        finally:
            self.hang_up()
            status = self._process.wait()
            for thread in helpers:  # or they might use the descriptor when it is another file's
                thread.join()
            self._sock.close()
            while not self._unsent.empty():
                self._unsent.get()
            while not self._undelivered.empty():
                if isinstance(late := self._undelivered.get(), threading.Event):
                    late.set()
            self.closed.set()
            on_close(status)

    def _write(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # a script may have it fatal
        try:
            with contextlib.suppress(OSError):  # the reader finds out why
                while self._write_some():
                    pass
        finally:
            self.hang_up()  # calls that cannot be sent must fail, not wait

    def _write_some(self) -> bool:
        """Sends all that is queued, with the jobs that came together in one message."""
        orders: list[Order | Span] = []
        size = 0
        item = self._unsent.get()
        while isinstance(item, Order | Span):
            orders.append(item)
            if isinstance(item, Order):
                size += len(item.job.inputs) + sum(
                    len(data) for name, data in item.blobs.items() if name not in self._pinned
                )
            if len(orders) == MAX_SUBMIT_JOBS or size > MAX_SUBMIT_BYTES or self._unsent.empty():
                break
            item = self._unsent.get()
        messages = self._submits(orders) if orders else []
        if item is not None and not isinstance(item, Order | Span):
            messages.append(item)
        send_frames(self._sock, map(TO_PEER.pieces, messages))
        return item is not None

    def _submits(self, orders: list[Order | Span]) -> list[ToPeer]:
        pinned = self._pinned
        needed = {n: d for o in orders if isinstance(o, Order) for n, d in o.blobs.items()}
        new = []
        for name, data in needed.items():
            if pinned.pop(name, None) is None:
                new.append(Blob(name, data))
                self._pinned_bytes += len(data)
            pinned[name] = len(data)
        forget = []
        while len(pinned) > len(needed) and (
            len(pinned) > PINNED_BLOBS or self._pinned_bytes > PINNED_BYTES
        ):
            forget.append(next(iter(pinned)))
            self._pinned_bytes -= pinned.pop(forget[-1])
        submit = Submit(
            tuple(order.job for order in orders if isinstance(order, Order)),
            tuple(order for order in orders if isinstance(order, Span)),
            tuple(blob for blob in new if len(blob.data) <= MAX_SUBMIT_BYTES),
            tuple(forget),
        )
        large = [Submit(blobs=(blob,)) for blob in new if len(blob.data) > MAX_SUBMIT_BYTES]
        return [*large, submit]

    def _forsake(self) -> None:
        """In a forked child, whose copy of the socket would hide the script's death."""
        self._sock.close()
        self._process.returncode = 0
        self.closed = threading.Event()
        self.closed.set()


def _start(role: str, target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"swimpool-{role}", daemon=True)
    thread.start()
    return thread


def _forsake_all() -> None:
    for channel in _channels:
        channel._forsake()


os.register_at_fork(after_in_child=_forsake_all)
