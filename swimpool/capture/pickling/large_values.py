"""Cutting large values out of a pickle, so that each is one blob however many calls use it.

Strings and arrays hold nothing else and can always be cut out. Any other value can be only if it
shares no mutable object with the rest of the pickle.
"""

import functools
import io
import itertools
import os
import pickle
import types
import weakref
from collections.abc import Iterable
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.limits import LARGE_BYTES, check_size
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.bytecode import cell_contents, facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.files import stands_for_file
from swimpool.capture.pickling.identity import is_value
from swimpool.capture.pickling.libraries import rule_for
from swimpool.capture.pickling.parts import Handle, Part
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import ATOMS, NUMBERS, PROTOCOL, SCOPE, Step, array_type
from swimpool.stealing.ids import BlobId, blob_id, digest

MAX_REPEATED = 64  # large values that are kept because they came more than once
MAX_REPEATED_BYTES = 512 << 20
MAX_SIGHTINGS = 4096
SAMPLE_BYTES = 64
SEARCH_DEPTHS = (6, 3, 2, 1)  # small parts are reused most, but large ones share least
MAX_SEARCH_WIDTH = 64  # a container with more items is cut out whole
MAX_PROBES = 256
MAX_IDENTITIES = 256  # of compiled functions and the like; a forgotten one is compiled again

_identities: Lru[int, tuple[weakref.ref[Any], bytes]] = Lru(MAX_IDENTITIES)


class Namer:
    """Names large blobs. Comparing with a recent one is ten times cheaper than hashing."""

    def __init__(self) -> None:
        self._sightings: Lru[BlobId, bool] = Lru(MAX_SIGHTINGS)
        self._latest: Lru[object, tuple[BlobId, bytes]] = Lru(1)
        self._repeated: Lru[object, tuple[BlobId, bytes]] = Lru(MAX_REPEATED, MAX_REPEATED_BYTES)

    def name(self, content: bytes | memoryview) -> tuple[BlobId, bytes, bool]:
        """The content's blob id, an immutable copy of it, and whether it was named before."""
        size = len(content)
        check_size(size, "argument or captured value")
        starts = (0, size // 2, size - SAMPLE_BYTES)
        sample = (size, *(bytes(content[start : start + SAMPLE_BYTES]) for start in starts))
        for known in (self._repeated.get(sample), self._latest.get(sample)):
            if known is not None and (known[1] is content or known[1].startswith(content)):
                break
        else:
            data = bytes(content)
            known = blob_id(data), data
        repeated = bool(self._sightings.get(known[0]))
        self._sightings.put(known[0], True)
        (self._repeated if repeated else self._latest).put(sample, known, size)
        return *known, repeated


class TooLarge(Exception):
    pass


class _File(io.BytesIO):
    small = False  # whether to give up as soon as the pickle turns out large

    def write(self, data: Any) -> int:
        written = super().write(data)
        if self.small and self.tell() > LARGE_BYTES:
            raise TooLarge
        return written


class Cutter(Reducer):
    """Pickles values, with references in place of large strings, arrays and the given `cuts`."""

    def __init__(
        self, shelf: "Shelf", cuts: Iterable[int], *, by_name: bool, small: bool = False
    ) -> None:
        self.file = _File()
        self.file.small = small
        super().__init__(self.file, shelf.catalog, by_name=by_name)
        self.parts: dict[int, Part] = {}
        self.contents: dict[int, Any] = {}
        self.cuts = frozenset(cuts)
        self._shelf = shelf
        self._array = array_type()

    def persistent_id(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in NUMBERS:
            return None
        if kind is str or kind is bytes:
            return self._refer(obj) if len(obj) >= LARGE_BYTES else None
        if obj is SCOPE:
            return stored.SCOPE_ID
        if kind is Handle:
            self.parts[id(obj)] = obj._part
            return obj._part.step
        if id(obj) in self.cuts or (kind in (self._array, bytearray) and _is_large_buffer(obj)):
            return self._refer(obj)
        self.contents[id(obj)] = obj
        return None

    def _refer(self, obj: Any) -> Step:
        if id(obj) not in self.parts:
            self.parts[id(obj)] = self._shelf.part(obj)
        return self.parts[id(obj)].step

    def token(self, obj: Any) -> bytes | None:
        if id(obj) not in self._shelf.tokens:
            whole = _Whole(self._shelf)
            whole.dump(obj)
            token = digest(_identity(obj), whole.file.getvalue()) if whole.stands_alone() else None
            self._shelf.tokens[id(obj)] = token, obj
        return self._shelf.tokens[id(obj)][0]

    def blobs(self) -> dict[BlobId, bytes]:
        return {name: data for part in self.parts.values() for name, data in part.blobs.items()}

    def cut_cleanly(self) -> bool:
        for part in self.parts.values():
            if part.inner is None:
                continue
            if _share(part.contents, self.contents):
                return False
            for other in self.parts.values():
                if other is not part and other.token not in part.apart_from:
                    if _share(part.contents, other.contents):
                        return False
                    if other.inner is not None and len(part.apart_from) < MAX_REPEATED:
                        part.apart_from.add(other.token)
        return True


class _Probe(Cutter):
    def _refer(self, obj: Any) -> Step:
        return Step(tuple)

    def token(self, obj: Any) -> None:
        return None


class _Whole(Cutter):
    """Pickles a value with all that it needs of the script's, to be hashed."""

    def __init__(self, shelf: "Shelf") -> None:
        super().__init__(shelf, (), by_name=False)
        self.catalog = Catalog(shelf.catalog)

    def token(self, obj: Any) -> None:
        return None

    def stands_alone(self) -> bool:
        """Whether it can serve other functions, which have their own copies of classes."""
        classes = [each for each in self.needs.values() if isinstance(each, type)]
        kept = {id(cls.__base__) for cls in classes if rule_for(type(cls)).define}
        if any(id(cls) not in kept and not rule_for(type(cls)).define for cls in classes):
            return False
        functions = [each for each in self.contents.values() if type(each) is types.FunctionType]
        withheld = {name.partition("=")[2] for name in self.catalog.withheld}
        return all(withheld.isdisjoint(facts(each.__code__).globals) for each in functions)


class Shelf:
    """Pickles the values of one `submit` or `map`, and knows their large parts by identity."""

    def __init__(self, catalog: Catalog, namer: Namer) -> None:
        self.catalog = catalog
        self.namer = namer
        self._latest: dict[int, Part] = {}
        self._repeated: Lru[int, Part] | None = None
        self._searching = True
        self.tokens: dict[int, tuple[bytes | None, object]] = {}  # of the value being pickled

    def dump(self, root: object, *, by_name: bool) -> Cutter:
        """The pickler that holds the pickle of `root`, its parts and its needs."""
        known = [*self._latest.values(), *(self._repeated.values() if self._repeated else ())]
        cuts = {id(part.value) for part in known if part.inner is not None}
        cutter = self._try(root, cuts, by_name, small=True) or self._search(root, by_name)
        self._latest, self.tokens = cutter.parts.copy(), {}
        for key, part in cutter.parts.items():
            if part.repeated:
                self._repeated = self._repeated or Lru(MAX_REPEATED, MAX_REPEATED_BYTES)
                self._repeated.put(key, part, sum(map(len, part.blobs.values())))
        return cutter

    def forget(self) -> None:
        """The user's code has run, and may have changed any of the values."""
        self._latest, self.tokens = {}, {}
        self._repeated = None

    def _try(self, root: object, cuts: Iterable[int], by_name: bool, small: bool) -> Cutter | None:
        cutter = Cutter(self, cuts, by_name=by_name, small=small)
        try:
            cutter.dump(root)
        except TooLarge:
            return None
        return cutter if not cutter.cuts or cutter.cut_cleanly() else None

    def _search(self, root: object, by_name: bool) -> Cutter:
        tried: list[set[int]] = [set()]
        weights: dict[int, tuple[object, bool]] = {}
        for depth in SEARCH_DEPTHS if self._searching else ():
            cuts = self._large_parts(root, depth, weights, {})
            if cuts not in tried:
                tried.append(cuts)
                if cutter := self._try(root, cuts, by_name, small=False):
                    return cutter
        if len(tried) > 1 and by_name:
            self._searching = False  # the next calls are most likely as entangled as this one
        cutter = Cutter(self, (), by_name=by_name)
        cutter.dump(root)
        return cutter

    def _large_parts(
        self,
        parent: object,
        depth: int,
        weights: dict[int, tuple[object, bool]],
        met: dict[int, set[int]],
    ) -> set[int]:
        """The ids of the innermost large values, down to `depth`."""
        found = met[id(parent)] = set[int]()
        for child in _children(parent):
            if type(child) in ATOMS:
                continue
            if id(child) in met:
                found |= met[id(child)]
            elif isinstance(child, types.FunctionType):
                found |= self._large_parts(child, depth, weights, met)
            else:
                if id(child) not in weights:
                    weights[id(child)] = child, len(weights) < MAX_PROBES and self._is_large(child)
                if weights[id(child)][1]:
                    inner = self._large_parts(child, depth - 1, weights, met) if depth > 1 else None
                    met[id(child)] = inner or {id(child)}
                    found |= met[id(child)]
        return found

    def _is_large(self, value: object) -> bool:
        try:
            _Probe(self, (), by_name=True, small=True).dump(value)
        except Exception as error:  # any other error: its owner may well leave it out
            return isinstance(error, TooLarge)
        return False

    def part(self, value: Any) -> Part:
        part = self._latest.get(id(value))
        if part is None and self._repeated is not None:
            part = self._repeated.get(id(value))
        if part is None:
            part = self._latest[id(value)] = self._make(value)
        return part

    def _make(self, value: Any) -> Part:
        kind = type(value)
        contents = {id(value): value}
        blobs: dict[BlobId, bytes] = {}
        inner: dict[int, Part] | None = None
        load: Any
        details: Iterable[object]
        if kind in (str, bytes, bytearray):
            content = value.encode("utf-8", "surrogatepass") if kind is str else value
            load, details = stored.large_bytes, (kind,)
        elif kind is array_type() and _is_large_buffer(value):
            check_size(value.nbytes, "array")
            order = "F" if value.flags.fnc else "C"
            content = memoryview(value.ravel(order).view("u1"))
            load, details = stored.large_array, (value.dtype, value.shape, order)
        elif kind in (list, tuple, set, frozenset) and NUMBERS.issuperset(map(type, value)):
            content, inner = pickle.dumps(value, PROTOCOL), {}
            load, details = stored.large_value, ()
        else:
            cutter = Cutter(self, (), by_name=True)
            cutter.dump(value)
            content, inner, blobs = cutter.file.getvalue(), cutter.parts, cutter.blobs()
            contents = cutter.contents | {key: part.value for key, part in inner.items()}
            load, details = stored.large_value, cutter.needs.values()
        blob, blobs[blob], repeated = self.namer.name(content)
        return Part(
            value, Step(load, SCOPE, blob, *details), blob, blobs, repeated, contents, inner
        )


def _identity(obj: object) -> bytes:
    """A random id for the object. Two that pickle alike may have compiled in different globals."""
    found = _identities.get(id(obj))
    if found is None or found[0]() is not obj:
        _identities.put(id(obj), found := (weakref.ref(obj), os.urandom(16)))
    return found[1]


def _is_large_buffer(value: Any) -> bool:
    if type(value) is bytearray:
        return len(value) >= LARGE_BYTES
    return value.nbytes >= LARGE_BYTES and not (value.dtype.hasobject or stands_for_file(value))


def _share(some: dict[int, Any], others: dict[int, Any]) -> bool:
    return not all(is_value(some[key]) for key in some.keys() & others.keys())


def _children(value: Any) -> Iterable[Any]:
    """The values in which to look for large parts. Missing one costs only time."""
    if isinstance(value, types.FunctionType):
        if naming.is_importable(value):
            return ()
        used = [value.__globals__.get(key) for key in facts(value.__code__).globals]
        cells = [content for _, content in cell_contents(value)]
        return [*used, *cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if not isinstance(value, tuple | list | dict):
        value = getattr(value, "__dict__", ())
    items = value.values() if isinstance(value, dict) else value
    some = list(itertools.islice(items, MAX_SEARCH_WIDTH + 1))
    return some if len(some) <= MAX_SEARCH_WIDTH else ()
