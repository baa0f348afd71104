"""One attempt at a call that uses `checkpoint`, `restore` or `workdir`.

The call's own thread pickles a state when a save is due, and another writes it. The workdir is
looked at on a schedule of its own, to tell whether the call advances.

Invariant: once the element is warned, the call gets no result. It may have been cut short.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NoReturn

from swimpool import notices, process
from swimpool.capture.call_states import dump_state, load_state, reseed_generators
from swimpool.ipc.worker_messages import BETWEEN_LOSSES_MS, Progress, Saving
from swimpool.long_calls import NEVER_RESTORED, RESTORED_TWICE
from swimpool.stealing.ledger.entries import Occasion
from swimpool.stealing.save_schedule import SaveSchedule
from swimpool.stealing.settings import CHECKPOINTS
from swimpool.store import trees
from swimpool.store.call_folders import CallFolder, FolderGone
from swimpool.store.files import FULL
from swimpool.worker.grace import Grace
from swimpool.worker.storage import Storage

BUSY_S = 0.1  # until a save is tried again, if the last is still being written
LAST_WRITE_S = 10.0  # that a call which has raised waits for its last save
LEAST_LOOK_COST_S = 0.1  # counted for a look at the workdir, which also costs a ledger entry
OVERTAKEN = "Another attempt has finished or replaced it, or else its folder was deleted."


class Interrupted(BaseException):
    """Ends a call whose element has had a warning signal."""


@dataclass(frozen=True)
class Context:
    """What an attempt needs of its worker."""

    saving: Saving
    cells: memoryview
    job: bytes
    index: int
    name: str  # of the function
    tell: Callable[[Progress], None]
    send_notes: Callable[[], bool]  # false if the call has used a file that is not the launch's

    def warn(self, trouble: str) -> None:
        notices.warn(f"a call of {self.name} {trouble}")
        self.send_notes()


class Attempt:
    def __init__(self, context: Context, folder: CallFolder, storage: Storage) -> None:
        self._context = context
        self._folder = folder
        self._storage = storage
        now, ends_at = monotonic(), context.saving.ends_at
        self._schedule, self._looks = SaveSchedule(now, ends_at), SaveSchedule(now, ends_at)
        self._due_at = self._schedule.due_at
        self._steps, self._saved_steps = 0, storage.steps
        self._restored = self._resumed = self._dropped_save = self._closed = False
        self._workdir: str | None = None
        self._home = ""  # the working folder when the call got its workdir
        self._listing: trees.Listing = {}  # of the workdir, at the last look
        self._has_looked = False
        self._unknown_steps = 0  # a random number, if it has found files there
        self._writing = threading.Lock()  # held from the start of a save or a look to its end
        self._write_s = 0.0  # what the last save took, besides pickling
        self._told_at = now
        self._last_save = now, 0  # when, and at which step
        self._shares_draws = False  # its random generators go on as another attempt's did
        self.grace = Grace(context.cells, self.hurry)
        if context.saving.heeds_warnings:
            self.grace.begin()

    @property
    def is_warned(self) -> bool:
        return bool(self.grace.signal)

    @property
    def position(self) -> int:
        """The number of checkpoints so far, by which the call's children are named.

        An attempt that resumes from its workdir alone adds a random number, so it matches no other.
        """
        return self._steps + (0 if self._shares_draws else self._unknown_steps)

    # For the call.

    def checkpoint(self, state: object, now: bool) -> None:
        self._steps += 1
        if now or monotonic() >= self._due_at:
            self._on_due(state, now)

    def restore(self, default: Any) -> Any:
        if self._restored:
            raise RuntimeError(RESTORED_TWICE)
        self._restored = True
        failures: list[Exception] = []
        for steps, data in self._storage.states():
            try:
                state = load_state(data)
            except Exception as error:
                failures.append(error)
                continue
            if failures:
                self._storage.go_back_to(steps)
                self._context.warn(
                    f"cannot unpickle its last state ({failures[0]!r}), and goes on from the one "
                    "before."
                )
            self._steps = self._saved_steps = steps
            self._last_save, self._shares_draws = (monotonic(), steps), True
            self._tell_of_resuming()
            return state
        if failures:  # this host may be at fault, so they are not thrown away
            failures[0].add_note(
                "swimpool: no saved state of this call can be unpickled here. They are kept for a "
                "retry or `swimpool resume`; --fresh begins again. swimpool.check_resume tries "
                "this on your machine."
            )
            raise failures[0]
        self._saved_steps = 0
        return default

    def workdir(self) -> str:
        if self._workdir is None:
            try:
                workdir = self._storage.make_workdir()
            except FolderGone:
                self._give_way()
            if self._storage.has_earlier_workdir:
                self._listing = trees.listing(workdir)
                self._unknown_steps = int.from_bytes(os.urandom(7)) if self._listing else 0
                self._tell_of_resuming()
            self._looks = SaveSchedule(monotonic(), self._context.saving.ends_at)
            self._workdir = workdir
            with contextlib.suppress(OSError):
                self._home = os.getcwd()
        return self._workdir

    # For the worker.

    def hurry(self) -> None:
        self._due_at = -math.inf

    def look(self) -> None:
        """Called now and then, from another thread."""
        if self.is_warned:
            self.grace.die_if_alone()
            self.hurry()
        elif self._workdir and monotonic() >= self._looks.due_at and self._writing.acquire(False):
            self._in_background(partial(self._look_at_workdir, Occasion.ROUTINE))

    def close(self, *, returned: bool) -> str:
        """Returns the folder to discard once the result is safe, if there is one."""
        if not self.is_warned:
            self.grace.end()
        if self.is_warned:  # again, since the signal may have come just now
            self._hand_over()
        if self._folder.has_lost_workdir():
            self._give_way()
        if self._workdir:  # the call may have gone there, and it will be deleted
            with contextlib.suppress(OSError):
                os.chdir(self._home)
        if self._shares_draws or (self._last_save[1] and not returned):
            reseed_generators()
        if not returned:  # a retry goes on from there
            self._writing.acquire(timeout=LAST_WRITE_S)
        self._closed = True
        return self._folder.path if returned and self._folder.exists else ""

    # Saving.

    def _on_due(self, state: object, at_once: bool) -> None:
        if not self.is_warned:
            if self._writing.acquire(at_once):
                self._save(state, Occasion.ROUTINE, wait=at_once)
                self._due_at = self._schedule.due_at
            else:
                self._due_at = monotonic() + BUSY_S
        if self.is_warned and not self._closed and not self._is_in_doubt():
            self._writing.acquire()
            self._save(state, Occasion.WARNING, wait=True)
        if self.is_warned:
            self._closed = True
            self.hurry()
            raise Interrupted

    def _is_in_doubt(self) -> bool:
        """Whether the state may hold the partial output of a program that the warning has hit."""
        with self._writing:
            return self._dropped_save or self.grace.has_hit_programs()

    def _save(self, state: object, occasion: Occasion, *, wait: bool) -> None:
        """Takes over `_writing`."""
        began, steps = monotonic(), self._steps
        needs_care = occasion is Occasion.ROUTINE and self._context.saving.heeds_warnings
        needs_care = needs_care and self.grace.has_run_programs()
        try:
            pieces = self._pickle(state)
        except BaseException:
            self._writing.release()
            raise
        pickle_s = monotonic() - began
        waits = wait or not self._storage.is_slow

        def write() -> None:
            if needs_care and self.grace.comes_soon():
                self._dropped_save = True
                return
            since = monotonic()
            body = self._store(steps, pieces) if pieces else None
            self._write_s = monotonic() - since
            if body is not None:
                self._saved_steps = steps
                self._tell(occasion, body, stalled_s=pickle_s + self._write_s * waits)

        if waits:
            self._and_release(write)
        else:
            self._in_background(write)
        then, steps_then = self._last_save
        step_s = (began - then) / max(1, steps - steps_then)
        self._last_save = monotonic(), steps
        self._schedule.on_save(monotonic(), pickle_s + self._write_s, step_s, self._forecast_s())

    def _pickle(self, state: object) -> list[bytes]:
        if not self._restored:
            self._context.warn(NEVER_RESTORED)
            return []
        try:
            return dump_state(state)
        except Exception as error:
            self._context.warn(
                f"cannot pickle its state ({type(error).__name__}: {error}), and goes on without "
                "that save. Leave open files, locks and generators out of the state, and make them "
                "again after swimpool.restore."
            )
            return []

    def _store(self, steps: int, pieces: list[bytes] | None) -> bytes | None:
        """Returns what the ledger must hold, or None if this save is lost."""
        try:  # a state depends on files as a result does, and the ledger must hear of them first
            return self._storage.save(steps, pieces) if self._context.send_notes() else None
        except trees.TooLarge:
            why = (
                f"with the workdir it takes more than {CHECKPOINTS.sent_state_bytes >> 20} MiB, "
                "the limit of a run with no directory. Save less, or give the run a shared folder"
            )
        except (FileNotFoundError, FolderGone):
            if not self._closed:
                process.say(f"a call of {self._context.name} drops a save. {OVERTAKEN}")
            return None
        except OSError as error:
            why = f"{error.strerror or error}" + ". Free some space" * (error.errno in FULL)
        self._context.warn(f"goes on without one of its saves: {why}.")
        return None

    def _look_at_workdir(self, occasion: Occasion) -> None:
        """What changes before the first look may be only the setting up of a call that is stuck."""
        assert self._workdir
        began, listing = monotonic(), trees.listing(self._workdir)
        if listing != self._listing and (body := self._store(0, None)) is not None:
            self._listing = listing
            self._tell(occasion, body, folder_changed=self._has_looked)
        self._has_looked, now = True, monotonic()
        self._looks.on_save(now, max(now - began, LEAST_LOOK_COST_S), 1.0, self._forecast_s())

    def _in_background(self, task: Callable[[], None]) -> None:
        with process.signals_held():
            threading.Thread(target=self._and_release, args=(task,), daemon=True).start()

    def _and_release(self, task: Callable[[], None]) -> None:
        try:
            task()
        finally:
            self._writing.release()

    def _forecast_s(self) -> float:
        return self._context.cells[BETWEEN_LOSSES_MS] / 1000

    def _tell_of_resuming(self) -> None:
        if not self._resumed:
            self._resumed = True
            self._tell(Occasion.RESUMED, b"")

    def _tell(
        self, occasion: Occasion, body: bytes, stalled_s: float = 0.0, folder_changed: bool = False
    ) -> None:
        context, now = self._context, monotonic()
        worked_s, self._told_at = now - self._told_at, now
        steps = self._saved_steps
        context.tell(
            Progress(
                context.job,
                context.index,
                occasion,
                steps,
                folder_changed,
                worked_s,
                stalled_s,
                body,
            )
        )

    # Ending without a result.

    def _hand_over(self) -> NoReturn:
        self._writing.acquire()
        self.grace.wait_for_programs()
        if self._workdir:
            self._look_at_workdir(Occasion.WARNING)
            self._folder.free_workdir()
        self.grace.die()

    def _give_way(self) -> NoReturn:
        """A call whose files were taken away may have gone wrong without noticing."""
        process.say(
            f"a call of {self._context.name} has lost its workdir, so this attempt ends without a "
            f"result. {OVERTAKEN}"
        )
        os._exit(1)
