"""The script's connection to its peer process.

One thread writes. Another reads and delivers, and only that one runs the user's code, such as
futures' callbacks. A third reads in its place while an answer is awaited, so a request is answered
even while a callback waits for the thread that asked.
"""

import contextlib
import itertools
import os
import queue
import socket
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from swimpool.ipc.frames import MessageReader
from swimpool.ipc.script_messages import TO_SCRIPT, Standing, Survey, ToPeer, ToScript
from swimpool.script.peer_process import PeerProcess
from swimpool.script.sender import Sender
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.protocol.client import Answer, Barrier, Request
from swimpool.stealing.replay import Order

_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()


class _Asker(NamedTuple):
    answers: queue.SimpleQueue[Answer | Standing]
    in_turn: bool  # it is answered only when all that came before has been delivered


class Channel:
    def __init__(self, peer: PeerProcess) -> None:
        self._sock, self.peer = peer.socket, peer
        self.abandon = peer.abandon
        self._sender = Sender(self._sock)
        self._reader = MessageReader(self._sock)
        self._reading = threading.Lock()
        # It grows beyond one reading only while an answer is awaited.
        self._undelivered: queue.SimpleQueue[ToScript | Callable[[], None]]
        self._undelivered = queue.SimpleQueue()
        self._tokens = itertools.count(1)
        self._waiting: dict[int, _Asker] = {}
        self._asked: queue.SimpleQueue[bool] = queue.SimpleQueue()  # wakes the stand-in
        self._silent = False  # no more answers will come
        self._delivering: threading.Thread | None = None
        self._on_answer: Callable[[Answer], None]
        self.closed = threading.Event()  # the peer has exited
        _channels.add(self)

    def start(
        self,
        on_message: Callable[[ToScript], None],
        on_answer: Callable[[Answer], None],
        on_close: Callable[[int], None],
    ) -> None:
        """`on_answer` must run none of the user's code, and may overtake earlier messages."""
        self._on_answer = on_answer
        helpers = _start("writer", self._write), _start("stand-in", self._stand_in)
        self._delivering = _start("delivery", self._deliver, on_message, on_close, helpers)

    @property
    def in_callback(self) -> bool:
        return threading.current_thread() is self._delivering

    def send(self, message: ToPeer | Order | Span) -> None:
        """A span asks for calls of a job that the ledger has."""
        self._sender.put(message)

    def send_alone(self, order: Order) -> None:
        """For an order that no others are likely to follow."""
        if not self._sender.try_now(order):
            self._sender.put(order)

    def token(self) -> int:
        return next(self._tokens)

    def ask(self, token: int, request: Request) -> Answer:
        """Waits for the answer. It is empty if the peer has gone."""
        answer = self._ask(token, request)
        assert isinstance(answer, Answer)
        return answer

    def survey(self) -> Standing:
        """How the run stands. It is empty if the peer has gone."""
        token = self.token()
        answer = self._ask(token, Survey(token))
        return answer if isinstance(answer, Standing) else Standing()

    def join(self) -> None:
        """Waits until the peer has exited and all that it sent is delivered."""
        self.closed.wait()
        if self._delivering:
            self._delivering.join()

    def hang_up(self) -> None:
        """The peer then ends its workers and exits."""
        self._sender.put(None)
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def _ask(self, token: int, request: Request | Survey) -> Answer | Standing:
        in_turn = isinstance(request, Barrier) and not self.in_callback
        asker = self._waiting[token] = _Asker(queue.SimpleQueue(), in_turn)
        try:
            self.send(request)
            self._asked.put(True)
            return Answer(token) if self._silent else asker.answers.get()
        finally:
            self._waiting.pop(token, None)

    def _write(self) -> None:
        try:
            self._sender.run()
        finally:
            self.hang_up()  # calls that cannot be sent must fail, not wait

    def _stand_in(self) -> None:
        while self._asked.get():
            try:
                with self._reading:
                    while self._waiting and not self._silent:
                        self._read()
            finally:
                self._undelivered.put(_nothing)  # the delivery thread may read again

    def _read(self) -> None:
        is_open = False
        try:
            received = self._reader.receive()
            while self._reader.messages:
                self._route(TO_SCRIPT.unpack(self._reader.messages.popleft()))
            is_open = received
        finally:
            if not is_open:
                self._fall_silent()

    def _route(self, message: ToScript) -> None:
        if not isinstance(message, Answer | Standing):
            self._undelivered.put(message)
            return
        if isinstance(message, Answer):
            self._on_answer(message)
        if asker := self._waiting.pop(message.token, None):
            if asker.in_turn:
                self._undelivered.put(partial(asker.answers.put, message))
            else:
                asker.answers.put(message)

    def _fall_silent(self) -> None:
        self._sender.put(None)
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        self._silent = True
        for token, asker in self._waiting.copy().items():
            asker.answers.put(Answer(token))

    def _next(self) -> ToScript | Callable[[], None] | None:
        """None comes after the peer's last message."""
        while self._undelivered.empty() and self._reading.acquire(blocking=False):
            try:
                if self._undelivered.empty():
                    if self._silent:
                        return None
                    self._read()
            finally:
                self._reading.release()
        return self._undelivered.get()

    def _deliver(
        self,
        on_message: Callable[[ToScript], None],
        on_close: Callable[[int], None],
        helpers: tuple[threading.Thread, ...],
    ) -> None:
        try:
            while (item := self._next()) is not None:
                if callable(item):
                    item()
                else:
                    on_message(item)
                del item
        finally:
            self._fall_silent()
            self._asked.put(False)
            status = self.peer.wait()
            for thread in helpers:  # or they might use the descriptor when it is another file's
                thread.join()
            with self._sender.writing:
                self._sock.close()
            self._sender.drop_all()
            while not self._undelivered.empty():
                if callable(late := self._undelivered.get()):
                    late()
            self.closed.set()
            on_close(status)

    def _forsake(self) -> None:
        """In a forked child, whose copy of the socket would hide the script's death."""
        self._sock.close()
        self.peer.disown()
        self.closed = threading.Event()
        self.closed.set()


def _nothing() -> None:
    pass


def _start(role: str, target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"swimpool-{role}", daemon=True)
    thread.start()
    return thread


def _forsake_all() -> None:
    for channel in _channels:
        channel._forsake()


os.register_at_fork(after_in_child=_forsake_all)
