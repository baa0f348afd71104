"""Files of checksummed records, in which a torn tail or a damaged stretch costs only itself.

A record is a 16-byte header and a payload. The header holds, big-endian: the magic, the payload's
length, the payload's CRC-32, and a CRC-32 of the record's offset (8 bytes) followed by those 12
bytes. The offset keeps a record that is quoted inside a payload from passing for a real one.
"""

import functools
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from swimpool.p2p.record import record

MAGIC = b"\x89SWP"
HEADER_BYTES = 16
SEARCH_BYTES = 1 << 20
JOIN_BYTES = 1 << 20  # smaller pieces are copied together, to be written at once
_FIELDS = struct.Struct(">4sII")


@record
class Record:
    offset: int
    payload: bytes
    skipped_bytes: int = 0  # of the stored payload. If any, it has not been checked

    @property
    def end(self) -> int:
        return self.offset + HEADER_BYTES + len(self.payload) + self.skipped_bytes


@record
class Damage:
    offset: int
    end: int
    at_tail: bool  # as after a kill, or while the writer is at work


def frame(payloads: Iterable[bytes], offset: int = 0) -> bytes:
    """The records as they must be written at `offset`."""
    return b"".join(frame_pieces(([payload] for payload in payloads), offset))


def frame_pieces(payloads: Iterable[list[bytes]], offset: int) -> Iterator[bytes]:
    """The same, for payloads that come in pieces. Large pieces are not copied."""
    small: list[bytes] = []
    for pieces in payloads:
        length = checksum = 0
        for piece in pieces:
            length, checksum = length + len(piece), crc32(piece, checksum)
        fields = _FIELDS.pack(MAGIC, length, checksum)
        small += (fields, _seal(offset, fields))
        for piece in pieces:
            if len(piece) < JOIN_BYTES:
                small.append(piece)
            else:
                yield from (b"".join(small), piece)
                small = []
        offset += HEADER_BYTES + length
    yield b"".join(small)


def read_header(file: BinaryIO, offset: int) -> tuple[int, int] | None:
    """The length and the checksum of the payload, which the file is then about to read."""
    file.seek(offset)
    header = file.read(HEADER_BYTES)
    fields = header[: _FIELDS.size]
    if len(header) < HEADER_BYTES or header[_FIELDS.size :] != _seal(offset, fields):
        return None
    magic, length, checksum = _FIELDS.unpack(fields)
    return (length, checksum) if magic == MAGIC else None


def read_record(file: BinaryIO, offset: int) -> Record | None:
    header = read_header(file, offset)
    return header and read_payload(file, offset, header)


def read_payload(file: BinaryIO, offset: int, header: tuple[int, int]) -> Record | None:
    """What follows `read_header`."""
    payload = file.read(header[0])
    return Record(offset, payload) if (len(payload), crc32(payload)) == header else None


def scan(
    file: BinaryIO,
    start: int = 0,
    stop: int | None = None,
    read: Callable[[BinaryIO, int], Record | None] = read_record,
) -> Iterator[Record | Damage]:
    """The records that begin in [start, stop), and the stretches between them that are none."""
    size = file.seek(0, os.SEEK_END)
    stop = size if stop is None else min(stop, size)
    while start < stop:
        if record := read(file, start):
            yield record
            start = record.end
        else:
            end = _next_record(file, start + 1, stop)
            yield Damage(start, end, end == size)
            start = end


def crc32(data: bytes | memoryview, so_far: int = 0) -> int:
    return (_fast_crc32() if len(data) >= JOIN_BYTES else zlib.crc32)(data, so_far)


@functools.cache
def _fast_crc32() -> Callable[[bytes | memoryview, int], int]:
    """The same sum in a quarter of the time, on the machines for which zlib-ng is built."""
    try:
        from zlib_ng import zlib_ng
    except ImportError:
        return zlib.crc32
    return zlib_ng.crc32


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
