"""A function with everything of the script's that it and its arguments need.

A bundle is a series of pickles with one memo. The first holds the function. A later one is added
when an argument needs a class or a global that is not there yet. Arguments only name these, so in
a worker they mean what the function means by them. Others hold what the script has changed in the
local modules that all of this can reach.
"""

import os
import pickle
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from swimpool.capture import stored
from swimpool.capture.code import Code
from swimpool.capture.fingerprints.encoder import MODULE, Encoded, Encoder
from swimpool.capture.fingerprints.paths import explain_unpicklable, warn_of_unstable
from swimpool.capture.header import CHANGES
from swimpool.capture.inputs import are_plain
from swimpool.capture.limits import LARGE_BYTES, check_size
from swimpool.capture.lru import Lru
from swimpool.capture.pickling import random_warnings
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.large_values import Cutter, Namer, Shelf
from swimpool.capture.pickling.parts import Handle, Part
from swimpool.capture.pickling.steps import SCOPE, Step
from swimpool.capture.state.captured import CapturedState, definitions_in
from swimpool.capture.state.history import history
from swimpool.stealing.ids import DIGEST_BYTES, BlobId, blob_id, digest

MAX_REMEMBERED = 256  # fingerprints of recent pickles, of each kind

_PYTHON = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}".encode()
_NO_THINGS = Catalog()


class Row(NamedTuple):
    """One call's arguments."""

    data: bytes
    key: bytes
    blobs: dict[BlobId, bytes]
    futures: tuple[Any, ...] = ()  # it holds their numbers, and their values are still to be added


class Cache:
    """What a pool remembers from one capture to the next. All of it is looked up by content."""

    def __init__(self, code: Code | None, *, warns: bool = True) -> None:
        self.code = code
        self.warns = warns
        self.namer = Namer()
        self.passed = random_warnings.Passed()
        self.parts: Lru[tuple[BlobId, str], Encoded] = Lru(MAX_REMEMBERED)
        self.functions: Lru[object, tuple[bytes, dict[str, Encoded]]] = Lru(MAX_REMEMBERED)
        self.additions: Lru[object, dict[str, Encoded]] = Lru(MAX_REMEMBERED)

    def name(self, data: bytes) -> tuple[BlobId, bytes]:
        return (blob_id(data), data) if len(data) < LARGE_BYTES else self.namer.name(data)[:2]


class Bundle:
    """`data` grows as `row` pickles arguments that need more. `key` is of `root` and its state."""

    def __init__(
        self, root: object, catalog: Catalog, cache: Cache, state: CapturedState | None = None
    ) -> None:
        self._catalog = catalog
        self._cache = cache
        self.shelf = Shelf(catalog, cache.namer)
        try:
            self._pickler = self.shelf.dump((root,), by_name=False)
        except Exception as error:
            explain_unpicklable(error, root, catalog)
            raise
        self.shelf.forget()
        self._pickler.file.small = False
        self.data = self._pickler.file.getvalue()
        check_size(len(self.data), "function")
        self._state = state
        self._intact = True
        self._things: dict[str, Encoded] = {}
        self._closures: dict[frozenset[str], bytes] = {}
        self.key = b"" if cache.code is None else self._fingerprint(root)
        self._state_key = self._root_state_key = b""
        if state:
            self._follow(state, [self._pickler])
            if not state.is_quiet:
                random_warnings.check_function(self._pickler)
        if self._state_key:
            self.key, self._root_state_key = digest(self.key, self._state_key), self._state_key

    @property
    def state_key(self) -> bytes:
        return self._root_state_key

    @property
    def has_pool(self) -> bool:
        return self._catalog.has_pool

    @property
    def pickler(self) -> Cutter:
        return self._pickler

    def blobs(self) -> dict[BlobId, bytes]:
        return self._pickler.blobs()

    def row(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Row:
        # The tuple is made anew, so that it is never the same object as anything in it.
        row, futures = (kwargs or None, *args), dict[Any, int]()
        try:
            with self._numbering(futures):
                cutter = self.shelf.dump(row, by_name=True)
            things = [
                each for name, each in cutter.needs.items() if name not in self._pickler.needs
            ]
            self._add(things)
        except Exception as error:
            with self._numbering(futures):
                explain_unpicklable(error, row, self._catalog)
            raise
        self._cache.passed.check(cutter)
        if self._state and not self._state.is_plain:
            self._follow(self._state, [cutter, self._pickler] if things else [cutter])
        data, blobs = cutter.file.getvalue(), cutter.blobs()
        if len(data) > LARGE_BYTES:
            name, blobs[name] = self._cache.name(data)
            reference = Cutter(self.shelf, (), by_name=True)
            reference.dump(Step(stored.large_value, SCOPE, name))
            data = reference.file.getvalue()
        with self._numbering(futures):
            key = b"" if self._cache.code is None else self._row_key(args, kwargs, cutter.parts)
        if self._state_key != self._root_state_key and (kwargs or not are_plain(args)):
            key = digest(key, self._state_key)
        return Row(data, key, blobs, tuple(futures))

    def add_changes(self, changes: list[Any]) -> None:
        """For a bundle that has no state. They are no part of its key."""
        self._add({CHANGES: changes} if changes else [])

    def _numbering(self, futures: dict[Any, int]) -> "_Numbering":
        return _Numbering(self._catalog, self.shelf, futures)

    def _follow(self, state: CapturedState, cutters: list[Cutter]) -> None:
        """Adds the changes that come into reach with these pickles, and with those in turn."""
        is_new = [state.extend(each) for each in cutters]
        if not any(is_new):
            return
        while changes := state.new_changes(self._pickler):
            self._add({CHANGES: [each.packed() for each in changes]})
            if not state.extend(self._pickler):
                break
        if self._cache.code is not None:
            counted = state.counted(), [c.packed() for c in sorted(state.changes.values(), key=str)]
            self._state_key = (
                self._row_key(counted, {}, self._pickler.parts) if any(counted) else b""
            )

    def _add(self, things: list[Any] | dict[str, Any]) -> None:
        if not things:
            return
        if not self._intact:
            raise pickle.PicklingError("an earlier argument of this map could not be pickled")
        self._intact = False  # a failure leaves things in the memo that were never written
        self._pickler.dump(things)
        self.data = self._pickler.file.getvalue()
        check_size(len(self.data), "function")
        self._intact = True

    def _fingerprint(self, root: object) -> bytes:
        name = self._cache.name(self.data)[0], len(history.reloaded)
        found = self._cache.functions.get(name)
        if found is None:
            try:
                encoder = self._encoder(self._pickler.parts)
                encoded = encoder.value(root)
                self._things = self._survey(encoder, encoded.needs)
                found = digest(_PYTHON, encoded.data, self._closure(encoded.needs)), self._things
            except Exception:
                return self._no_key(root)
            self._cache.functions.put(name, found)
        self._things = found[1]
        return found[0]

    def _row_key(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], parts: Mapping[int, Part]
    ) -> bytes:
        try:
            encoded = self._encoder(parts).value((kwargs or None, *args))
            if encoded.needs not in self._closures:
                self._learn(encoded.needs)
                if len(self._closures) >= MAX_REMEMBERED:
                    self._closures.clear()
                self._closures[encoded.needs] = self._closure(encoded.needs)
            return digest(encoded.data, self._closures[encoded.needs])
        except Exception:
            return self._no_key((kwargs or None, *args))

    def _no_key(self, root: object) -> bytes:
        """A random key, for a value with no fingerprint, so that no stored result matches it."""
        if self._cache.warns and self._state:
            warn_of_unstable(root, self._catalog)
        return os.urandom(DIGEST_BYTES)

    def _learn(self, needs: frozenset[str]) -> None:
        """Fingerprints new definitions now, since the script may change them later."""
        missing = frozenset(n for n in needs if n not in self._things and not n.startswith(MODULE))
        if missing:
            key = self._cache.name(self.data)[0], missing
            things = self._cache.additions.get(key)
            if things is None:
                # Not through the pool's cache of parts: the function's may have changed by now.
                encoder = Encoder(self._catalog, self._pickler.parts)
                things = self._things | self._survey(encoder, missing)
                self._cache.additions.put(key, things)
            self._things = things

    def _encoder(self, parts: Mapping[int, Part]) -> Encoder:
        return Encoder(self._catalog, parts, self._cache.parts)

    def _survey(self, encoder: Encoder, needs: frozenset[str]) -> dict[str, Encoded]:
        found: dict[str, Encoded] = {}
        waiting = sorted(needs)
        for name in waiting:
            if not (name in found or name in self._things or name.startswith(MODULE)):
                found[name] = encoder.thing(name)
                waiting += sorted(found[name].needs)
        return found

    def _closure(self, needs: frozenset[str]) -> bytes:
        """A hash of these things and modules, and of all that they need in turn."""
        assert self._cache.code is not None
        found: dict[str, bytes] = {}
        waiting = list(needs)
        for name in waiting:
            if name.startswith(MODULE):
                found[name] = self._cache.code.fingerprint(name.removeprefix(MODULE))
            elif name not in found:
                found[name] = self._things[name].data
                waiting += self._things[name].needs
        parts = [digest(name.encode(), data) for name, data in sorted(found.items()) if data]
        return b"".join(parts) and digest(*parts)


class _Numbering(NamedTuple):
    """Within this context futures can be pickled, as their numbers in one row."""

    catalog: Catalog
    shelf: Shelf
    futures: dict[Any, int]

    def __enter__(self) -> None:
        self.catalog.futures = self.futures

    def __exit__(self, *_: object) -> None:
        self.catalog.futures = None
        if self.futures:  # the next row must not take over a part that holds some
            self.shelf.forget()


def make_handle(value: object, catalog: Catalog, cache: Cache) -> Handle:
    cutter = Cutter(Shelf(catalog, cache.namer), (), by_name=True)
    try:
        cutter.dump(value)
    except Exception as error:
        explain_unpicklable(error, (None, value), catalog, "put")
        raise
    blobs, data = cutter.blobs(), cutter.file.getvalue()
    name, blobs[name] = cache.name(data)
    size = sum(map(len, blobs.values()))
    step = Step(stored.put_value, SCOPE, name, size, *cutter.needs.values())
    handle = Handle(type(value).__name__)
    handle._part = part = Part(None, step, name, blobs, False, definitions_in(cutter))
    if cache.code is not None:
        try:
            part.encoded = Encoder(catalog, cutter.parts).value(value)
        except Exception:
            warn_of_unstable((None, value), catalog, "put")
            part.encoded = Encoded(os.urandom(DIGEST_BYTES), frozenset())
    return handle


def plain_key(args: tuple[Any, ...]) -> bytes:
    """The key that `Bundle.row` gives to arguments that need nothing of the script's."""
    return digest(Encoder(_NO_THINGS).value((None, *args)).data, b"")
