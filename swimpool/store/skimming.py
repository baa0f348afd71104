"""Reads the record of a large result without its body, and so without checking it."""

import re
from collections.abc import Callable
from typing import BinaryIO

from swimpool.stealing.ledger.entries import Result
from swimpool.store.record_types import decode
from swimpool.store.records import HEADER_BYTES, Record, read_header, read_payload, read_record

LEAST_BYTES = 128 << 10
FIELDS_BYTES = 96  # the most that the fields before the body take, and those after it
_LONG_BYTES = re.compile(rb"\x5a(?=(....))", re.DOTALL)  # in CBOR, with their length
_NO_BYTES = b"\x40"


def skim_record(may_skip: Callable[[Result], bool], file: BinaryIO, offset: int) -> Record | None:
    """Like `read_record`, which it falls back on for all else."""
    header = read_header(file, offset)
    if header is None or header[0] < LEAST_BYTES:
        return header and read_payload(file, offset, header)
    length, head = header[0], file.read(FIELDS_BYTES)
    for body in _LONG_BYTES.finditer(head):
        tail_bytes = length - body.end(1) - int.from_bytes(body[1])
        if 0 < tail_bytes <= FIELDS_BYTES:
            file.seek(offset + HEADER_BYTES + length - tail_bytes)
            payload = head[: body.start()] + _NO_BYTES + file.read(tail_bytes)
            record = Record(offset, payload, length - len(payload))
            result = decode(record)
            if type(result) is Result and not result.body and may_skip(result):
                return record
    return read_record(file, offset)
