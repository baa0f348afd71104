"""Functions, large arguments and module sources: kept by hash, and fetched once.

A missing blob is asked of the victim that gave the calls, then of the seed, then of any peer.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import TypeAlias

from cachetools import FIFOCache

from swimpool.p2p.swim.membership import Changed, Membership
from swimpool.p2p.wire import Member, StreamLost
from swimpool.stealing.ids import BlobId, blob_size
from swimpool.stealing.ledger.entries import Blob
from swimpool.stealing.protocol.events import lost_peer
from swimpool.stealing.protocol.messages import Fetch, Fetched
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import STEALING

SPARE_BLOBS = 4096
MAX_SOURCES = 65536


@dataclass(slots=True)
class _Fetch:
    source: Member
    deadline: float
    attempts: int = 1
    waiting: list[Member] = field(default_factory=list)  # thieves who asked us meanwhile


class BlobCache:
    Input: TypeAlias = Fetch | Fetched | StreamLost | Changed

    def __init__(self, out: Outbox, membership: Membership, rng: Random) -> None:
        self._out = out
        self._membership = membership
        self._rng = rng
        self.data: dict[BlobId, bytes] = {}
        self._bytes = 0
        self._sweep_above = (STEALING.spare_blob_bytes, SPARE_BLOBS)
        self._sources: FIFOCache[BlobId, Member] = FIFOCache(MAX_SOURCES)
        self._fetches: dict[BlobId, _Fetch] = {}
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Fetch):
            self._on_fetch(sender, event)
        elif isinstance(event, Fetched):
            for blob in event.found:
                self.add(blob)
            self._give_up_on(sender, event.missing, now)
        elif lost := lost_peer(event):
            self._give_up_on(lost, self._fetches, now)

    def add(self, blob: Blob) -> None:
        if blob.id not in self.data:
            self.data[blob.id] = blob.data
            self._bytes += len(blob.data)
            self._sources.pop(blob.id, None)
            if fetch := self._fetches.pop(blob.id, None):
                for thief in fetch.waiting:
                    self._out.send(thief, Fetched((blob,), ()))

    def missing(self, names: Iterable[BlobId]) -> list[BlobId]:
        return [name for name in names if name not in self.data]

    def expect(self, names: Iterable[BlobId], victim: Member, now: float) -> None:
        """Calls that need these blobs have come from `victim`."""
        missing = self.missing(names)
        self._sources.update(dict.fromkeys(missing, victim))
        self.fetch([name for name in missing if blob_size(name) <= STEALING.small_blob_bytes], now)

    def fetch(self, names: Iterable[BlobId], now: float) -> None:
        by_source: dict[Member, list[BlobId]] = {}
        for name in names:
            if name not in self._fetches:
                # With no source, ask ourselves: the refusal moves on to the seed.
                source = self._sources.get(name, self._out.me)
                self._fetches[name] = _Fetch(source, self._time_out(name, now))
                by_source.setdefault(source, []).append(name)
        for source, batch in by_source.items():
            self._out.send(source, Fetch(tuple(batch)))

    def _on_fetch(self, thief: Member, request: Fetch) -> None:
        small, missing = [], []
        for name in request.blobs:
            fetch = self._fetches.get(name)
            if name not in self.data:
                if fetch and fetch.source.id != thief.id:
                    fetch.waiting.append(thief)
                else:
                    missing.append(name)
            elif blob_size(name) <= STEALING.small_blob_bytes:
                small.append(Blob(name, self.data[name]))
            else:
                self._out.send(thief, Fetched((Blob(name, self.data[name]),), ()))
        if small or missing:
            self._out.send(thief, Fetched(tuple(small), tuple(missing)))

    def retry(self, seed: Member | None, now: float) -> set[BlobId]:
        """Tries the seed and then others for what is overdue. Returns what is not to be had."""
        hopeless = set()
        for name, fetch in list(self._fetches.items()):
            if now < fetch.deadline:
                continue
            live = self._membership.live
            if fetch.attempts == STEALING.fetch_attempts or not live:
                hopeless.add(name)
                for thief in self._fetches.pop(name).waiting:
                    self._out.send(thief, Fetched((), (name,)))
                continue
            fetch.source = seed if seed and seed != fetch.source else self._rng.choice(live)
            fetch.attempts += 1
            fetch.deadline = self._time_out(name, now)
            self._out.send(fetch.source, Fetch((name,)))
        self.deadline = min((fetch.deadline for fetch in self._fetches.values()), default=math.inf)
        return hopeless

    @property
    def crowded(self) -> bool:
        return self._bytes > self._sweep_above[0] or len(self.data) > self._sweep_above[1]

    def sweep(self, needed: Collection[BlobId]) -> None:
        self.data = {name: data for name, data in self.data.items() if name in needed}
        self._bytes = sum(map(len, self.data.values()))
        self._sweep_above = (
            self._bytes + STEALING.spare_blob_bytes,
            2 * len(self.data) + SPARE_BLOBS,
        )

    def _time_out(self, name: BlobId, now: float) -> float:
        deadline = now + STEALING.fetch_timeout_s + blob_size(name) / STEALING.slowest_bytes_per_s
        self.deadline = min(self.deadline, deadline)
        return deadline

    def _give_up_on(self, source: Member, names: Iterable[BlobId], now: float) -> None:
        for name in names:
            if (fetch := self._fetches.get(name)) and fetch.source.id == source.id:
                fetch.deadline = self.deadline = now
