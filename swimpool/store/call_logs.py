"""What each peer's calls have printed and used. No result depends on it, so it is never synced."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from swimpool.p2p.codec import Codec
from swimpool.p2p.record import record
from swimpool.p2p.wire import Malformed, PeerId
from swimpool.stealing.ledger.entries import Span
from swimpool.store.directory import RunDirectory
from swimpool.store.files import names_in
from swimpool.store.records import Record, frame, scan


@record
class Output:
    span: Span | None  # one of these calls has printed it. None if no call was under way
    unix_s: float
    data: bytes


@record
class Usage:
    """Of a function's calls since the last such record. "" stands for the script and its peer."""

    function: str
    seconds: float
    cpu_s: float
    peak_bytes: int


Logged: TypeAlias = Output | Usage

_CODEC: Codec[Logged] = Codec(Logged)


class CallLogFile:
    def __init__(self, directory: RunDirectory, peer: PeerId) -> None:
        self._directory = directory
        self._path = os.path.join(directory.call_logs, peer.hex())
        self._size = 0

    def append(self, items: Sequence[Logged]) -> None:
        if not self._size:
            self._directory.files.make_folder(self._directory.call_logs)
        data = frame(map(_CODEC.encode, items), self._size)
        self._directory.files.write_at(self._path, data, self._size, sync=False)
        self._size += len(data)


def read_call_logs(directory: RunDirectory) -> Iterator[tuple[PeerId, Logged]]:
    """File by file. What is damaged, or is still being written, is passed over."""
    for name in sorted(names_in(directory.call_logs)):
        path = os.path.join(directory.call_logs, name)
        with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            peer = bytes.fromhex(name)
            for item in scan(file):
                with contextlib.suppress(Malformed):
                    if isinstance(item, Record):
                        yield peer, _CODEC.decode(item.payload)
