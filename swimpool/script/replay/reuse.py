"""Chooses the key under which a function's earlier results are still good.

Workers record what a function depends on under its key. If that has changed, the function takes
the next of a series of keys, and so on. Undoing the change brings the earlier results back.
"""

from collections.abc import Iterable

from swimpool.capture.sources.dependencies import (
    RECORD_PREFIX,
    Dependency,
    Kind,
    LaunchFiles,
    unpack_record,
)
from swimpool.process import say
from swimpool.stealing.ids import digest
from swimpool.stealing.ledger.entries import Recorded


class Reuse:
    def __init__(self, recorded: Iterable[Recorded], files: LaunchFiles, salt: bytes) -> None:
        self._files = files
        self._salt = salt
        self._recorded: dict[bytes, set[Dependency]] = {}
        self._current: dict[tuple[str, str], Dependency] = {}
        self._told: set[str] = set()
        for entry in recorded:
            if entry.key.startswith(RECORD_PREFIX):
                key, found = unpack_record(entry.value)
                self._recorded.setdefault(key, set()).update(found)

    def key_for(self, key: bytes, classes: dict[str, bytes]) -> bytes:
        """`classes` has the keys of the script's classes that its calls can ask for."""
        if self._salt:
            key = digest(key, self._salt)
        changed: list[Dependency] = []
        while needed := self._recorded.get(key):
            now = [self._as_it_is(each, classes) for each in needed]
            changed = [each for each in now if Dependency(*each[:3]) not in needed]
            if not changed:
                for each in now:  # the calls that are still to come must use the same
                    if each.kind not in (Kind.ARGUMENTS, Kind.CLASS):
                        self._files.settle(each)
                break
            key = digest(key, b"next")
        if names := sorted(set(map(str, changed)) - self._told):
            self._told.update(names)
            say(f"{', '.join(names)} changed, so the calls that depend on that are computed again")
        return key

    def _as_it_is(self, needed: Dependency, classes: dict[str, bytes]) -> Dependency:
        if needed.kind == Kind.CLASS:
            return needed._replace(digest=classes.get(needed.name, b""))
        if needed[:2] not in self._current:
            files = self._files
            self._current[needed[:2]] = files.as_pinned(needed) or files.as_it_is(needed)
        return self._current[needed[:2]]
