"""Holds the seed's script to the code with which its launch began."""

import os
import re
import sys
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from swimpool import notices
from swimpool.capture import naming, start
from swimpool.capture.capturer import SharedLaunch
from swimpool.capture.code import Code
from swimpool.capture.header import SOURCES_VARIABLE, LaunchFacts
from swimpool.capture.pickling import libraries
from swimpool.capture.pickling.files import note_shared_pool
from swimpool.capture.pickling.values import load_value
from swimpool.capture.sources import data_files, imports, project, syntax
from swimpool.capture.sources.data_files import DataFile
from swimpool.capture.sources.dependencies import Dependency, Kind, LaunchFiles
from swimpool.capture.sources.pins import Pins
from swimpool.capture.state import process
from swimpool.capture.state.history import history
from swimpool.script.replay.reuse import Reuse, UnpinnedReuse
from swimpool.script.replay.state import ReplayState
from swimpool.stealing.ids import BlobId, blob_id, digest
from swimpool.stealing.protocol.client import Lead
from swimpool.store.directory import RunDirectory

SOURCES_KEY = b"sources"
FIRST_KEYS_KEY = b"first keys"  # whether the run keeps the first release's fingerprints

_SETS_VARIABLES = re.compile(rb"environ|putenv|dotenv")


class Stored(NamedTuple):
    """What a launch's first seed records of itself. It holds only built-in values."""

    pins: Any
    arguments: tuple[str, ...]
    package: str | None  # of the script
    home: str  # the working directory
    preset: process.Values
    unwatched: dict[str, bytes]  # keys of the modules that it imported before swimpool
    written: list[str]  # files that its imports wrote, which those of later seeds may only read
    began_s: float


class Pinning:
    def __init__(self, directory: RunDirectory | None) -> None:
        """Make it before the peer starts, since it sets variables that the workers inherit."""
        self._directory = directory
        if directory:  # each host may have mounted it elsewhere
            os.environ[SOURCES_VARIABLE] = directory.sources
        history.catch_up()
        note_shared_pool()
        self.code = Code.scan()
        self._pins = self.code.pins()
        self._preset = process.changed_variables(start.environment())
        self._preset_by = _digest_of_presetting_code()
        process.note_preset(self._preset_by, self._preset)
        self._baseline = process.Baseline()

    def listing(self) -> tuple[tuple[str, BlobId], ...]:
        """What peers compare to tell whether they have the same code."""
        files = self._files(None)
        return (
            *((source.module, blob_id(source.text)) for source in self._pins.sources),
            *((os.path.join(".", files.file(f).name), f.digest) for f in self._pins.files),
        )

    def outdated_launch(self) -> str:
        """The latest launch, if a file that its calls used has changed since."""
        directory = self._directory
        if directory is None or not os.path.isdir(directory.sources):
            return ""
        from swimpool.store.terms import Terms

        claim = Terms(directory).latest()
        if claim and is_outdated(directory, claim.launch.id, self._baseline.folder):
            return claim.launch.id
        return ""

    def edits(self, lead: Lead) -> tuple[list[str], Stored, Pins]:
        """The names of what was edited and can be put back, and the launch's record and files."""
        found = (Stored(*load_value(e.value)) for e in lead.recorded if e.key == SOURCES_KEY)
        stored = next(found, None) or self._own()
        pins, directory = self._here(stored), self._directory
        files = self._files(_editions(directory, lead.launch)[-1] if directory else None)
        observed = (each for each in files.read_all() if each.kind == Kind.FILE)
        more = (DataFile(files.path(e), e.digest, e.content, "") for e in observed)
        pins = Pins(pins.sources, (*more, *pins.files))
        own = {source.module: source.text for source in self._pins.sources}
        read = {file.path: file.digest for file in self._pins.files}
        edited = [
            source.path
            for source in pins.sources
            if not syntax.is_same_code(
                source.text, own.get(source.module) or imports.read(source.path)
            )
        ]
        edited += [
            file.path
            for file in pins.files
            if file.content is not None
            and file.digest != (read.get(file.path) or project.digest_of(file.path))
        ]
        names = [os.path.relpath(path, self._baseline.folder) for path in dict.fromkeys(edited)]
        return (
            names + ["the command line"] * (stored.arguments[1:] != start.arguments[1:]),
            stored,
            pins,
        )

    def begin(self, lead: Lead, state: ReplayState, *, restarted: bool) -> SharedLaunch:
        """From here on the script imports the scanned source, and its functions get their keys."""
        stored = Stored._make(state.for_launch(SOURCES_KEY, lambda: tuple(self._own())))
        pins = self._here(stored)
        theirs = {file.path: file.digest for file in pins.files}
        lost = [f for f in self._pins.files if theirs.get(f.path, f.digest) != f.digest]
        for file in lost:
            _warn_of_loss(file.path)
        imported = history.pins()
        used, known = ({each.path for part in both for each in part} for both in (imported, pins))
        data_files.warn_of_added(used - known - set(stored.written), stored.began_s)
        data_files.warn_of_removed(pins.files, used)
        history.adopt(stored.unwatched if restarted and not lost else {}, stored.written)
        self._pins.install()
        _settle_keys(lead, state)
        files, edition = self._current_files(lead.launch)
        history.launch_files = files
        reuse = Reuse(lead.recorded, files, state.salt + edition)
        folder = files.folder and os.path.relpath(files.folder, os.environ[SOURCES_VARIABLE])
        return SharedLaunch(self._baseline, self._facts(folder, stored), reuse.key_for)

    def begin_unpinned(self, lead: Lead, state: ReplayState) -> SharedLaunch:
        """For a notebook, whose functions get their keys from the code as it is at each submit."""
        _settle_keys(lead, state)
        reuse = UnpinnedReuse(lead.recorded, self._files(None), state.salt)
        facts = self._facts(None, self._own())
        return SharedLaunch(self._baseline, facts, reuse.key_for, self.code.refresh)

    def _facts(self, folder: str | None, stored: Stored) -> LaunchFacts:
        return LaunchFacts(
            folder,
            start.arguments[1:],
            stored.began_s,
            stored.preset,
            self._preset_by,
            self._baseline.folder,
            naming.installation_paths(),
        )

    def _own(self) -> Stored:
        return Stored(
            self._pins.as_plain(),
            start.arguments,
            getattr(sys.modules["__main__"], "__package__", None),
            self._baseline.folder,
            self._preset,
            {name: history.key(name) for name in history.unwatched},
            sorted(path for reading in history.readings.values() for path in reading.written),
            time.time(),
        )

    def _here(self, stored: Stored) -> Pins:
        """The launch's files, at their paths on this element, which may have its own copies."""
        pins, script = Pins.from_plain(stored.pins), start.script()
        if script and pins.script and pins.script.path != script.path:
            return pins.moved(os.path.dirname(pins.script.path), os.path.dirname(script.path))
        return pins.also_in(stored.home, self._baseline.folder)

    def _files(self, folder: str | None) -> LaunchFiles:
        return LaunchFiles(folder, self._baseline.folder, start.arguments[1:])

    def _current_files(self, launch: str) -> tuple[LaunchFiles, bytes]:
        """A file that has changed and cannot be put back begins a new edition, with new keys."""
        if (directory := self._directory) is None:
            return self._files(None), b""
        editions = _editions(directory, launch)
        files = self._files(editions[-1])
        known = files.read_all()
        if lost := _changed(files, [each for each in known if each.content is None]):
            _warn_of_loss(str(lost[0]))
            editions.append(os.path.join(os.path.dirname(editions[-1]), str(len(editions))))
            directory.files.make_folder(editions[-1])
            files = self._files(editions[-1])
            for each in known:
                files.settle(files.as_it_is(each) if each in lost else each)
        return files, f"{launch} {len(editions)}".encode() if len(editions) > 1 else b""


def is_outdated(directory: RunDirectory, launch: str, home: str) -> bool:
    """Whether the launch's calls have used a file that has changed, as seen from `home`."""
    files = LaunchFiles(_editions(directory, launch)[-1], home, start.arguments[1:])
    return bool(_changed(files, files.read_all()))


def _settle_keys(lead: Lead, state: ReplayState) -> None:
    if state.for_run(FIRST_KEYS_KEY, lambda: bool(lead.jobs)) and not state.salt:
        libraries.keep_first_keys()


def _digest_of_presetting_code() -> str:
    """Of the script, and of the modules that may set environment variables, with their files."""
    script, imported = start.script(), history.pins()
    setters = {each.module: each for each in imported.sources if _SETS_VARIABLES.search(each.text)}
    code = [syntax.parse(each.text).digest for each in (script, *setters.values()) if each]
    return digest(*code, *(f.digest for f in imported.files if f.module in setters)).hex()


def _editions(directory: RunDirectory, launch: str) -> list[str]:
    """The folders of a launch's files. The first need not exist yet."""
    folder = os.path.join(directory.sources, digest(os.fsencode(launch)).hex())
    names = os.listdir(folder) if os.path.isdir(folder) else []
    last = max((int(name) for name in names if name.isdecimal()), default=0)
    return [os.path.join(folder, str(number)) for number in range(last + 1)]


def _changed(files: LaunchFiles, known: Iterable[Dependency]) -> list[Dependency]:
    return [each for each in known if files.as_it_is(each).digest != each.digest]


def _warn_of_loss(name: str) -> None:
    notices.warn(
        f"{name} has changed during this launch, and its earlier version cannot be put back. So "
        "that the two are not mixed, calls are computed again with the new one.",
        about=f"changed file: {name}",
    )
