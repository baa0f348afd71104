"""The script's side: a captured function, and its arguments, become blocks of calls."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from swimpool.capture.bundle import Bundle, Row, plain_key
from swimpool.capture.inputs import Inputs, as_column, pack_columns, pack_rows, unpack
from swimpool.capture.iterables import IteratorFeed, SequenceFeed, feed
from swimpool.capture.limits import BLOCK_BLOB_BYTES, BLOCK_CALLS, LARGE_BYTES, MAX_INPUTS_BYTES
from swimpool.capture.lru import Lru
from swimpool.capture.state.reach import Reach
from swimpool.stealing.ids import BlobId, digest
from swimpool.stealing.ledger.entries import Origin

MAX_SENT_BLOBS = 4096  # one map remembers this many, so as not to count them as new
ROW_OVERHEAD_BYTES = 8
LONG_CALL_NAMES = ("checkpoint", "restore", "workdir")


# Gives the function under its name, and the rest of what counts in its key, each by its path.
Subject = Callable[[], dict[str, object]]


class Captured(Protocol):
    """A function's blob, as the script or a call makes it."""

    bundle: Bundle
    key: bytes

    @property
    def reach(self) -> Reach: ...

    def blobs(self) -> tuple[BlobId, dict[BlobId, bytes]]: ...


@dataclass(slots=True)  # not frozen, which would slow each `submit`
class Block:
    """Calls of one function. In a private run its keys are empty."""

    count: int
    function: BlobId
    inputs: bytes
    blobs: dict[BlobId, bytes]  # every blob that a worker needs
    function_key: bytes
    inputs_key: bytes
    subject: Subject | None = field(default=None, compare=False)
    has_pool: bool = False
    futures: tuple[Any, ...] = ()  # among the arguments of its one call; see `with_inputs`
    origin: Origin | None = None
    by_reference: bool = False

    def subset(self, indices: Sequence[int]) -> "Block":
        """A block of only the given calls. It keeps all the blobs."""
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
        key, origin = self.inputs_key and key, self.origin and self.origin.of_subset(indices)
        return replace(self, count=len(indices), inputs=inputs, inputs_key=key, origin=origin)


class Function:
    """A function as it was at one `submit` or `map`."""

    def __init__(self, name: str, blob: Captured, subject: Subject | None) -> None:
        self.name = name
        self._blob = blob
        self._bundle = blob.bundle
        self._subject = subject
        self._definitions: tuple[object, tuple[object, ...]] = None, ()

    @property
    def definitions(self) -> tuple[object, ...]:
        """The classes and local modules that its results may need, wherever they are loaded."""
        reach = self._blob.reach
        if self._definitions[0] != (version := (len(self._bundle.data), reach)):
            things = self._bundle.pickler.needs
            classes = [things[name] for name in sorted(things) if isinstance(things[name], type)]
            self._definitions = (
                version,
                (*classes, *filter(None, map(sys.modules.get, reach.variables))),
            )
        return self._definitions[1]

    @property
    def outlives_elements(self) -> bool:
        """Whether its code, as far as its names tell, checkpoints or has a workdir."""
        uses = self._blob.reach.uses
        return "swimpool" in uses.modules and not uses.names.isdisjoint(LONG_CALL_NAMES)

    def one(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Block:
        block = None if kwargs else self.plain_one(args)
        if block is not None:
            return block
        try:
            return self._rows_block([self._bundle.row(args, kwargs)])
        finally:
            self._bundle.shelf.forget()

    def plain_one(self, args: tuple[Any, ...]) -> Block | None:
        """A block of one call, or None if an argument is not plain. The bundle stays as it is."""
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
                    rows = _take_rows(source, allowed, sent)
                    if rows[-1].futures and len(rows) > 1:  # that call is a block of its own
                        yield self._rows_block(rows[:-1])
                        del rows[:-1]
                    block = self._rows_block(rows)
                    del rows
                if block.count < calls:
                    window = block.count
                elif len(block.inputs) < MAX_INPUTS_BYTES // 2:
                    window = min(2 * window, BLOCK_CALLS)
                yield block
                del block
        finally:
            self._bundle.shelf.forget()

    def _plain_block(self, calls: int, values: Sequence[Any]) -> Block | None:
        """A block of as many of the calls as fit, or None if an argument is not plain."""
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
        (name, blobs), key = self._blob.blobs(), self._blob.key
        keys = key, key and digest(inputs)
        return Block(calls, name, inputs, blobs, *keys, self._subject, self._bundle.has_pool)

    def _rows_block(self, rows: list[Row]) -> Block:
        (name, blobs), key = self._blob.blobs(), self._blob.key
        blobs = blobs.copy()
        for row in rows:
            blobs.update(row.blobs)
        keys = [row.key for row in rows]
        inputs = pack_rows([row.data for row in rows], keys)
        rest = self._subject, self._bundle.has_pool, rows[0].futures
        return Block(len(rows), name, inputs, blobs, key, key and digest(*keys), *rest)


def _take_rows(
    source: SequenceFeed | IteratorFeed, limit: int, sent: Lru[BlobId, bool]
) -> list[Row]:
    rows: list[Row] = []
    inputs_bytes = new_bytes = 0
    while (
        len(rows) < limit
        and inputs_bytes < MAX_INPUTS_BYTES - LARGE_BYTES
        and new_bytes < BLOCK_BLOB_BYTES
        and not (rows and rows[-1].futures)
        and (row := source.take()) is not None
    ):
        rows.append(row)
        inputs_bytes += len(row.data) + len(row.key) + ROW_OVERHEAD_BYTES
        for name, data in row.blobs.items():
            if not sent.get(name):
                sent.put(name, True)
                new_bytes += len(data)
    return rows


def call_key(block: Inputs, index: int) -> bytes:
    """One of `call_keys`."""
    if block.columns is None:
        return block.keys[index]
    return plain_key(block.arguments(index, index + 1)[0])


def call_keys(inputs: bytes) -> list[bytes]:
    """A fingerprint of each call's arguments, whichever block they came in."""
    block = unpack(inputs)
    if block.columns is None:
        return list(block.keys)
    return [plain_key(args) for args in block.arguments(0, block.calls)]
