"""Peers find each other by a file each in the run directory. The seed's is also its lease."""

import contextlib
import io
import os
import random
import time
import zlib
from dataclasses import replace

from swimpool.discovery.meeting import CONTACTS
from swimpool.p2p.codec import Codec
from swimpool.p2p.record import record
from swimpool.p2p.wire import Malformed, Member, PeerId
from swimpool.stealing.claims import Claim
from swimpool.store.directory import RunDirectory
from swimpool.store.files import content_of, names_in
from swimpool.store.records import frame, read_record

MAX_ENTRY_BYTES = 64 << 10
WATCH_LEASE_S = 2.0


@record
class Presence:
    member: Member
    renewals: int = 0
    released: int = 0  # the last term that it gave up


_CODEC: Codec[Presence] = Codec(Presence)


class Rendezvous:
    def __init__(self, directory: RunDirectory, me: Member) -> None:
        self._directory = directory
        self._mine = Presence(me)
        self._path = os.path.join(directory.peers, me.id.hex())

    def enter(self) -> None:
        self._write(self._mine)

    def renew(self) -> None:
        self._write(replace(self._mine, renewals=self._mine.renewals + 1))

    def release(self, term: int) -> None:
        self._write(replace(self._mine, released=term))

    def leave(self) -> None:
        if not self._mine.released:  # which the next peer must be able to read
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def contacts(self) -> list[Member]:
        """A few peers that were here once."""
        folder = self._directory.peers
        paths = [os.path.join(folder, name) for name in names_in(folder)]
        paths = [path for path in paths if path != self._path]
        chosen = random.sample(paths, min(CONTACTS, len(paths)))
        entries = (_decode(content_of(path, MAX_ENTRY_BYTES)) for path in chosen)
        return [entry.member for entry in entries if entry]

    def _write(self, entry: Presence) -> None:
        # Overwriting in place needs no new space, so a full quota does not end the lease.
        self._mine, data = entry, frame([_CODEC.encode(entry)])
        self._directory.files.write_at(self._path, data, 0, sync=False)


def has_entered(directory: RunDirectory, peer: PeerId) -> bool:
    """Whether a peer that has made itself heard uses this directory, and not a copy of it.

    It writes its file before it calls anyone. Nobody can have looked the name up before that, so
    no cache says that it is absent.
    """
    try:
        os.stat(os.path.join(directory.peers, peer.hex()))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def read_lease(directory: RunDirectory, seed: PeerId) -> tuple[int, int]:
    """A number that changes with each renewal, and the last term that was released."""
    data = content_of(os.path.join(directory.peers, seed.hex()), MAX_ENTRY_BYTES)
    entry = _decode(data)
    return zlib.crc32(data), entry.released if entry else 0


def seed_lives(directory: RunDirectory, claim: Claim, watch_s: float = WATCH_LEASE_S) -> bool:
    """Waits to see whether the lease is renewed, since hosts' clocks cannot be compared."""
    first, released = read_lease(directory, claim.seed.id)
    deadline = time.monotonic() + watch_s
    while released < claim.term and time.monotonic() < deadline:
        time.sleep(0.02)
        renewals, released = read_lease(directory, claim.seed.id)
        if renewals != first:
            return released < claim.term
    return False


def _decode(data: bytes) -> Presence | None:
    record = read_record(io.BytesIO(data), 0)
    try:
        return _CODEC.decode(record.payload) if record else None
    except Malformed:
        return None
