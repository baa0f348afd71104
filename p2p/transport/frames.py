"""Frames: a four-byte length, then that many bytes. No I/O."""

import io
from collections import deque

from swimpool.p2p.codec import Malformed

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

    def take(self) -> memoryview:
        chunk = memoryview(self._chunks.popleft())
        if len(chunk) > CHUNK_BYTES:
            self._chunks.appendleft(chunk[CHUNK_BYTES:])
            chunk = chunk[:CHUNK_BYTES]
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
    """Bytes on their way in. It grows with what arrives, never with what a length announces."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._large: io.BytesIO | None = None  # unlike a bytearray, it becomes bytes with no copy
        self._missing_bytes = 0  # of the large frame

    def feed(self, data: bytes | memoryview) -> None:
        if self._large is not None and not self._buffer and len(data) <= self._missing_bytes:
            self._missing_bytes -= self._large.write(data)
        else:
            self._buffer += data

    def take(self, limit_bytes: int) -> bytes | None:
        """The next frame's payload, if all of it is here."""
        if self._large is None:
            if len(self._buffer) < LENGTH_BYTES:
                return None
            length = int.from_bytes(self._buffer[:LENGTH_BYTES])
            if length > limit_bytes:
                raise Malformed(f"a frame of {length} bytes, where the limit is {limit_bytes}")
            if length < CHUNK_BYTES:
                return self._take_small(LENGTH_BYTES + length)
            del self._buffer[:LENGTH_BYTES]
            self._large, self._missing_bytes = io.BytesIO(), length
        moved = self._large.write(memoryview(self._buffer)[: self._missing_bytes])
        del self._buffer[:moved]
        self._missing_bytes -= moved
        if self._missing_bytes:
            return None
        payload, self._large = self._large.getvalue(), None
        return payload

    def _take_small(self, end: int) -> bytes | None:
        if len(self._buffer) < end:
            return None
        payload = bytes(self._buffer[LENGTH_BYTES:end])
        del self._buffer[:end]
        return payload
