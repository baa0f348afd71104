"""A thread for tasks that may block for minutes, so that the event loop never misses a ping."""

import queue
import threading
import time
from collections.abc import Callable

import trio


class TaskThread:
    """Does its tasks in order. Unlike a pool's threads, it never delays the end of the process."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._on_error = on_error
        self._added = self._done = 0
        self._adding = threading.Lock()
        self.busy_since: float | None = None
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return self._done == self._added

    def add(self, task: Callable[[], None]) -> None:
        with self._adding:
            self._added += 1
        self._tasks.put(task)

    def wait(self) -> None:
        """Blocks another thread until the tasks so far are done."""
        done = threading.Event()
        self.add(done.set)
        done.wait()

    async def drain(self) -> None:
        while not self.is_idle:
            await trio.sleep(0.002)

    def _work(self) -> None:
        while True:
            task = self._tasks.get()
            self.busy_since = time.monotonic()
            try:
                task()
            except Exception as error:
                self._on_error(error)
            del task
            self.busy_since = None
            self._done += 1
