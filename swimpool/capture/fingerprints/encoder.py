"""Hashes of values that do not depend on the process, as their pickles do.

A value is taken apart as the pickler would. Sets are sorted and dicts keep their order. Mutable
objects are numbered at the first visit, and a later visit says how many objects ago that was, so
that a value's encoding does not depend on what came before it. The script's classes, functions
and globals appear by name, and are encoded once each.
"""

import hashlib
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from swimpool.capture import naming, stored
from swimpool.capture.limits import LARGE_BYTES
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.bytecode import absolute, facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.files import stands_for_file
from swimpool.capture.pickling.functions import is_definition
from swimpool.capture.pickling.identity import is_value
from swimpool.capture.pickling.libraries import Hashed, rule_for
from swimpool.capture.pickling.named_objects import can_rebuild
from swimpool.capture.pickling.parts import Handle, Part
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import ATOMS, NUMBERS, SCOPE, Global, Mark, Unkeyed, array_type
from swimpool.stealing.ids import BlobId, blob_id

MODULE = "import "  # starts the name of a need that is a module
MAX_INLINE_BYTES = 96  # longer encodings are replaced by their hash
MIN_BULK_ITEMS = 64
PREVIEW_OBJECTS = 512  # how far into the items of a set to look for their order
MARSHAL_VERSION = 2  # the last one that does not record identity or interning

_SET_REDUCERS: tuple[object, ...] = (set.__reduce__, frozenset.__reduce__)
_CODE_FIELDS = (
    *("argcount", "posonlyargcount", "kwonlyargcount", "flags", "code", "exceptiontable"),
    *("name", "names", "varnames", "freevars", "cellvars", "consts"),
)


class Encoded(NamedTuple):
    data: bytes
    needs: frozenset[str]
    objects: int = 0  # how many mutable objects were numbered


def _node(tag: bytes, items: Iterable[bytes]) -> bytes:
    """Encodings are prefix-free, so joining them loses nothing."""
    body = b"".join(items)
    if len(body) > MAX_INLINE_BYTES:
        return b"#" + tag + hashlib.sha256(body).digest()
    return b"=%b%c%b" % (tag, len(body), body)


def _atom(value: Any) -> bytes:
    return marshal.dumps(value, MARSHAL_VERSION)


class Encoder:
    """Encodes values that are pickled together, and so may share objects."""

    def __init__(
        self,
        catalog: Catalog,
        parts: Mapping[int, Part] | None = None,
        known: Lru[tuple[BlobId, str], Encoded] | None = None,
    ) -> None:
        self._catalog = catalog
        self._parts = parts or {}
        self._known = known
        self._reducer: Reducer | None = None
        self._needs: set[str] = set()
        self._owner = ""
        self._count = 0
        self._mutables_met = 0
        self._numbers: dict[int, tuple[int, str, object]] = {}
        self._constants: dict[int, tuple[bytes, object]] = {}

    def value(self, value: object) -> Encoded:
        return self._whole("", lambda: self._encode(value))

    def thing(self, name: str) -> Encoded:
        """The definition of one of the script's classes, functions or globals."""
        thing = self._catalog.things[name]
        if type(thing) is Global:
            return self._whole(name, lambda: self._encode(thing.value))
        return self._whole(
            name, lambda: self._reduction(thing, self._rules().by_value(thing, name))
        )

    def _whole(self, owner: str, encode: Callable[[], bytes]) -> Encoded:
        self._owner, self._needs, self._constants = owner, set(), {}
        return Encoded(encode(), frozenset(self._needs), self._count)

    def _rules(self) -> Reducer:
        if self._reducer is None:
            self._reducer = Reducer(io.BytesIO(), self._catalog, by_name=True)
        return self._reducer

    def _encode(self, obj: Any) -> bytes:
        kind = type(obj)
        if kind in ATOMS:
            if kind in NUMBERS or len(obj) < LARGE_BYTES:
                return marshal.dumps(obj, MARSHAL_VERSION)
            return self._bytes(obj)
        if kind is Handle:
            self._needs |= obj._part.encoded.needs
            return _node(b"h", [obj._part.encoded.data])
        if kind is Hashed:
            return _node(b"b", [b"s", obj.blob])
        key = id(obj)
        if key in self._constants:
            return self._constants[key][0]
        if key in self._numbers:
            number, owner, _ = self._numbers[key]
            self._mutables_met += 1
            if owner and owner != self._owner:
                self._needs.add(owner)  # which is where its contents are
            return b"@" + _atom(self._count - number)
        if not (kind is tuple or (kind is not list and kind is not dict and is_value(obj))):
            if kind.__module__ == "dataclasses" and (marker := self._marker(obj)):
                return marker
            self._number(obj)
            return self._part(obj) if key in self._parts else self._contents(obj)
        before = self._mutables_met
        data = self._part(obj) if key in self._parts else self._contents(obj)
        if self._mutables_met == before:
            self._constants[key] = data, obj
        elif kind is tuple:  # else nested pairs of one tuple would take exponential time
            self._number(obj)
        return data

    def _marker(self, obj: object) -> bytes:
        reduction = self._rules().special(obj)
        return b"" if reduction is NotImplemented else self._reduction(obj, reduction)

    def _number(self, obj: object) -> None:
        self._numbers[id(obj)] = self._count, self._owner, obj
        self._count += 1
        self._mutables_met += 1

    def _part(self, obj: Any) -> bytes:
        """Gives the same as `_contents`, from a cache if this large value was encoded before."""
        part = self._parts[id(obj)]
        found: Encoded = part.encoded or self._encode_part(part)
        part.encoded = found
        self._needs |= found.needs
        self._count += found.objects
        self._mutables_met += found.objects
        return found.data

    def _encode_part(self, part: Part) -> Encoded:
        value = part.value
        key = part.blob, type(value).__name__
        if type(value) is array_type():  # its blob holds only the items
            key = part.blob, repr((value.dtype, value.dtype.metadata, value.shape, value.flags.fnc))
        found = self._known.get(key) if self._known else None
        if found is None:
            inner = Encoder(self._catalog, {id(value): part} if part.inner is None else part.inner)
            if id(value) in self._numbers:
                inner._numbers[id(value)] = -1, "", value
            found = inner._whole("", lambda: inner._contents(value))
            if self._known:
                self._known.put(key, found)
        return found

    def _contents(self, obj: Any) -> bytes:
        kind = type(obj)
        if kind is tuple or kind is list:
            return _node(b"t" if kind is tuple else b"l", self._items(obj))
        if kind is dict:
            return _node(b"d", (_node(b"k", self._items([*obj])), *self._items([*obj.values()])))
        if kind is set or kind is frozenset:
            return _node(b"s" if kind is set else b"f", self._set_items(obj))
        if kind is bytearray:
            return self._bytes(obj)
        if kind is types.CodeType:
            return _node(b"c", [self._encode(getattr(obj, "co_" + key)) for key in _CODE_FIELDS])
        if kind is Unkeyed or kind is Mark or obj is SCOPE:
            return b"-"
        if kind is Global:
            self._needs.add(obj.name)
            return _node(b"g", [_atom(obj.name)])
        if kind.__module__ == "numpy" and _is_flat_data(obj):
            return self._array(obj)
        return self._reduced(obj)

    def _items(self, items: Any) -> list[bytes]:
        kinds = ATOMS if len(items) >= MIN_BULK_ITEMS else NUMBERS
        if kinds.issuperset(map(type, items)):
            return [_atom(items)]
        return [*map(self._encode, items)]

    def _set_items(self, items: Any) -> list[bytes]:
        if ATOMS.issuperset(map(type, items)):
            return sorted(map(_atom, items))
        order = sorted(items, key=lambda x: _Preview(self._catalog, PREVIEW_OBJECTS)._encode(x))
        return [*map(self._encode, order)]

    def _bytes(self, obj: Any) -> bytes:
        tag = type(obj).__name__[-1].encode()
        if id(obj) in self._parts:
            return _node(b"b", [tag, self._parts[id(obj)].blob])
        data = obj.encode("utf-8", "surrogatepass") if type(obj) is str else obj
        return _node(b"b", [tag, blob_id(data)])

    def _array(self, array: Any) -> bytes:
        dtype = array.dtype
        tag = b"a" if type(array) is array_type() else b"n"
        if dtype.names is not None:  # by field, since the padding between them is arbitrary
            fields = [_atom(name) + self._array(array[name]) for name in dtype.names]
            layout = [dtype.itemsize, array.shape, *(dtype.fields[key][1] for key in dtype.names)]
            return _node(tag, [_atom(layout), *fields])
        part = self._parts.get(id(array))
        if array.nbytes < LARGE_BYTES:
            content = array.tobytes()
        elif part is None or array.flags.fnc:
            content = blob_id(array.tobytes())
        else:
            content = part.blob
        return _node(tag, [_atom((dtype.str, array.shape, content))])

    def _reduced(self, obj: Any) -> bytes:
        kind = type(obj)
        try:
            reduction = rule_for(kind).key(obj)
        except (AttributeError, LookupError):  # another version of the library: all of it counts
            reduction = NotImplemented
        if reduction is NotImplemented:
            reduction = self._rules().special(obj)
        if reduction is not NotImplemented:
            return self._reduction(obj, reduction)
        if is_definition(obj):
            return self._imported(obj.__module__, obj.__qualname__)
        reduction = self._rules().usual(obj, 4)  # protocol 5 would give raw buffers
        if isinstance(reduction, str):
            if can_rebuild(obj) and naming.is_script(obj.__module__):
                # The script does not hold it under that name, so only its state can identify it.
                return self._reduction(obj, self._rules().by_value(obj, None))
            module = pickle.whichmodule(obj, reduction)  # type: ignore[attr-defined]
            return self._imported(module, reduction)
        if kind.__reduce__ in _SET_REDUCERS and reduction[0] is not stored.named:
            reduction = (reduction[0], (frozenset(obj),), *reduction[2:])
        return self._reduction(obj, reduction)

    def _imported(self, module: str, name: str) -> bytes:
        self._needs.add(MODULE + module)
        return _node(b"i", [_atom((module, name))])

    def _reduction(self, obj: Any, reduction: Any) -> bytes:
        make, arguments, *rest = reduction
        if make is stored.named:
            self._needs.add(arguments[1])
            return _node(b"g", [_atom(arguments[1])])
        if make is stored.module:
            return self._imported(arguments[0], "")
        if make is stored.function:
            package = obj.__globals__.get("__package__")
            self._needs.update(MODULE + absolute(n, package) for n in facts(obj.__code__).imports)
        for index in (1, 2):  # iterators of list items and of dict items
            if index < len(rest) and rest[index] is not None:
                rest[index] = tuple(rest[index])
        return _node(b"r", [*map(self._encode, (make, arguments, *rest))])


class _Preview(Encoder):
    """Encodes the start of a value, to sort by. The items of a set may lead to a whole graph."""

    def __init__(self, catalog: Catalog, budget: int) -> None:
        super().__init__(catalog)
        self._budget = budget

    def _encode(self, obj: Any) -> bytes:
        if type(obj) in ATOMS:
            return super()._encode(obj)
        self._budget -= 1
        self._constants.clear()  # the budget must not depend on identity
        return super()._encode(obj) if self._budget > 0 else b"?"

    def _set_items(self, items: Any) -> list[bytes]:
        self._budget //= 2
        share = self._budget // max(1, len(items))
        return sorted(_Preview(self._catalog, share)._encode(item) for item in items)


def _is_flat_data(obj: Any) -> bool:
    numpy = sys.modules["numpy"]
    if type(obj) is not numpy.ndarray and not isinstance(obj, numpy.generic):
        return False
    if stands_for_file(obj):
        return False
    return not obj.dtype.hasobject and obj.dtype.metadata is None and obj.dtype.isbuiltin != 2
