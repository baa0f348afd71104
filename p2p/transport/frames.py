"""Frames: a four-byte length, then that many bytes. No I/O."""

import io
from collections import deque

from swimpool.p2p.wire import Malformed

LENGTH_BYTES = 4
CHUNK_BYTES = 256 << 10  # the most that one stream reads or writes in a turn of the event loop


class Outbox:
    """Frames on their way out. Small ones are joined, and large ones are not copied."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._chunks: deque[bytearray | memoryview] = deque()

    def put(self, *pieces: bytes) -> None:
        """Adds one frame."""
        length = len(pieces[0]) if len(pieces) == 1 else sum(map(len, pieces))
        self.size_bytes += LENGTH_BYTES + length
        tail = self._chunks[-1] if self._chunks else None
        for piece in (length.to_bytes(LENGTH_BYTES), *pieces):
            if len(piece) >= CHUNK_BYTES:
                self._chunks.append(tail := memoryview(piece))
            elif type(tail) is bytearray and len(tail) < CHUNK_BYTES:
                tail += piece
            else:
                self._chunks.append(tail := bytearray(piece))

    def take(self, limit_bytes: int = CHUNK_BYTES) -> memoryview:
        chunk = memoryview(self._chunks.popleft())
        if len(chunk) > limit_bytes:
            self._chunks.appendleft(chunk[limit_bytes:])
            chunk = chunk[:limit_bytes]
        self.size_bytes -= len(chunk)
        return chunk

    def move_to(self, other: "Outbox") -> None:
        other._chunks += self._chunks
        other.size_bytes += self.size_bytes
        self.clear()

    def clear(self) -> None:
        self._chunks.clear()
        self.size_bytes = 0


class Inbox:
    """Bytes on their way in. A large frame is allocated only once many of its bytes are here."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._large: io.BytesIO | None = None  # unlike a bytearray, it becomes bytes with no copy
        self.missing_bytes = 0  # of the large frame

    def space(self) -> memoryview:
        """A view to read the large frame's missing bytes into. Drop the view after the read."""
        assert self._large
        return self._large.getbuffer()[-self.missing_bytes :]

    def filled(self, count: int) -> None:
        self.missing_bytes -= count

    def feed(self, data: bytes | memoryview) -> None:
        if count := min(len(data), self.missing_bytes):
            self.space()[:count] = data[:count]
            self.filled(count)
            data = data[count:]
        self._buffer += data

    def take(self, limit_bytes: int) -> bytes | None:
        """The next frame's payload, if all of it is here."""
        if self._large is None:
            if len(self._buffer) < LENGTH_BYTES:
                return None
            length = int.from_bytes(self._buffer[:LENGTH_BYTES])
            if length > limit_bytes:
                raise Malformed(f"a frame of {length} bytes, where the limit is {limit_bytes}")
            if len(self._buffer) >= (end := LENGTH_BYTES + length):
                payload = bytes(self._buffer[LENGTH_BYTES:end])
                del self._buffer[:end]
                return payload
            if len(self._buffer) >= CHUNK_BYTES // 2:
                self._begin_large(length)
            return None
        if self.missing_bytes:
            return None
        payload, self._large = self._large.getvalue(), None
        return payload

    def _begin_large(self, length: int) -> None:
        self._large, self.missing_bytes = io.BytesIO(bytes(length)), length
        begun, self._buffer = self._buffer, bytearray()
        self.feed(memoryview(begun)[LENGTH_BYTES:])
