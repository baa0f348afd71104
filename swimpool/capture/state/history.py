"""The script's imports of local modules: what each ran, read and left, and what it found.

A worker imports these modules anew. Whatever the script has changed in one since is sent. What it
had changed before, such as a precision that the module's constants depend on, is put back in the
worker for the time of that import.
"""

import contextlib
import io
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from swimpool import notices
from swimpool.capture import naming, start
from swimpool.capture.fingerprints.encoder import Encoder
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.sources import data_files, imports, project, syntax
from swimpool.capture.sources.data_files import DataFile, Reading
from swimpool.capture.sources.dependencies import LaunchFiles
from swimpool.capture.sources.imports import Source
from swimpool.capture.sources.pins import Pins
from swimpool.capture.state import process, settings
from swimpool.capture.state.comparing import Checker, Comparison
from swimpool.capture.state.constants import Constants, constants_of
from swimpool.capture.state.early_changes import mark_early_changes
from swimpool.capture.state.members import Absent, Change
from swimpool.capture.state.reach import Module, Reach, Uses, compile_quietly, find_reach, names_in
from swimpool.capture.state.snapshots import Snapshot, Snapshots
from swimpool.stealing.ids import digest

MAX_REACHES = 256  # that are remembered
MAX_COMPARISONS = 16

_Changes = dict[tuple[Snapshot, Any], Change]  # by what holds the member, and its key
_UNWATCHED: _Changes = {}


class Circumstances(NamedTuple):
    """What the script had changed when it imported a module."""

    values: process.Values
    changes: bytes = b""  # a pickled list of the changes in other modules
    key: bytes = b""


@dataclass(eq=False)
class _Import:
    """An import that is under way."""

    name: str
    before: _Changes
    thread: int = field(default_factory=threading.get_ident)
    is_alone: bool = True  # no other thread imports meanwhile, so the changes are its own
    # A worker cannot import a submodule without its package. So what a package's import does to
    # its own submodules is no change, and their snapshots wait for its end.
    submodules: list[tuple[ModuleType, Source]] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.circumstances: dict[str, Circumstances] = {}
        self.readings: dict[str, Reading] = {}
        self.constants: dict[str, Constants] = {}
        self.checker = Checker()
        self.reloaded: list[str] = []
        self.unwatched: list[str] = []
        self.version = 0  # grows with each import
        self.edition = 0
        self.launch_files: LaunchFiles | None = None  # once this script leads a shared run
        self._under_way: list[_Import] = []
        self._looks: dict[str, tuple[Comparison, _Changes]] = {}  # the latest at each module
        self._credited: set[str] = set()  # modules that the import of another has changed
        self._adopted_keys: dict[str, bytes] = {}
        self._caches: frozenset[str] = frozenset()
        self._snapshots = Snapshots()
        self._compared: Lru[Reach, tuple[Comparison, list[Change]]] = Lru(MAX_COMPARISONS)
        self._names: set[str] = set()
        self._counted = 0
        self._early: list[str] = []  # those that were imported unwatched, and are not yet examined
        self._executed: list[tuple[CodeType, int]] = []  # of the script, before those were found
        self._reaches: Lru[tuple[Uses, int], Reach] = Lru(MAX_REACHES)
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]
        script = start.script()
        project.include(os.curdir, os.path.dirname(script.path) if script else os.curdir)

    def catch_up(self) -> None:
        """Takes in all modules that have no snapshot yet, as they are now."""
        self.take_in_unwatched()
        if self._under_way or self._looks:
            with self._lock:
                self._looks.clear()  # they keep values alive
                for each in self._under_way:
                    self._snap(each.submodules)

    def take_in_unwatched(self) -> None:
        if len(sys.modules) == self._counted:
            return
        self._counted = len(sys.modules)
        with self._lock:
            for module in imports.local_modules(skip=self._names):
                spec = naming.spec_of(module)
                if spec is None or isinstance(spec.loader, imports.Loader):
                    continue
                if getattr(spec, "_initializing", False):
                    self._counted = 0  # it is the one that imports swimpool
                    self._names.discard(spec.name)
                    imports.when_imported(spec, self.take_in_unwatched)
                elif not naming.is_script(spec.name) and (source := imports.source_of(spec)):
                    data_files.include_folder_of(source)
                    reading = Reading(spec.name, None)
                    reading.add_named(module, source)
                    self._keep(module, reading, self._circumstances(source, _UNWATCHED))
                    self._snap([(module, source)])
                    self._executed = start.executed()
                    self._early.append(spec.name)
                    self.unwatched.append(spec.name)

    def choose(self, found: Source) -> bytes:
        if self.launch_files is None or found.module in self.modules:
            return found.text
        text = self.launch_files.choose_text(found)
        if text != found.text:
            _warn_of_edit(found.path)
        return text

    @contextlib.contextmanager
    def importing(self, module: ModuleType, source: Source) -> Iterator[None]:
        name, choose = source.module, self._choose_file if self.launch_files else None
        is_listed = sys.modules.get(name) is module
        if self.launch_files and name in imports.hook.pins:
            _warn_if_edited(source)
        with self._lock:
            if name in self.readings:  # a reload reads its files anew
                choose = None
                for path in self.readings[name].files:
                    data_files.pinned.pop(path, None)
            current = _Import(name, self._changes_near(source))
            circumstances = self._circumstances(source, current.before)
            self._under_way.append(current)
            if any(each.thread != current.thread for each in self._under_way):
                for each in self._under_way:
                    each.is_alone = False
        try:
            with data_files.watching(module, source, choose) as reading:
                yield
        finally:
            with self._lock:
                self._under_way.remove(current)
                self._snap(current.submodules)
        if is_listed and issubclass(type(sys.modules.get(name)), ModuleType):
            module = sys.modules[name]  # it may have put another in its place
        with self._lock:
            if current.is_alone:
                self._credit(name, current.before, self._changes_near(source))
            self._keep(module, reading, circumstances)
            if package := next((e for e in self._under_way if name.startswith(e.name + ".")), None):
                package.submodules.append((module, source))
            else:
                self._snap([(module, source)])

    def note_change(self, name: str) -> None:
        """A module would now be imported otherwise than when it was studied."""
        with self._lock:
            self.reloaded.append(name)
            self.version += 1

    def begin_edition(self) -> None:
        """Peers are to try loading every function again, since their hosts may have changed."""
        with self._lock:
            self.edition += 1
            self.version += 1

    def after_library(self, name: str) -> None:
        return None

    def source_of(self, spec: Any) -> Source | None:
        """The text that the script has run for a module, or else would."""
        known = self.modules.get(spec.name)
        if known and known.snapshot.value is sys.modules.get(spec.name):
            return known.source
        return imports.hook.pins.get(spec.name) or imports.source_of(spec)

    def pins(self) -> Pins:
        with self._lock:
            names = sorted(self._loaded())
            files = {path: f for name in names for path, f in self.readings[name].files.items()}
            return Pins(tuple(self.modules[name].source for name in names), tuple(files.values()))

    def key(self, name: str) -> bytes:
        """What counts in a module's fingerprint besides its code."""
        if name not in self.modules:
            return b""
        if name in self._adopted_keys:
            return self._adopted_keys[name]
        read = self.readings[name].files
        files = [file.digest for path, file in read.items() if path not in self._caches]
        return self.circumstances[name].key + b"".join(sorted(files))

    def adopt(self, keys: dict[str, bytes], caches: Iterable[str]) -> None:
        """Takes on what the launch's first seed saw, where this script could not see the same."""
        self._adopted_keys, self._caches = keys, frozenset(caches)

    def reach(self, uses: Uses) -> Reach:
        with self._lock:
            found = self._reaches.get((uses, self.version))
            if found is None:
                tracked = {n: self.modules[n] for n in self._loaded() if not naming.is_script(n)}
                found = find_reach(uses, tracked)
                if found.variables and self._early:
                    self._credited |= mark_early_changes(self._early, self._executed, tracked)
                    self._early = []
                self._reaches.put((uses, self.version), found)
            return found

    def changes(self, reach: Reach) -> list[Change]:
        """What a worker that imports the modules in reach would lack."""
        with self._lock:
            known = self._compared.get(reach)
            if known is None or not known[0].still_holds():
                comparison, found = Comparison(self.checker, reach.variables.keys()), {}
                for name, keys in reach.variables.items():
                    for holder, change in comparison.changes(self.modules[name].snapshot, keys):
                        found[holder, change.path[-1:] or change.module] = change
                comparison.remember()
                # With the module itself as the value, its code counts in the fingerprint.
                imported = [Change(n, (), self.modules[n].snapshot.value) for n in reach.registrars]
                self._compared.put(reach, known := (comparison, [*found.values(), *imported]))
            return known[1]

    def _loaded(self) -> list[str]:
        return [n for n, each in self.modules.items() if each.snapshot.value is sys.modules.get(n)]

    def _keep(self, module: ModuleType, reading: Reading, circumstances: Circumstances) -> None:
        name = reading.module
        if name in self.readings:
            self.reloaded.append(name)
        self.readings[name], self.circumstances[name] = reading, circumstances
        self.constants[name] = constants_of(module)

    def _snap(self, waiting: list[tuple[ModuleType, Source]]) -> None:
        """Takes their snapshots, and empties the list."""
        for module, source in waiting:
            self.modules[source.module] = Module(source, self._snapshots.of_module(module))
            self._looks.pop(source.module, None)
            self.version += 1
        waiting.clear()

    def _changes_near(self, source: Source) -> _Changes:
        """The changes in other modules. A nested import checks only named or changed ones."""
        names = self._loaded()
        if self._under_way:
            changed = {change.module for each in self._under_way for change in each.before.values()}
            names = [*changed.union(_named(names, source))]
        found: _Changes = {}
        for name in names:
            if name != source.module:
                found |= self._changes_in(name)
        return found

    def _changes_in(self, name: str) -> _Changes:
        if name not in self._looks or not self._looks[name][0].still_holds():
            comparison = Comparison(Checker(only_samples=True))
            found = comparison.changes(self.modules[name].snapshot)
            comparison.remember()
            self._looks[name] = comparison, {(holder, c.path[-1]): c for holder, c in found}
        return self._looks[name][1]

    def _credit(self, name: str, before: _Changes, after: _Changes) -> None:
        """Marks the changes that this import made. A worker repeats them by importing it too."""
        for (holder, key), change in after.items():
            earlier = before.get((holder, key))
            if holder.members is not None and not (earlier and earlier.value is change.value):
                holder.makers[key] = name
                self._credited.add(change.module)
                holder.members[key] = self._snapshots.of(change.value, anew=True)
                if change.value is Absent:
                    del holder.members[key]
                self.modules[change.module].forget_uses()
                self._looks = {n: look for n, look in self._looks.items() if not look[1]}

    def _circumstances(self, source: Source, changed: _Changes) -> Circumstances:
        values = process.lasting_values()
        counted = settings.counted(process.settings_in(values), None)
        if values[process.ARGUMENTS][1:] != start.arguments[1:]:
            counted[process.ARGUMENTS] = values[process.ARGUMENTS][1:]
        data, parts = b"", [repr(counted).encode()] if counted else []
        touched = changed or (_named(self._credited, source) if self._under_way else self._credited)
        if changed is not _UNWATCHED and (touched or (self._early and not self._under_way)):
            names = names_in(compile_quietly(source))
            names |= {part for name in names for part in name.split(".")}
            near = (name for name in self.modules if name.rpartition(".")[2] in names)
            reach = self.reach(Uses(names, frozenset(near)))
            changes = [
                each.packed() for each in self.changes(reach) if each.path or each.value is Absent
            ]
            with contextlib.suppress(Exception):  # a function that needs them gets a warning
                file = io.BytesIO()
                Reducer(file, Catalog(), by_name=False).dump(changes)
                if changes:
                    data, parts = file.getvalue(), [*parts, Encoder(Catalog()).value(changes).data]
        return Circumstances(values, data, digest(*parts) if parts else b"")

    def _choose_file(self, found: DataFile) -> DataFile:
        assert self.launch_files
        chosen = self.launch_files.choose_file(found)
        if chosen.digest != found.digest and chosen.content is not None:
            _warn_of_edit(found.path)
        return chosen


def _named(modules: Iterable[str], source: Source) -> list[str]:
    words = set(re.findall(r"\w+", source.text.decode(errors="replace")))
    return [name for name in modules if name.rpartition(".")[2] in words]


def _warn_if_edited(source: Source) -> None:
    now = imports.read(source.path)
    if now is not None and not syntax.is_same_code(source.text, now):
        _warn_of_edit(source.path)


def _warn_of_edit(path: str) -> None:
    notices.warn(
        f"{path} has changed since this launch first read it, and the launch keeps its first "
        "version. Launch the run again to use the new one."
    )


history = History()
