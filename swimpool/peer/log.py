"""The peer's stderr. A thread writes it, since on a cluster it is a file that may hang."""

import threading

from swimpool.process import write_all
from swimpool.task_thread import TaskThread

MAX_LOG_BACKLOG_BYTES = 4 << 20


class Log:
    def __init__(self) -> None:
        self._thread = TaskThread(lambda _: None)
        self._backlog = 0
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        self.write(f"swimpool: {text}\n".encode(errors="backslashreplace"))

    def write(self, data: bytes) -> None:
        with self._lock:
            if self._backlog > MAX_LOG_BACKLOG_BYTES:
                return
            self._backlog += len(data)
        self._thread.add(lambda: self._write(data))

    async def drain(self) -> None:
        await self._thread.drain()

    def _write(self, data: bytes) -> None:
        write_all(2, data)
        with self._lock:
            self._backlog -= len(data)
