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
from swimpool.capture.state.history import history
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
            now = {each: self._as_it_is(each, classes) for each in needed}
            changed = self._changed(now)
            if not changed:
                for each in now.values():  # the calls that are still to come must use the same
                    if each.kind not in (Kind.ARGUMENTS, Kind.CLASS):
                        self._files.settle(each)
                break
            key = digest(key, b"next")
        if names := sorted(set(map(str, changed)) - self._told):
            self._told.update(names)
            say(f"{', '.join(names)} changed, so the calls that depend on that are computed again")
        return key

    def _changed(self, now: dict[Dependency, Dependency]) -> list[Dependency]:
        """`now` has the present version of each that was recorded."""
        return [each for each in now.values() if Dependency(*each[:3]) not in now]

    def _as_it_is(self, needed: Dependency, classes: dict[str, bytes]) -> Dependency:
        if needed.kind == Kind.CLASS:
            return needed._replace(digest=classes.get(needed.name, b""))
        if needed[:2] not in self._current:
            files = self._files
            self._current[needed[:2]] = files.as_pinned(needed) or files.as_it_is(needed)
        return self._current[needed[:2]]


class UnpinnedReuse(Reuse):
    """In a notebook a file may change between submits, so one key can have seen two versions."""

    def _changed(self, now: dict[Dependency, Dependency]) -> list[Dependency]:
        return [each for then, each in now.items() if each.digest != then.digest]

    def _as_it_is(self, needed: Dependency, classes: dict[str, bytes]) -> Dependency:
        if needed.kind == Kind.CLASS:
            return super()._as_it_is(needed, classes)
        path = self._files.path(needed)
        for source in history.pins().sources if needed.kind == Kind.MODULE else ():
            if source.path == path:  # the notebook runs this text, whatever the file holds
                return self._files.module(path, source.text)
        return self._files.as_it_is(needed)
