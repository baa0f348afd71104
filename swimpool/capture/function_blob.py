"""Puts a function's blob together, and lists the other blobs that a worker needs for it."""

import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from swimpool.capture import naming
from swimpool.capture.bundle import Bundle, Cache
from swimpool.capture.header import ChildKeys, Header, LaunchFacts
from swimpool.capture.pickling.steps import PROTOCOL
from swimpool.capture.sources import syntax
from swimpool.capture.state.captured import CapturedState
from swimpool.capture.state.history import history
from swimpool.capture.state.reach import Reach
from swimpool.stealing.ids import BlobId

Blobs = dict[BlobId, bytes]


class Initializer(NamedTuple):
    for_header: tuple[Any, ...] | None = None
    key: bytes = b""
    blobs: Blobs = {}  # noqa: RUF012 (it is never changed)
    covered: frozenset[str] = frozenset()


class Headers:
    """Makes the headers of one pool's functions, and reuses the last if nothing has changed."""

    def __init__(self, cache: Cache, folder: str, facts: LaunchFacts | None) -> None:
        self.cache = cache
        self.initializer = Initializer()
        self.pool: object = None
        self._folder = folder
        self._facts = facts
        self._code: tuple[object, Blobs] = None, {}
        self._last: tuple[object, bytes, Blobs] = None, b"", {}

    def covered(self, state: CapturedState) -> frozenset[str]:
        """The local modules that are part of a function's key."""
        if self.cache.code is None:
            return frozenset()
        reached = map(self.cache.code.reached, _imported(state))
        return self.initializer.covered.union(syntax.wildcards(state.uses.names), *reached)

    def _packages(self, state: CapturedState) -> tuple[tuple[str, str], ...]:
        code = self.cache.code
        found = {each for name in _imported(state) for each in code.packages(name)} if code else ()
        return tuple(sorted(found))

    def header(
        self,
        state: CapturedState,
        key: bytes,
        classes: dict[str, Bundle],
        child_keys: ChildKeys | None,
    ) -> tuple[bytes, Blobs]:
        spare = [(name, *self.cache.name(each.data), each.key) for name, each in classes.items()]
        made_from = (
            key,
            state.uses,
            state.values,
            [*state.changes],
            spare,
            history.version,
            [*sys.path],
        )
        if (last := self._last)[0] == made_from:
            return last[1:]
        covered = self.covered(state)  # first, since it may find more sources
        needs_code = self.cache.code or self.initializer.for_header or state.reach.variables
        code = self._code_blob() if needs_code else {}
        blobs = code | self.initializer.blobs | {blob: data for _, blob, data, _ in spare}
        for each in classes.values():
            blobs |= each.blobs()
        header = Header(
            paths=[os.path.abspath(path) for path in sys.path if isinstance(path, str)],
            sources=[],
            initializer=self.initializer.for_header,
            code=next(iter(code), b""),
            values=state.values,
            classes=tuple((name, blob, key) for name, blob, _, key in spare),
            launch=self._facts and tuple(self._facts),
            key=child_keys.context if child_keys else key,
            covered=tuple(sorted(covered)),
            constants=state.constants(),
            registrars=state.reach.registrars,
            preset_read=state.preset_read() if self._facts else (),
            packages=self._packages(state),
            edition=history.edition,
            pool=self.pool,
            blobs=tuple(blobs),
            child_keys=child_keys and tuple(child_keys),
        )
        self._last = last = made_from, header.pack(), blobs
        return last[1:]

    def _code_blob(self) -> Blobs:
        """One blob for all sources, if there are any, since every job lists its blobs."""
        code = self.cache.code or history
        if self._code[0] != code.version:
            pins = code.pins()
            found = {name: each[:2] for name, each in history.circumstances.items()}
            data = pickle.dumps((pins.as_plain(), self._folder, found), PROTOCOL)
            self._code = code.version, dict([self.cache.name(data)] if pins.sources else [])
        return self._code[1]


def _imported(state: CapturedState) -> list[str]:
    return [n for n in state.uses.modules if n not in sys.modules or not naming.is_script(n)]


@dataclass(eq=False, repr=False)
class FunctionBlob:
    """A header and a bundle, joined anew only when arguments add to the bundle or its reach."""

    headers: Headers
    bundle: Bundle
    state: CapturedState
    key: bytes
    classes: dict[str, Bundle]
    child_keys: ChildKeys | None
    _made: tuple[object, BlobId, Blobs] = None, b"", {}

    @property
    def reach(self) -> Reach:
        return self.state.reach

    def blobs(self) -> tuple[BlobId, Blobs]:
        """This blob's id, and all the blobs that the function needs, this one included."""
        version = len(self.bundle.data), self.state.uses, history.version
        if self._made[0] != version:
            header, blobs = self.headers.header(self.state, self.key, self.classes, self.child_keys)
            name, data = self.headers.cache.name(header + self.bundle.data)
            self._made = version, name, {**blobs, **self.bundle.blobs(), name: data}
        return self._made[1:]
