"""What a launcher must do. This and `JobArray` are public, for launchers in other packages."""

from typing import Protocol

from swimpool.store.submissions import JobArray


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
