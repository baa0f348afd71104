"""The folder in which a long call keeps its states and its files.

It is `calls/<key>/<launch>.<job>.<index>`. The key stands for the function and its arguments, and
the rest tells equal calls apart. A call takes over a folder that an earlier launch has left under
its key by renaming it, so no two calls go on from one state.

Two attempts at a call can be alive at once. Each writes only to names that end in its own id:

    state-<steps>-<attempt>[+]              an immutable state; with + it goes with a `workdir`
    work-<generation>-<steps>-<attempt>     a `workdir`, and how far the one that it continues got
    free-<attempt>                          nothing writes to that attempt's `workdir` any more
"""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable
from typing import NamedTuple

from swimpool.stealing.settings import CHECKPOINTS
from swimpool.store import trees
from swimpool.store.files import Files, RunDirectoryError, names_in
from swimpool.store.records import crc32

MAGIC = b"\x89SWS"
MAX_TRIES = 8  # at making a folder, whose parent an equal call may remove meanwhile
_DRAFT = ".draft-"


class Damaged(Exception):
    """A state's file is not as it was written."""


class FolderGone(RunDirectoryError):
    """Another attempt has finished the call, or has replaced this one long ago."""


class State(NamedTuple):
    steps: int
    attempt: str
    has_workdir: bool

    def __str__(self) -> str:
        return f"state-{self.steps}-{self.attempt}{'+' * self.has_workdir}"


class _Workdir(NamedTuple):
    generation: int
    steps: int
    attempt: str

    def __str__(self) -> str:
        return f"work-{self.generation}-{self.steps}-{self.attempt}"


def folder_name(launch: str, job: bytes, index: int) -> str:
    return f"{launch}.{job.hex()}.{index}"


class CallFolder:
    """One attempt's view of it. Nothing is made until there is something to keep."""

    def __init__(self, path: str, files: Files, *, sync: bool) -> None:
        self.path = path
        self._files = files
        self._sync = sync
        self._attempt = os.urandom(6).hex()
        self.exists = self._find()
        self._names = self._list(path) if self.exists else []  # what earlier attempts have left
        self._workdir: _Workdir | None = None

    # States.

    def states(self) -> list[State]:
        """Those of earlier attempts, the furthest first."""
        return _states_among(self._names)

    def read(self, state: State) -> bytes | None:
        """None if it is gone, as when a copy of the call is alive and has saved further."""

        def read() -> bytes | None:
            with contextlib.suppress(FileNotFoundError), open(self._path(state), "rb") as file:
                header, data = file.read(len(MAGIC) + 4), file.read()
                if header != MAGIC + crc32(data).to_bytes(4):
                    raise Damaged(self._path(state))
                return data
            return None

        return self._files.patiently("read", self._path(state), read)

    def write(self, steps: int, pieces: list[bytes]) -> None:
        """The state appears whole or not at all. Then all but the furthest few are deleted."""
        self._make()
        checksum, draft = 0, self._path(_DRAFT + self._attempt)
        for piece in pieces:
            checksum = crc32(piece, checksum)
        try:
            with open(draft, "wb") as file:
                file.writelines([MAGIC + checksum.to_bytes(4), *pieces])
                file.flush()
                if self._sync:
                    os.fsync(file.fileno())
            if self.has_lost_workdir():
                raise FolderGone(self.path)
            os.rename(draft, self._path(State(steps, self._attempt, bool(self._workdir))))
        except OSError:
            self.remove(_DRAFT + self._attempt)
            raise
        for outdated in _states_among(names_in(self.path))[CHECKPOINTS.states_kept :]:
            self.remove(outdated)

    def remove(self, name: object) -> None:
        """It loses its name first, so that nobody takes what is left of it for the whole."""
        with contextlib.suppress(OSError):
            os.rename(self._path(name), doomed := self._path(_DRAFT + os.urandom(6).hex()))
            trees.remove(doomed)

    def go_back_to(self, steps: int) -> None:
        for state in self.states():
            if state.steps > steps:
                self._give_up(state)

    def remove_remains(self) -> None:
        """Drafts of killed attempts, and states that are ahead of every workdir that is left."""
        reached = max((self._rank(each)[0] for each in _workdirs_among(self._names)), default=-1)
        for state in self.states():
            if state.has_workdir and state.steps > reached:
                self._give_up(state)
        for name in self._names:
            if name.startswith(_DRAFT):
                self.remove(name)

    # The workdir.

    @property
    def has_earlier_workdir(self) -> bool:
        return bool(_workdirs_among(self._names))

    def make_workdir(self) -> str:
        """This attempt's own, with the files of the attempt that got furthest."""
        self._workdir = self._files.patiently("prepare a workdir in", self.path, self._inherit)
        return self._path(self._workdir)

    def has_lost_workdir(self) -> bool:
        """Whether another attempt has deleted it. The call itself is free to."""
        if not self._workdir or os.path.isdir(self._path(self._workdir)):
            return False
        later = (each.generation for each in _workdirs_among(names_in(self.path)))
        return not os.path.isdir(self.path) or max(later, default=0) > self._workdir.generation

    def free_workdir(self) -> None:
        """Lets the next attempt take it as it is. Nothing may write to it afterwards."""
        with contextlib.suppress(OSError):
            open(self._path(f"free-{self._attempt}"), "ab").close()

    def _rank(self, workdir: _Workdir) -> tuple[int, int]:
        """How far it has got, and its generation."""
        saved = (state.steps for state in self.states() if state.attempt == workdir.attempt)
        return max([workdir.steps, *saved]), workdir.generation

    def _inherit(self) -> _Workdir:
        self._make()
        earlier = _workdirs_among(self._names)
        source = max(earlier, key=self._rank, default=None)
        generation = 1 + max((each.generation for each in earlier), default=0)
        workdir = _Workdir(generation, self._rank(source)[0] if source else 0, self._attempt)
        own = self._path(workdir)
        try:
            if source is None:
                os.mkdir(own)
            elif f"free-{source.attempt}" in self._names:
                os.rename(self._path(source), own)
            else:  # its holder may only be silent, and wake to write on
                trees.copy(self._path(source), self._path(f"{_DRAFT}work-{self._attempt}"), own)
        except FileNotFoundError:
            if not os.path.isdir(self.path):
                raise FolderGone(self.path) from None
            self._names = self._list(self.path)  # another attempt has come in between
            raise
        for other in earlier:
            if other != source:
                self.remove(other)
            self.remove(f"free-{other.attempt}")
        return workdir

    # The folder itself.

    def _path(self, name: object) -> str:
        return os.path.join(self.path, str(name))

    def _give_up(self, state: State) -> None:
        self.remove(state)
        self._names.remove(str(state))

    def _list(self, folder: str) -> list[str]:
        """An error is waited out, or else the call would begin again without a word."""

        def names() -> list[str]:
            with contextlib.suppress(FileNotFoundError):
                return os.listdir(folder)
            return []

        return self._files.patiently("list", folder, names)

    def _find(self) -> bool:
        parent, own = os.path.split(self.path)
        if own in (names := self._list(parent)):
            return True
        launch, _, call = own.partition(".")
        left = (name for name in names if name.partition(".")[0] != launch)
        for name in sorted(left, key=lambda name: name.partition(".")[2] != call):
            with contextlib.suppress(OSError):  # an equal call was quicker
                self._files.confirm()
                os.rename(os.path.join(parent, name), self.path)
                return True
        return False

    def _make(self) -> None:
        """Only once, so that a copy that wakes late cannot bring back a finished call's folder."""
        for _ in range(0 if self.exists else MAX_TRIES):
            self._files.confirm()
            with contextlib.suppress(FileNotFoundError):
                key = os.path.dirname(self.path)
                for folder in (os.path.dirname(key), key, self.path):
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, 0o700)
                self.exists = True
                return
        if not self.exists:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)


def discard(folder: str) -> None:
    """Deletes a call's folder, and that of its key if no equal call has one."""
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(os.path.dirname(folder))


def discard_finished(top: str, is_finished: Callable[[bytes, int], bool]) -> None:
    """For folders whose peer died before it could. An equal call must not go on from them."""
    for key in names_in(top):
        for name in names_in(os.path.join(top, key)):
            found = re.fullmatch(r"\w*\.((?:[0-9a-f]{2})+)\.(\d+)", name)
            if found and is_finished(bytes.fromhex(found[1]), int(found[2])):
                discard(os.path.join(top, key, name))


def _states_among(names: list[str]) -> list[State]:
    found = (re.fullmatch(r"state-(\d+)-(\w+)(\+?)", name) for name in names)
    states = (State(int(each[1]), each[2], bool(each[3])) for each in found if each)
    return sorted(states, reverse=True)


def _workdirs_among(names: list[str]) -> list[_Workdir]:
    found = (re.fullmatch(r"work-(\d+)-(\d+)-(\w+)", name) for name in names)
    return [_Workdir(int(each[1]), int(each[2]), each[3]) for each in found if each]
