"""Sends the script's requests to its peer, with the jobs that came together in one message."""

import contextlib
import math
import queue
import signal
import socket
import threading
from collections import deque

from cachetools import LRUCache

from swimpool.ipc.frames import send_messages
from swimpool.ipc.script_messages import TO_PEER, ToPeer
from swimpool.p2p.transport.frames import LENGTH_BYTES
from swimpool.stealing.ids import BlobId
from swimpool.stealing.ledger.entries import Blob, Span
from swimpool.stealing.protocol.client import Submit
from swimpool.stealing.replay import Order

MAX_SUBMIT_JOBS = 512
MAX_SUBMIT_BYTES = 256 << 10
PINNED_BYTES = 256 << 20  # of blobs that the peer keeps for later jobs, besides the latest job's
PINNED_BLOBS = 1024
ATOMIC_BYTES = 2048  # a socket takes so much whole or not at all
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_AT_ONCE = int(socket.MSG_DONTWAIT | _NO_SIGNAL)


class Sender:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        # This holds nothing but calls that the script has submitted, and `buffersize` is how it
        # limits those. A limit here would only move the bytes to the peer, and `put` must not
        # block: a signal handler or a finalizer may call it.
        self._queue: queue.SimpleQueue[ToPeer | Order | Span | None] = queue.SimpleQueue()
        self._unwritten: deque[None] = deque()  # one for each item, until it is on the socket
        # The sizes of the blobs that the peer has. `_submits` evicts, since it must tell the peer.
        self._pinned: LRUCache[BlobId, int] = LRUCache(math.inf, getsizeof=int)
        self.writing = threading.RLock()

    def put(self, item: ToPeer | Order | Span | None) -> None:
        """None ends `run`."""
        self._unwritten.append(None)
        self._queue.put(item)

    def try_now(self, order: Order) -> bool:
        """Spares a lone small call the trip through `run`'s thread. Returns whether it could."""
        if self._unwritten or len(order.job.inputs) > ATOMIC_BYTES or not _NO_SIGNAL:
            return False
        payload, *large = TO_PEER.pack(Submit((order.job,)))
        frame = len(payload).to_bytes(LENGTH_BYTES) + payload
        with self.writing:
            if large or len(frame) > ATOMIC_BYTES or not order.blobs.keys() <= self._pinned.keys():
                return False
            try:
                return bool(self._sock.send(frame, _AT_ONCE))
            except OSError:
                return False

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # a script may have it fatal
        with contextlib.suppress(OSError):  # whoever reads finds out why
            while self._write_some():
                pass

    def drop_all(self) -> None:
        while not self._queue.empty():
            self._queue.get()

    def _write_some(self) -> bool:
        orders: list[Order | Span] = []
        size = 0
        item = self._queue.get()
        while isinstance(item, Order | Span):
            orders.append(item)
            if isinstance(item, Order):
                size += len(item.job.inputs) + sum(
                    len(data) for name, data in item.blobs.items() if name not in self._pinned
                )
            if len(orders) == MAX_SUBMIT_JOBS or size > MAX_SUBMIT_BYTES or self._queue.empty():
                break
            item = self._queue.get()
        others = [] if item is None or isinstance(item, Order | Span) else [item]
        with self.writing:
            messages = self._submits(orders) if orders else []
            send_messages(self._sock, [TO_PEER.pack(each) for each in (*messages, *others)])
        for _ in range(len(orders) + len(others)):
            self._unwritten.pop()
        return item is not None

    def _submits(self, orders: list[Order | Span]) -> list[ToPeer]:
        pinned = self._pinned
        needed = {n: d for o in orders if isinstance(o, Order) for n, d in o.blobs.items()}
        new = [Blob(name, data) for name, data in needed.items() if name not in pinned]
        pinned.update((name, len(data)) for name, data in needed.items())
        forget = []
        while len(pinned) > len(needed) and (
            len(pinned) > PINNED_BLOBS or pinned.currsize > PINNED_BYTES
        ):
            forget.append(pinned.popitem()[0])
        submit = Submit(
            tuple(order.job for order in orders if isinstance(order, Order)),
            tuple(order for order in orders if isinstance(order, Span)),
            tuple(blob for blob in new if len(blob.data) <= MAX_SUBMIT_BYTES),
            tuple(forget),
        )
        large = [Submit(blobs=(blob,)) for blob in new if len(blob.data) > MAX_SUBMIT_BYTES]
        return [*large, submit]
