"""What a launcher is given, and what it must do. Other packages rely on both."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class JobArray:
    """One submission. Element `i`, from 1 to `count`, runs `/bin/sh <script> <i>`.

    The script sets the folder and the environment, and appends to `<log_prefix><i>.out`. It can
    hold secrets, so hand the scheduler its path and not its text. Resources are for each element,
    and None means that the user did not ask.
    """

    __module__ = "swimpool"

    name: str  # unique to this submission, and valid as a job's name
    script: str
    log_prefix: str
    count: int
    at_once: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_mib: int | None = None
    time_s: int | None = None
    queue: str | None = None
    options: tuple[str, ...] = ()  # each --option, as it was typed


class Launcher(Protocol):
    """Starts elements on one kind of scheduler.

    An entry point in the group `swimpool.launchers` names a class that takes no arguments. Each
    method may be called in another process, on another host. The text of any exception that it
    raises is shown to the user.
    """

    def submit(self, array: JobArray) -> str:
        """Returns the scheduler's id for the job, without waiting for it to start."""

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        """How many elements are pending, and how many running. (0, 0) for a forgotten job."""

    def cancel(self, array: JobArray, job: str) -> None:
        """Removes the pending elements, and leaves the running ones alone."""
