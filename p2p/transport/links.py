"""Which stream carries the messages to each peer, and which streams are kept.

A peer reads from all its streams, but writes to another peer on only one until that one has ended.
That keeps messages in order, even when two peers dial each other at once and get two streams.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import trio
from cachetools import FIFOCache

from swimpool.p2p.codec import Codec
from swimpool.p2p.transport.channel import Channel
from swimpool.p2p.transport.dialing import Dial
from swimpool.p2p.transport.frames import Outbox
from swimpool.p2p.transport.hello import Greeter
from swimpool.p2p.transport.limits import Limits
from swimpool.p2p.transport.stream import Stream
from swimpool.p2p.wire import MAX_ADDRESSES, Loss, Member, PeerId, Received, StreamLost

FLUSH_POLL_S = 0.002  # the kernel has no event for "all acknowledged"


@dataclass(slots=True)
class _Link:
    """The connection to one peer. It exists while that peer has a stream or is being dialed."""

    peer: Member
    streams: list[Stream] = field(default_factory=list)  # the first is the one written to
    waiting: Outbox = field(default_factory=Outbox)  # while no first stream is open for writing
    dial: Dial | None = None


@dataclass(eq=False)
class Links:
    _greeter: Greeter
    _limits: Limits
    _codec: Codec[Any]
    _deliver: Callable[[Received | StreamLost], None]
    _on_batch: Callable[[], None]

    def __post_init__(self) -> None:
        self._links: dict[PeerId, _Link] = {}
        self._proven: FIFOCache[PeerId, tuple[str, ...]] = FIFOCache(self._limits.peers)
        self._open: set[Stream] = set()
        self._outbound: set[Stream] = set()
        self._closing: dict[Stream, None] = {}  # the oldest first
        self._dial_slots = trio.CapacityLimiter(self._limits.dials)
        self._stopped = False
        self._quiet_follows = False  # if set, replies are written without waking `run`
        # What `run` does in the next turn of the event loop.
        self._unwritten: set[Stream] = set()
        self._unstarted: deque[Callable[[], Any]] = deque()
        self._unreported: deque[StreamLost] = deque()
        self._wake = trio.Event()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await self._wake.wait()
                self._wake = trio.Event()
                for _ in range(len(self._unreported)):
                    self._deliver(self._unreported.popleft())
                    self._on_batch()
                while self._unstarted:
                    nursery.start_soon(self._unstarted.popleft())
                self._write()

    def close(self) -> None:
        """After `run`: close the streams that it had not started yet."""
        self._stopped = True
        for stream in (*self._open, *self._closing):
            stream.channel.close()
        self._links.clear()

    def send(self, to: Member, pieces: list[bytes]) -> None:
        if self._stopped:
            return
        link = self._links.get(to.id)
        if link is None:
            if len(self._links) >= self._limits.peers:
                self._report(StreamLost(to, Loss.SILENT, "too many peers are being dialed"))
                return
            link = self._links[to.id] = _Link(to)
            self._start_dial(link)
        stream = link.streams[0] if link.streams else None
        if stream and not stream.closing:
            outbox = stream.channel.outbox
            self.on_output(stream)
        else:
            outbox = link.waiting
        outbox.put(*pieces)
        if outbox.size_bytes > self._limits.queued_bytes:
            fault = f"more than {self._limits.queued_bytes} bytes were waiting to be sent to it"
            if stream:
                stream.end(fault)
            else:
                self._give_up(link, StreamLost(to, Loss.RESET, fault))

    async def flush(self) -> None:
        await trio.lowlevel.checkpoint()
        for peer in list(self._links):
            while (link := self._links.get(peer)) and (
                link.waiting.size_bytes or not all(s.channel.acknowledged for s in link.streams)
            ):
                await trio.sleep(FLUSH_POLL_S)

    def adopt(
        self, peer: Member, channel: Channel, address: str, *, outbound: bool = False
    ) -> None:
        """Take over a channel on which `peer` has authenticated, from or at `address`."""
        if address in peer.addresses:
            self._remember(peer.id, address)
        link = self._links.setdefault(peer.id, _Link(peer))
        self._stop_dial(link)
        # A peer dials only when it has no stream, so it has lost the one that it dialed before.
        stale = [s for s in link.streams if not (outbound or s.outbound or s.closing)]
        stream = Stream(peer, channel, self, outbound=outbound)
        link.streams.append(stream)
        self._open.add(stream)
        if outbound:
            self._outbound.add(stream)
        self._start(stream.run)
        self.on_output(stream)
        for old in stale:
            old.end("it opened a new stream")
        self._move_on(link)
        self._trim(self._outbound, self._limits.outbound_streams)
        self._trim(self._open, self._limits.streams)

    def on_frame(self, stream: Stream, payload: bytes) -> None:
        self._quiet_follows = True
        self._deliver(Received(stream.peer, self._codec.decode(payload)))

    def on_output(self, stream: Stream) -> None:
        self._unwritten.add(stream)
        if not self._quiet_follows:
            self._wake.set()

    def on_quiet(self) -> None:
        if self._quiet_follows:
            self._on_batch()
        self._quiet_follows = False
        self._write()

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        nested, self._quiet_follows = self._quiet_follows, True
        try:
            yield
        finally:
            self._quiet_follows = nested
        if not nested:
            self._write()

    def on_closing(self, stream: Stream) -> None:
        self._open.discard(stream)
        self._outbound.discard(stream)
        self._closing[stream] = None
        if len(self._closing) > self._limits.closing_streams:
            next(iter(self._closing)).end("it did not answer a request to close the stream")

    def on_end(self, stream: Stream, fault: str) -> None:
        self._open.discard(stream)
        self._outbound.discard(stream)
        self._closing.pop(stream, None)
        link = self._links[stream.peer.id]
        if fault:
            if stream is link.streams[0]:
                link.waiting.clear()
            self._report(StreamLost(link.peer, Loss.RESET, fault))
        link.streams.remove(stream)
        self._move_on(link)

    def _move_on(self, link: _Link) -> None:
        """After a link's streams have changed: find a way for what waits, or forget the link."""
        if link.streams:
            stream = link.streams[0]
            if link.waiting.size_bytes and not stream.closing:
                link.waiting.move_to(stream.channel.outbox)
                self.on_output(stream)
        elif link.waiting.size_bytes:
            self._start_dial(link)
        else:
            del self._links[link.peer.id]

    def _start_dial(self, link: _Link) -> None:
        adopt = functools.partial(self.adopt, link.peer, outbound=True)
        proven = self._proven.get(link.peer.id, ())
        dial = link.dial = Dial(link.peer, proven, self._greeter, self._limits, adopt)

        async def run_dial() -> None:
            if lost := await dial.run(self._dial_slots):
                self._give_up(link, lost)

        self._start(run_dial)

    def _stop_dial(self, link: _Link) -> None:
        if link.dial:
            link.dial.abandon()
            link.dial = None

    def _give_up(self, link: _Link, lost: StreamLost) -> None:
        self._stop_dial(link)
        link.waiting.clear()
        del self._links[link.peer.id]
        self._report(lost)

    def _remember(self, peer: PeerId, address: str) -> None:
        others = [known for known in self._proven.pop(peer, ()) if known != address]
        self._proven[peer] = (address, *others)[:MAX_ADDRESSES]

    def _trim(self, streams: set[Stream], limit: int) -> None:
        if len(streams) > limit:
            min(streams, key=lambda s: (not s.channel.written, s.used_at)).retire()

    def _write(self) -> None:
        while self._unwritten:
            self._unwritten.pop().write()

    def _start(self, task: Callable[[], Any]) -> None:
        self._unstarted.append(task)
        self._wake.set()

    def _report(self, lost: StreamLost) -> None:
        self._unreported.append(lost)
        self._wake.set()
