"""The call that a worker is in. It gets a `Frame` only once it asks for something."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from swimpool import long_calls, process
from swimpool.capture.loader import Loaded, Loader
from swimpool.capture.lru import Lru
from swimpool.ipc.worker_messages import REACHED, Continue, Part, Saving
from swimpool.worker.frame import Frame

if TYPE_CHECKING:
    from swimpool.capture.children import ChildCapturer
    from swimpool.ipc.nesting_messages import GoOn, Wait
    from swimpool.store.call_folders import CallFolder
    from swimpool.store.directory import RunDirectory
    from swimpool.worker.attempt import Attempt

MAX_CAPTURERS = 8


class Worker(Protocol):
    def send(self, news: Any) -> None: ...

    def send_later(self, news: Any) -> None: ...

    def flush(self) -> None: ...

    def send_notes(self) -> bool: ...

    def wait(self, news: "Wait") -> "GoOn": ...


class CurrentCall:
    def __init__(
        self, cells: memoryview, loader: Loader, blobs: Mapping[bytes, bytes], worker: Worker
    ) -> None:
        self._cells = cells
        self._loader = loader
        self._blobs = blobs
        self._worker = worker
        self._opening = threading.RLock()
        self._capturers: Lru[bytes, tuple[Loaded, ChildCapturer]] = Lru(MAX_CAPTURERS)
        self.saving = Saving("")
        self.continued: dict[tuple[bytes, int], Continue] = {}  # of the chunk that it is in
        # The serial number of the part's first call, and the threads that there were before it.
        self.part: tuple[int, Part, int] | None = None
        self.frame: Frame | None = None
        os.register_at_fork(after_in_child=self._on_fork)

    @property
    def attempt(self) -> "Attempt | None":
        return frame.attempt if (frame := self.frame) else None

    @property
    def is_warned(self) -> bool:
        return (attempt := self.attempt) is not None and attempt.is_warned

    @cached_property
    def directory(self) -> "RunDirectory | None":
        from swimpool.store.directory import RunDirectory

        if not self.saving.secret:
            return None
        directory = RunDirectory(self.saving.folder)
        directory.bind(self.saving.secret)
        return directory

    def checkpoint(self, state: object, now: bool) -> None:
        ((self.frame and self.frame.attempt) or self._open()).checkpoint(state, now)

    def restore(self, default: Any) -> Any:
        return (self.attempt or self._open()).restore(default)

    def workdir(self) -> str:
        return (self.attempt or self._open()).workdir()

    def expect_children(self) -> None:
        self._loader.mirror.variables.by_calls.follow()

    def backend(self) -> Any:
        if (frame := self.frame) and frame.backend:
            return frame.backend
        from swimpool.worker.nested.parent import Parent

        with self._opening:
            if (frame := self._frame()) and not frame.backend:
                worker = self._worker
                links = self._capturer(), worker.send_later, worker.flush, worker.wait
                parent = Parent(frame, self._aside, self._loader, *links)
                frame.backend = parent.backend(self.directory)
            return frame and frame.backend

    def end_children(self, *, returned: bool) -> None:
        """The call has returned or raised. Until this is called, its peer may think it waits."""
        if self.frame and self.frame.backend:
            self.frame.backend.session.close(has_returned=returned)

    def close(self, *, returned: bool) -> str:
        """Returns the folder to discard once the result is safe, if there is one."""
        folder = attempt.close(returned=returned) if (attempt := self.attempt) else ""
        if self.frame:
            self.frame.backend = None  # it refers to the frame in turn
        self.frame = None
        return folder

    def _frame(self) -> Frame | None:
        """None in an initializer, or in a module that is being imported."""
        if self.frame is None and self.part:
            serial, part, threads = self.part
            index = part.start + self._cells[REACHED] - serial - 1
            past = self.continued.pop((part.job, index), None) or Continue(part.job, index)
            self.frame = Frame(part, index, past, threads)
        return self.frame

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        frame, part = self.frame, self.part
        self.frame = self.part = None
        try:
            yield
        finally:
            self.frame, self.part = frame, part

    def _capturer(self) -> "ChildCapturer":
        from swimpool.capture.children import ChildCapturer

        loaded = self._loader.loaded
        assert loaded
        known = self._capturers.get(loaded.name)
        if known is None or known[0] is not loaded:
            known = loaded, ChildCapturer(self._loader, self._blobs)
            self._capturers.put(loaded.name, known)
        return known[1]

    def _open(self) -> "Attempt | long_calls.Serial":
        if self.part is None:
            return long_calls.SERIAL
        from swimpool.capture.describing import name_of
        from swimpool.worker.attempt import Attempt, Context
        from swimpool.worker.storage import FolderStorage, LedgerStorage, Storage

        with self._opening:
            frame, worker, loaded = self._frame(), self._worker, self._loader.loaded
            assert frame
            if frame.attempt:
                return frame.attempt
            call = frame.part.job, frame.index, name_of(loaded and loaded.function)
            context = Context(self.saving, self._cells, *call, worker.send, worker.send_notes)
            folder = self._folder(frame.part, frame.index)
            storage: Storage
            if self.saving.sends_states:
                storage = LedgerStorage(folder, [self._blobs[blob] for blob in frame.past.states])
            else:
                storage = FolderStorage(folder, frame.past.distrusted, context.warn)
            frame.attempt = Attempt(context, folder, storage)
            return frame.attempt

    def _folder(self, part: Part, index: int) -> "CallFolder":
        from swimpool.capture.calls import call_key
        from swimpool.stealing.ids import digest
        from swimpool.store.call_folders import CallFolder, folder_name
        from swimpool.store.files import Files

        directory, observer = self.directory, self._loader.mirror.observer
        if directory and observer:
            key = digest(part.function_key, call_key(self._loader.inputs(part.inputs), index))
            if part.depth:  # equal children of different parents are different calls
                key = digest(key, part.job)
            launch = digest(repr(observer.launch.began_s).encode()).hex()[:8]
        else:  # no other launch will look here. With no directory, each attempt begins empty
            sends = self.saving.sends_states
            key, launch = os.urandom(16) if sends else digest(part.job, index.to_bytes(8)), ""
        top = directory.calls if directory else self.saving.folder
        path = os.path.join(top, key.hex(), folder_name(launch, part.job, index))
        return CallFolder(
            path, directory.files if directory else Files(process.say), sync=bool(directory)
        )

    def _on_fork(self) -> None:
        """A child must die of SIGTERM as usual, and is no part of the attempt."""
        if attempt := self.attempt:
            attempt.grace.end()
        self.frame = self.part = None
