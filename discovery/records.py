"""Files of checksummed records, in which a torn tail or a damaged stretch costs only itself.

A record is a 16-byte header and a payload. The header holds, big-endian: the magic, the payload's
length, the payload's CRC-32, and a CRC-32 of the record's offset (8 bytes) followed by those 12
bytes. The offset keeps a record that is quoted inside a payload from passing for a real one.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

MAGIC = b"\x89SWP"
HEADER_BYTES = 16
SEARCH_BYTES = 1 << 20
JOIN_BYTES = 1 << 20  # smaller pieces are copied together, to be written at once
_FIELDS = struct.Struct(">4sII")


@dataclass(frozen=True, slots=True)
class Record:
    offset: int
    payload: bytes

    @property
    def end(self) -> int:
        return self.offset + HEADER_BYTES + len(self.payload)


@dataclass(frozen=True, slots=True)
class Damage:
    offset: int
    end: int
    at_tail: bool  # as after a kill, or while the writer is at work


def frame(payloads: Iterable[bytes], offset: int = 0) -> bytes:
    """The records as they must be written at `offset`."""
    return b"".join(frame_pieces(([payload] for payload in payloads), offset))


def frame_pieces(payloads: Iterable[list[bytes]], offset: int) -> list[bytes]:
    """The same, for payloads that come in pieces. Large pieces are not copied."""
    runs: list[list[bytes]] = [[]]
    for pieces in payloads:
        length = checksum = 0
        for piece in pieces:
            length, checksum = length + len(piece), zlib.crc32(piece, checksum)
        fields = _FIELDS.pack(MAGIC, length, checksum)
        runs[-1] += (fields, _seal(offset, fields))
        for piece in pieces:
            if len(piece) < JOIN_BYTES:
                runs[-1].append(piece)
            else:
                runs += ([piece], [])
        offset += HEADER_BYTES + length
    return [b"".join(run) for run in runs]


def read_record(file: BinaryIO, offset: int) -> Record | None:
    file.seek(offset)
    header = file.read(HEADER_BYTES)
    fields = header[: _FIELDS.size]
    if len(header) < HEADER_BYTES or header[_FIELDS.size :] != _seal(offset, fields):
        return None
    magic, length, checksum = _FIELDS.unpack(fields)
    payload = file.read(length) if magic == MAGIC else None
    if payload is None or len(payload) != length or zlib.crc32(payload) != checksum:
        return None
    return Record(offset, payload)


def scan(file: BinaryIO, start: int = 0, stop: int | None = None) -> Iterator[Record | Damage]:
    """The records that begin in [start, stop), and the stretches between them that are none."""
    size = file.seek(0, os.SEEK_END)
    stop = size if stop is None else min(stop, size)
    while start < stop:
        if record := read_record(file, start):
            yield record
            start = record.end
        else:
            end = _next_record(file, start + 1, stop)
            yield Damage(start, end, end == size)
            start = end


def write_at(path: str, data: bytes | list[bytes], offset: int, *, sync: bool = True) -> None:
    """After a failure, call it again with the same arguments: it overwrites what got through."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)  # afresh, since a handle can go stale
    start = offset
    try:
        for piece in data if isinstance(data, list) else [data]:
            left = memoryview(piece)
            while left:
                written = os.pwrite(fd, left, offset)
                left, offset = left[written:], offset + written
        if sync:
            os.fsync(fd)
            if offset - start > JOIN_BYTES:
                uncache(fd, start, offset - start)
    finally:
        os.close(fd)


def uncache(fd: int, offset: int, length: int) -> None:
    """Frees a file's pages for what comes next. They count against the element's memory."""
    with contextlib.suppress(AttributeError, OSError):
        os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)


def _seal(offset: int, fields: bytes) -> bytes:
    return zlib.crc32(offset.to_bytes(8) + fields).to_bytes(4)


def _next_record(file: BinaryIO, start: int, stop: int) -> int:
    for base in range(start, stop, SEARCH_BYTES):
        file.seek(base)
        window = file.read(SEARCH_BYTES + len(MAGIC) - 1)
        at = window.find(MAGIC)
        while at >= 0 and base + at < stop:
            if read_record(file, base + at):
                return base + at
            at = window.find(MAGIC, at + 1)
    return stop
