"""The script's side: functions and their arguments become blocks of calls.

A function's blob is a pickled header, `(sys.path, sources, setup)`, followed by its bundle.
"""

import itertools
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from swimpool.capture.bundle import Bundle, Cache, Row, make_handle, plain_key
from swimpool.capture.describing import describe_call, name_of
from swimpool.capture.inputs import as_column, pack_columns, pack_rows, unpack
from swimpool.capture.iterables import IteratorFeed, SequenceFeed, feed
from swimpool.capture.limits import BLOCK_BLOB_BYTES, BLOCK_CALLS, LARGE_BYTES, MAX_INPUTS_BYTES
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.naming import is_importable
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.steps import PROTOCOL, Global
from swimpool.capture.pickling.unchanged import still_holds, surroundings, witness
from swimpool.capture.pickling.values import can_pickle
from swimpool.capture.sources.code import Code
from swimpool.capture.state.assignments import Assignments
from swimpool.stealing.names import DIGEST_BYTES, BlobId, digest

__all__ = ["BLOCK_CALLS", "Block", "Capturer", "Function", "call_keys", "describe_call", "key_of"]

MAX_SENT_BLOBS = 4096  # that one map remembers, so as not to count them as new
MAX_RECENT_FUNCTIONS = 16
ROW_OVERHEAD_BYTES = 8

_pool_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Block:
    """Calls of one function. In a private run its keys are empty."""

    count: int
    function: BlobId
    inputs: bytes
    blobs: dict[BlobId, bytes]  # every blob that a worker needs
    function_key: bytes
    inputs_key: bytes

    def subset(self, indices: Sequence[int]) -> "Block":
        """The given calls. It keeps all the blobs."""
        old = unpack(self.inputs)
        if old.columns is None:
            keys = [old.keys[index] for index in indices]
            inputs, key = pack_rows([old.rows[index] for index in indices], keys), digest(*keys)
        else:
            columns = [
                [column[index] for index in indices] if type(column) is list else column[[*indices]]
                for column in old.columns
            ]
            inputs = pack_columns(len(indices), columns)
            key = digest(inputs)
        return replace(self, count=len(indices), inputs=inputs, inputs_key=self.inputs_key and key)


class WholeKey(bytes):
    """A `version` that stands for the whole function, whatever its code and its Python."""


class _Header(NamedTuple):
    made_from: object
    data: bytes
    blobs: dict[BlobId, bytes]


class Capturer:
    """Captures the functions of one pool. Without `code` there are no fingerprints."""

    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        code: Code | None,
    ) -> None:
        self._cache = Cache(code)
        self._catalog = Catalog()
        self._header = _Header(None, b"", {})
        self._setup: tuple[object, ...] | None = None
        self._setup_key = b""
        self._recent: Lru[int, tuple[list[object], object, Function]] = Lru(MAX_RECENT_FUNCTIONS)
        self._setup_blobs: dict[BlobId, bytes] = {}
        # An initializer may well repeat the script's assignments, in ways that cannot be seen.
        self._assignments = Assignments.of_script() if initializer is None else None
        if initializer is not None:
            self._capture_initializer(initializer, tuple(initargs))

    def _capture_initializer(self, initializer: Any, initargs: tuple[Any, ...]) -> None:
        # What it assigns to is its own. The script's value, often an open connection or a second
        # copy of a model, is not captured for any function.
        assigned = _assigned_globals(initializer, self._catalog)
        self._catalog.withheld = frozenset(g.name for g in assigned if not can_pickle(g.value))
        bundle = Bundle((initializer, initargs), self._catalog, self._cache)
        self._catalog.withheld = frozenset(each.name for each in assigned)
        self._catalog.things.clear()
        blob, data = self._cache.name(bundle.data)
        self._setup_key = bundle.key
        self._setup_blobs = bundle.blobs() | {blob: data}
        # A successor's pool has the same identity, so workers keep what they have set up.
        identity = next(_pool_numbers), bundle.key or blob
        self._setup = identity, blob, [(each.module, each.key) for each in assigned]

    def function(self, fn: Callable[..., Any], version: object = None) -> "Function":
        """Capture a function, and all that it refers to, as they are now."""
        if self._assignments:
            self._assignments.warn_of(fn)
        bundle = Bundle(fn, Catalog(self._catalog), self._cache)
        key = b""
        if bundle.key and isinstance(version, WholeKey):
            key = bytes(version)
        elif bundle.key:
            version_key = b"" if version is None else _fingerprint(version, self._cache)
            key = digest(bundle.key, self._setup_key, version_key)
        return Function(name_of(fn), key, bundle, self._blobs_of)

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], version: object
    ) -> tuple[str, Block]:
        """The function's name, and a block of one call."""
        seen = None if kwargs or version is not None else witness(fn)
        known = seen and self._recent.get(id(fn))
        unchanged = seen and known and still_holds(known[0], seen) and known[1] == surroundings()
        if known and unchanged and (block := known[2].plain_one(args)):
            if self._assignments:
                self._assignments.warn_of(fn)
            return known[2].name, block
        function = self.function(fn, version)
        if seen and (block := function.plain_one(args)):
            self._recent.put(id(fn), (seen, surroundings(), function))
            return function.name, block
        return function.name, function.one(args, kwargs)

    def put(self, value: object) -> Handle:
        return make_handle(value, Catalog(self._catalog), self._cache)

    def _blobs_of(self, bundle: Bundle) -> tuple[BlobId, dict[BlobId, bytes]]:
        code, header = self._cache.code, self._header
        made_from = sys.path.copy(), code and code.sources_read
        if header.made_from != made_from:
            paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
            sources, blobs = code.shipped() if code else ((), {})
            listed = [(s.module, s.path, s.is_package, s.blob) for s in sources]
            data = pickle.dumps((paths, listed, self._setup), PROTOCOL)
            header = self._header = _Header(made_from, data, blobs | self._setup_blobs)
        name, data = self._cache.name(header.data + bundle.data)
        return name, {**header.blobs, **bundle.blobs(), name: data}


class Function:
    """A function as it was at one `submit` or `map`."""

    def __init__(
        self,
        name: str,
        key: bytes,
        bundle: Bundle,
        blobs_of: Callable[[Bundle], tuple[BlobId, dict[BlobId, bytes]]],
    ) -> None:
        self.name = name
        self._key = key
        self._bundle = bundle
        self._blobs_of = blobs_of

    def one(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Block:
        block = None if kwargs else self.plain_one(args)
        if block is not None:
            return block
        try:
            return self._rows_block([self._bundle.row(args, kwargs)])
        finally:
            self._bundle.shelf.forget()

    def plain_one(self, args: tuple[Any, ...]) -> Block | None:
        """Unlike `one`, this adds nothing to what was captured."""
        return self._plain_block(1, [(value,) for value in args])

    def stream(
        self, iterables: Sequence[Iterable[Any]], limit: int | Callable[[], int] = BLOCK_CALLS
    ) -> Iterator[Block]:
        """Blocks for the zipped iterables, of at most `limit` calls, asked anew for each block."""
        bundle = self._bundle
        source = feed(iterables, lambda args: bundle.row(args, {}), bundle.shelf.forget)
        return self._blocks(source, limit if callable(limit) else lambda: limit)

    def _blocks(
        self, source: SequenceFeed | IteratorFeed, limit: Callable[[], int]
    ) -> Iterator[Block]:
        sent: Lru[BlobId, bool] = Lru(MAX_SENT_BLOBS)
        window = BLOCK_CALLS  # how many calls are likely to fit
        try:
            while True:
                allowed = min(limit(), BLOCK_CALLS)
                if allowed < 1:
                    raise ValueError(f"a block needs room for a call, but the limit is {allowed}")
                calls, columns = source.peek(min(allowed, window))
                if not calls:
                    return
                block = None if columns is None else self._plain_block(calls, columns)
                del columns
                if block is not None:
                    source.skip(block.count)
                else:
                    block = self._rows_block(_take_rows(source, allowed, sent))
                if block.count < calls:
                    window = block.count
                elif len(block.inputs) < MAX_INPUTS_BYTES // 2:
                    window = min(2 * window, BLOCK_CALLS)
                yield block
                del block
        finally:
            self._bundle.shelf.forget()

    def _plain_block(self, calls: int, values: Sequence[Any]) -> Block | None:
        """As many of the calls as fit, if all are plain."""
        columns = []
        for each in values:
            columns.append(as_column(each))
            if columns[-1] is None:
                return None
        while len(inputs := pack_columns(calls, columns)) > MAX_INPUTS_BYTES:
            if calls == 1:
                return None
            calls = max(1, calls * (MAX_INPUTS_BYTES * 15 // 16) // len(inputs))
            columns = [column[:calls] for column in columns]
        name, blobs = self._blobs_of(self._bundle)
        return Block(calls, name, inputs, blobs, self._key, self._key and digest(inputs))

    def _rows_block(self, rows: list[Row]) -> Block:
        name, blobs = self._blobs_of(self._bundle)
        for row in rows:
            blobs.update(row.blobs)
        keys = [row.key for row in rows]
        inputs = pack_rows([row.data for row in rows], keys)
        return Block(len(rows), name, inputs, blobs, self._key, self._key and digest(*keys))


def _take_rows(
    source: SequenceFeed | IteratorFeed, limit: int, sent: Lru[BlobId, bool]
) -> list[Row]:
    rows: list[Row] = []
    inputs_bytes = new_bytes = 0
    while (
        len(rows) < limit
        and inputs_bytes < MAX_INPUTS_BYTES - LARGE_BYTES
        and new_bytes < BLOCK_BLOB_BYTES
        and (row := source.take()) is not None
    ):
        rows.append(row)
        inputs_bytes += len(row.data) + len(row.key) + ROW_OVERHEAD_BYTES
        for name, data in row.blobs.items():
            if not sent.get(name):
                sent.put(name, True)
                new_bytes += len(data)
    return rows


def _assigned_globals(function: Any, catalog: Catalog) -> list[Global]:
    while not isinstance(function, types.FunctionType):
        function = getattr(function, "func", None) or getattr(function, "__func__", None)
        if function is None:
            return []
    if is_importable(function):
        return []
    variables = function.__globals__
    module = catalog.module(variables)
    keys = sorted(facts(function.__code__).written)
    return [Global(module, key, variables.get(key)) for key in keys]


def _fingerprint(value: object, cache: Cache) -> bytes:
    try:
        return Bundle(value, Catalog(), cache).key
    except Exception:
        return os.urandom(DIGEST_BYTES)


def call_keys(inputs: bytes) -> list[bytes]:
    """A fingerprint of each call's arguments, whichever block they came in."""
    block = unpack(inputs)
    if block.columns is None:
        return list(block.keys)
    return [plain_key(args) for args in block.arguments(0, block.calls)]


def key_of(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], code: Code | None
) -> bytes:
    """A fingerprint of a call that the script makes itself."""
    return _fingerprint((fn, args, kwargs), Cache(code))
