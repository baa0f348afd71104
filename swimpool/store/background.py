"""Lets syncs overlap. On a busy file system each takes seconds, however little it stores."""

import threading
from collections.abc import Callable


def in_background(task: Callable[[], None]) -> Callable[[], None]:
    """Returns what waits for the task, and raises its error. Call that once."""
    errors: list[BaseException] = []

    def run() -> None:
        try:
            task()
        except BaseException as error:
            errors.append(error)

    def wait() -> None:
        thread.join()
        if errors:
            raise errors.pop()

    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the user's limit on processes is reached
        return task
    return wait
