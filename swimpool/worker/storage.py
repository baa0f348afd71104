"""Where a call's states and workdir are kept: in a folder, or with no directory in the ledger."""

import pickle
from collections.abc import Callable, Iterator
from typing import Protocol

from swimpool.stealing.settings import CHECKPOINTS
from swimpool.store import trees
from swimpool.store.call_folders import CallFolder, Damaged


class Storage(Protocol):
    is_slow: bool  # so that a state is written while the call goes on
    has_earlier_workdir: bool
    steps: int  # of the furthest state

    def states(self) -> Iterator[tuple[int, bytes]]:
        """The steps and the bytes of each state that can be read, the furthest first."""

    def go_back_to(self, steps: int) -> None:
        """Gives up the further states, which the workdir will no longer match."""

    def save(self, steps: int, state: list[bytes] | None) -> bytes:
        """With no `state`, only the workdir has changed. Returns what the ledger must hold."""

    def make_workdir(self) -> str: ...


class FolderStorage:
    is_slow = True

    def __init__(self, folder: CallFolder, distrusted: int, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self.has_earlier_workdir = folder.has_earlier_workdir
        self.make_workdir, self.go_back_to = folder.make_workdir, folder.go_back_to
        folder.remove_remains()
        if distrusted:
            folder.go_back_to(distrusted - 1)
        self.steps = max((state.steps for state in folder.states()), default=0)

    def states(self) -> Iterator[tuple[int, bytes]]:
        for state in self._folder.states():
            try:
                if (data := self._folder.read(state)) is not None:
                    yield state.steps, data
            except Damaged as error:
                self._folder.remove(state)
                self._warn(
                    f"finds its state damaged ({error}), and goes on from the one before, or from "
                    "its beginning."
                )

    def save(self, steps: int, state: list[bytes] | None) -> bytes:
        if state is not None:
            self._folder.write(steps, state)
        return b""


class LedgerStorage:
    """Each save is one blob, with the latest state and all the files of the workdir."""

    is_slow = False

    def __init__(self, folder: CallFolder, blobs: list[bytes]) -> None:
        self._folder = folder
        self._earlier: list[tuple[int, bytes, bytes]] = [pickle.loads(blob) for blob in blobs]
        self.steps, self._state, self._files = self._earlier[0] if blobs else (0, b"", b"")
        self.has_earlier_workdir = bool(self._files)
        self._workdir: str | None = None

    def states(self) -> Iterator[tuple[int, bytes]]:
        return ((steps, state) for steps, state, _ in self._earlier if state)

    def go_back_to(self, steps: int) -> None:
        self.steps, self._state, _ = next(each for each in self._earlier if each[0] <= steps)

    def save(self, steps: int, state: list[bytes] | None) -> bytes:
        most_bytes = CHECKPOINTS.sent_state_bytes
        if state is not None and (size_bytes := sum(map(len, state))) > most_bytes:
            raise trees.TooLarge(size_bytes)
        data = self._state if state is None else b"".join(state)
        steps = self.steps if state is None else steps
        files = trees.pack(self._workdir, most_bytes) if self._workdir else self._files
        if len(data) + len(files) > most_bytes:
            raise trees.TooLarge(len(data) + len(files))
        self.steps, self._state = steps, data
        return pickle.dumps((steps, data, files))

    def make_workdir(self) -> str:
        self._workdir = workdir = self._folder.make_workdir()
        if self._files:
            trees.unpack(self._files, workdir)
        return workdir
