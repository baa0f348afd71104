"""The call that a worker is in. An `Attempt` is made only once that call asks for one."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from swimpool import long_calls, process
from swimpool.capture.loader import Loader
from swimpool.ipc.worker_messages import REACHED, Continue, Part, Progress, Saving

if TYPE_CHECKING:
    from swimpool.store.call_folders import CallFolder
    from swimpool.store.files import Files
    from swimpool.worker.attempt import Attempt


class CurrentCall:
    def __init__(
        self,
        cells: memoryview,
        loader: Loader,
        blobs: Mapping[bytes, bytes],
        tell: Callable[[Progress], None],
        send_notes: Callable[[], bool],
    ) -> None:
        self._cells = cells
        self._loader = loader
        self._blobs = blobs
        self._tell = tell
        self._send_notes = send_notes
        self._opening = threading.Lock()
        self._place: tuple[str, Files] | None = None
        self.saving = Saving("")
        self.continued: dict[tuple[bytes, int], Continue] = {}  # of the chunk that it is in
        self.part: tuple[int, Part] | None = None  # and the serial number of its first call
        self.attempt: Attempt | None = None
        os.register_at_fork(after_in_child=self._on_fork)

    @property
    def is_warned(self) -> bool:
        return self.attempt is not None and self.attempt.is_warned

    def checkpoint(self, state: object, now: bool) -> None:
        (self.attempt or self._open()).checkpoint(state, now)

    def restore(self, default: Any) -> Any:
        return (self.attempt or self._open()).restore(default)

    def workdir(self) -> str:
        return (self.attempt or self._open()).workdir()

    def close(self, *, returned: bool) -> str:
        """Returns the folder to discard once the result is safe, if there is one."""
        folder = self.attempt.close(returned=returned) if self.attempt else ""
        self.attempt = None
        return folder

    def _open(self) -> "Attempt | long_calls.Serial":
        if self.part is None:  # an initializer, or a module that is being imported
            return long_calls.SERIAL
        from swimpool.capture.describing import name_of
        from swimpool.worker.attempt import Attempt, Context
        from swimpool.worker.storage import FolderStorage, LedgerStorage, Storage

        with self._opening:
            if self.attempt:
                return self.attempt
            serial, part = self.part
            job, index = part[4], part[2] + self._cells[REACHED] - serial - 1
            name = name_of(self._loader.function)
            context = Context(
                self.saving, self._cells, job, index, name, self._tell, self._send_notes
            )
            folder = self._folder(part, index)
            past = self.continued.pop((job, index), Continue(job, index, (), 0))
            storage: Storage
            if self.saving.sends_states:
                storage = LedgerStorage(folder, [self._blobs[blob] for blob in past.states])
            else:
                storage = FolderStorage(folder, past.distrusted, context.warn)
            self.attempt = Attempt(context, folder, storage)
            return self.attempt

    def _folder(self, part: Part, index: int) -> "CallFolder":
        from swimpool.capture.calls import call_key
        from swimpool.stealing.ids import digest
        from swimpool.store.call_folders import CallFolder, folder_name

        _, inputs, _, _, job, function_key = part
        top, files = self._place = self._place or self._find_place()
        observer = self._loader.mirror.observer
        if self.saving.secret and observer:
            key = digest(function_key, call_key(self._loader.inputs(inputs), index))
            launch = digest(repr(observer.launch.began_s).encode()).hex()[:8]
        else:  # no other launch will look here. With no directory, each attempt begins empty
            key = os.urandom(16) if self.saving.sends_states else digest(job, index.to_bytes(8))
            launch = ""
        path = os.path.join(top, key.hex(), folder_name(launch, job, index))
        return CallFolder(path, files, sync=bool(self.saving.secret))

    def _find_place(self) -> "tuple[str, Files]":
        from swimpool.store.directory import RunDirectory
        from swimpool.store.files import Files

        files = Files(process.say)
        if not self.saving.secret:
            return self.saving.folder, files
        directory = RunDirectory(self.saving.folder, files)
        directory.bind(self.saving.secret)
        return directory.calls, files

    def _on_fork(self) -> None:
        """A child must die of SIGTERM as usual, and is no part of the attempt."""
        if self.attempt:
            self.attempt.grace.end()
        self.attempt = self.part = None
