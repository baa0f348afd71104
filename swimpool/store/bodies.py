"""Large results that stay where their worker has written them. The ledger holds a reference.

Each worker appends to a file of its own. A body is synced before anybody hears of it.
"""

import contextlib
import hashlib
import os
import pickle
import time
from collections.abc import Sequence
from typing import NamedTuple

from swimpool.stealing.ids import DIGEST_BYTES
from swimpool.store.directory import RunDirectory
from swimpool.store.files import names_in
from swimpool.store.records import crc32
from swimpool.store.writes import Write

VISIBLE_AFTER_S = 65.0  # NFS may show another host's file as missing or short for a minute
CLOCKS_APART_S = 5.0  # it is waited for so long, whatever the clocks say of its age
LOOK_AGAIN_S = 0.25

_MARK = b"\xff" * 4  # no body of values begins so


class Reference(NamedTuple):
    file: str
    offset: int
    size: int
    checksum: int
    digest: bytes
    host: str
    unix_s: float


class LostBody(OSError):
    """A body is deleted or damaged. `place` is its file and offset."""

    place: tuple[str, int] | None = None


def reference_in(body: bytes) -> Reference | None:
    return Reference(*pickle.loads(body[len(_MARK) :])) if body.startswith(_MARK) else None


class BodyWriter:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._name = os.urandom(8).hex()
        self._size = 0

    def write(self, pieces: Sequence[bytes | memoryview]) -> bytes:
        """Returns what stands for the body in the ledger."""
        directory, offset = self._directory, self._size
        path, files = os.path.join(directory.bodies, self._name), directory.files

        def write() -> int:
            files.confirm()
            with contextlib.suppress(FileExistsError):
                os.mkdir(directory.bodies, 0o700)
            written = Write(path, pieces, offset, files.confirm)
            written.finish()
            return written.end

        self._size = files.patiently("write", path, write)
        hasher, checksum = hashlib.sha256(), 0
        for piece in pieces:
            hasher.update(piece)
            checksum = crc32(piece, checksum)
        content = self._size - offset, checksum, hasher.digest()[:DIGEST_BYTES]
        return _MARK + pickle.dumps(
            (self._name, offset, *content, os.uname().nodename, time.time())
        )


def read(directory: RunDirectory, reference: Reference, *, waits: bool = True) -> bytes:
    """Raises LostBody. If it `waits`, that is only once this host must have seen the body."""
    path, wait_s = os.path.join(directory.bodies, reference.file), 0.0
    if waits and reference.host != os.uname().nodename:
        left_s = reference.unix_s + VISIBLE_AFTER_S - time.time()
        wait_s = min(max(left_s, CLOCKS_APART_S), VISIBLE_AFTER_S)
    give_up_at, says_at = time.monotonic() + wait_s, time.monotonic() + CLOCKS_APART_S / 2
    while not isinstance(found := _try_to_read(path, reference), bytes):
        if time.monotonic() >= give_up_at:
            error = LostBody(f"a result of {reference.size:,} bytes in {path} {found}")
            error.place = reference[:2]
            raise error
        if time.monotonic() >= says_at:
            says_at = give_up_at
            directory.files.say(
                f"a result from {reference.host} in {path} {found}. It can take a minute to show "
                "here; after that it is computed again."
            )
        time.sleep(LOOK_AGAIN_S)
        for folder in (directory.inner(), directory.bodies):
            names_in(folder)  # listing them usually ends a cached absence
    return found


def _try_to_read(path: str, reference: Reference) -> bytes | str:
    """The body, or what is wrong with it."""
    try:
        with open(path, "rb") as file:
            file.seek(reference.offset)
            body = file.read(reference.size)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return body if (len(body), crc32(body)) == reference[2:4] else "is damaged"
