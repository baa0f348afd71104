"""Drops what only earlier launches have used, in steps that each leave a whole run.

1. What is still used of the old files is copied to a new file in `kept/`, which nobody reads yet.
2. Term 1 is replaced by its claim and a pointer to that file, so every reader reads it first.
3. The other old files are cut down to their claims, and the rest is deleted.

No record ever takes the place of another. So a reader that is caught in between may fail to find a
result, but cannot get a wrong one.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from swimpool.stealing.claims import Claim, Ending
from swimpool.stealing.ids import BlobId, JobId, digest
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import (
    Blob,
    Entry,
    Job,
    Outcome,
    Place,
    Recorded,
    Remembered,
    Result,
    Voided,
    Wanted,
    weight_bytes,
)
from swimpool.stealing.ledger.history import Joined
from swimpool.store import trees
from swimpool.store.appender import Appender
from swimpool.store.bodies import reference_in
from swimpool.store.call_logs import Output, read_call_logs
from swimpool.store.directory import RunDirectory
from swimpool.store.files import RunDirectoryError, content_of, names_in
from swimpool.store.ledger_reader import Found, Walk, read_entry
from swimpool.store.record_types import CODEC, Inherited, SpillOf, Stamp, Stored
from swimpool.store.records import HEADER_BYTES, frame
from swimpool.store.terms import Terms

BATCH_BYTES = 8 << 20
HEAD_BYTES = 16 << 20  # of term 1, which hold its claim and any pointer
DRAFT = ".draft-cleaned-"


@dataclass
class _Uses:
    """Of the launches that stay."""

    calls: dict[JobId, IntervalSet] = field(default_factory=dict)
    blobs: set[BlobId] = field(default_factory=set)
    peers: set[bytes] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    old_files: set[str] = field(default_factory=set)  # a spill file may be among both
    voided: set[Voided] = field(default_factory=set)  # of any launch
    bodies: set[str] = field(default_factory=set)  # the files that results refer to

    def has(self, job: JobId, start: int, stop: int) -> bool:
        return job in self.calls and bool(self.calls[job].within(start, stop))

    def key_of(self, stored: Stored) -> object:
        """Equal for equal entries, and None for one that is not used."""
        match stored:
            case Job() if stored.id in self.calls:
                return Job, digest(CODEC.encode(stored))
            case Blob() if stored.id in self.blobs:
                return Blob, stored.id
            case Result(job, start, stop, Outcome.RETURNED) if self.has(job, start, stop):
                return None if stored.voided() in self.voided else (Result, job, start, stop)
            case Remembered(span, key) if self.has(span.job, span.start, span.stop):
                return Remembered, span, key
            case Recorded(lasting=True):
                return Recorded, stored.key
        return None


class Cleaning:
    """The last launch of a script that has finished stays whole, and so do all later ones.

    A launch that has failed may not have come to ask for what it needs, and a notebook may be
    closed after any of its cells.
    """

    def __init__(self, directory: RunDirectory) -> None:
        """It only reads."""
        self._directory, self._terms = directory, Terms(directory)
        self._last = self._terms.refresh()
        self._head = self._read_head()
        self._claims = claims = [self._claim(term) for term in range(1, self._last + 1)]
        launch = next((each.launch.id for each in claims[::-1] if _finishes_a_script(each)), None)
        first = next((claim.term for claim in claims if claim.launch.id == launch), 1)
        self.has_finished = launch is not None
        self._old = claims[: first - 1]
        self._old_terms = {f"terms/{claim.term}" for claim in self._old}
        self._launches = {claim.launch.id for claim in claims[first - 1 :]}
        self._uses = self._find_uses()
        if not self._uses.calls:  # as when the script has only printed its help
            self._old = []
        self._unused = list(self._unused_paths()) if self._old else []

    def freed_bytes(self) -> int:
        """What `carry_out` would free."""
        if not self._old:
            return 0
        old = [*(self._terms.path(claim.term) for claim in self._old), *self._unused]
        kept_bytes = _size_bytes(self._kept())
        new_bytes = kept_bytes + _size_bytes([*self._old, Inherited(((_new_name(), kept_bytes),))])
        return max(0, sum(map(trees.size_bytes, old)) - new_bytes)

    def carry_out(self) -> None:
        if not self._old:
            return
        directory = self._directory
        directory.files.make_folder(directory.kept)
        name = _new_name()
        self._copy(directory.inner(name))
        pointer = Inherited(((name, os.path.getsize(directory.inner(name))),))
        self._replace(self._old[0], pointer)
        for claim in self._old[1:]:
            self._replace(claim)
        for path in self._unused:
            self._check_no_new_term()
            trees.remove(path)

    def _claim(self, term: int) -> Claim:
        if (claim := self._terms.read(term)) is None:
            raise RunDirectoryError(
                f"{self._terms.path(term)} is damaged, so it is not known which launch it is of. "
                "Nothing was dropped."
            )
        return claim

    def _read_head(self) -> bytes:
        return content_of(self._terms.path(1), HEAD_BYTES)

    def _walk(self) -> Iterator[Found]:
        mine = self._claims[-1].launch
        return iter(Walk(self._directory, self._terms, mine, self._last, tails_matter=False))

    def _is_old(self, found: Found) -> bool:
        return found.launch not in self._launches or found.place.file in self._old_terms

    def _find_uses(self) -> _Uses:
        uses = _Uses()
        blobs_of: dict[JobId, set[BlobId]] = {}
        bodies_of: dict[JobId, set[str]] = defaultdict(set)
        for found in self._walk() if self._old else ():
            if isinstance(stored := found.stored, Job):
                blobs_of[stored.id] = {*stored.blobs, *blobs_of.get(stored.id, ())}
            elif isinstance(stored, Voided):
                uses.voided.add(stored)
            elif isinstance(stored, Result) and (reference := reference_in(stored.body)):
                bodies_of[stored.job].add(reference.file)
            if self._is_old(found):
                uses.old_files.add(found.place.file)
                continue
            uses.files.add(found.place.file)
            if isinstance(stored, Job):
                uses.calls.setdefault(stored.id, IntervalSet()).add(0, stored.count)
            elif isinstance(stored, Wanted):
                span = stored.span
                uses.calls.setdefault(span.job, IntervalSet()).add(span.start, span.stop)
            elif isinstance(stored, Claim | Joined):
                uses.peers.add((stored.seed if isinstance(stored, Claim) else stored.member).id)
        uses.blobs = {blob for job in uses.calls for blob in blobs_of.get(job, ())}
        uses.bodies = {file for job in uses.calls for file in bodies_of.get(job, ())}
        return uses

    def _kept(self) -> Iterator[Stored]:
        """In their order, which decides which result of a call counts, and how a replay sees it."""
        stamp = None
        seen: set[object] = set()  # an interrupted cleaning leaves two of each
        yield SpillOf("")  # of no launch, so that none takes these jobs for its own
        for stored in self._old_entries():
            if isinstance(stored, Stamp):
                stamp = stored
            elif (key := self._uses.key_of(stored)) and key not in seen:
                seen.add(key)
                yield from filter(None, (stamp, stored))
                stamp = None

    def _old_entries(self) -> Iterator[Stored]:
        """An old launch's peer may have written on after a newer launch had its own result.

        What is kept will be read first, so that newer result comes with it, and stays ahead.
        """
        newer: dict[JobId, list[tuple[int, int, Place]]] = defaultdict(list)
        newer_keys = set()
        for found in self._walk():
            match stored := found.stored:
                case Result(job, start, stop, Outcome.RETURNED) if not self._is_old(found):
                    newer[job].append((start, stop, found.place))
                case Recorded(key) if not self._is_old(found):
                    newer_keys.add(key)
                case Recorded(key) if key in newer_keys:
                    pass
                case Result(job, start, stop) if self._is_old(found):
                    ahead = (place for a, b, place in newer.get(job, ()) if a < stop and start < b)
                    yield from (read_entry(self._directory, place) for place in ahead)
                    yield stored
                case _ if self._is_old(found):
                    yield stored

    def _unused_paths(self) -> Iterator[str]:
        """Only names that swimpool has given, inside its own folder."""
        directory, uses = self._directory, self._uses
        spills = (name for name in uses.old_files - uses.files if name.startswith("spills/"))
        yield from map(directory.inner, spills)
        printers = {
            peer
            for peer, item in read_call_logs(directory)
            if isinstance(item, Output)
            and (span := item.span)
            and uses.has(span.job, span.start, span.stop)
        }
        stays = {
            directory.kept: set(),
            directory.bodies: uses.bodies,
            directory.peers: {peer.hex() for peer in uses.peers},
            directory.call_logs: {peer.hex() for peer in uses.peers | printers},
        }
        for folder, names in stays.items():
            ours = (name for name in names_in(folder) if re.fullmatch("[0-9a-f]{16,}", name))
            yield from (os.path.join(folder, name) for name in ours if name not in names)
        drafts = (name for name in names_in(directory.terms) if name.startswith(DRAFT))
        yield from (os.path.join(directory.terms, name) for name in drafts)
        yield from (os.path.join(directory.summaries, str(claim.term)) for claim in self._old)

    def _copy(self, path: str) -> None:
        appender = Appender(self._directory.files, path)
        batch: list[Stored] = []
        size_bytes = 0
        for stored in self._kept():
            batch.append(stored)
            size_bytes += weight_bytes(stored) if isinstance(stored, Entry) else 0
            if size_bytes > BATCH_BYTES:
                appender.append(batch)
                batch, size_bytes = [], 0
        appender.append(batch)
        _sync(self._directory.kept)
        _sync(self._directory.inner())

    def _replace(self, claim: Claim, *more: Stored) -> None:
        draft = os.path.join(self._directory.terms, DRAFT + os.urandom(8).hex())
        self._directory.files.write_at(draft, frame(map(CODEC.encode, (claim, *more))), 0)
        self._check_no_new_term()
        if claim.term == 1 and self._read_head() != self._head:
            raise RunDirectoryError("another `swimpool clean` is at work on this run. Let it end.")
        os.replace(draft, self._terms.path(claim.term))
        _sync(self._directory.terms)

    def _check_no_new_term(self) -> None:
        if self._terms.refresh() != self._last:
            raise RunDirectoryError(
                "a peer has begun to work on this run, so cleaning has stopped. Nothing that the "
                "run uses is lost. Clean it again when it has ended."
            )


def _finishes_a_script(claim: Claim) -> bool:
    is_notebook = claim.launch.command[:1] == ("",)
    return claim.end is not None and claim.end.how is Ending.FINISHED and not is_notebook


def _new_name() -> str:
    return f"kept/{os.urandom(8).hex()}"


def _size_bytes(items: Iterable[Stored]) -> int:
    return sum(HEADER_BYTES + len(CODEC.encode(item)) for item in items)


def _sync(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems refuse it, and need none
            os.fsync(fd)
    finally:
        os.close(fd)
