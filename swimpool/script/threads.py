"""Threads that submit calls on behalf of another thread."""

import threading
from collections.abc import Callable

from swimpool import process
from swimpool.capture.state import settings


def start_like_caller(role: str, work: Callable[[], None]) -> threading.Thread:
    """Some settings, such as `numpy.errstate`, belong to a thread. This one takes on ours."""
    callers = settings.read()

    def run() -> None:
        own = settings.read()
        names = own.keys() | callers.keys()
        settings.apply(callers, [name for name in names if own.get(name) != callers.get(name)])
        work()

    thread = threading.Thread(target=run, name=f"swimpool-{role}", daemon=True)
    with process.signals_held():
        thread.start()
    return thread
