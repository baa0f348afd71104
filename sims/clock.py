"""Simulated time: actions run in the order of their times, and ties in the order of scheduling."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

PIPE_S = 0.0001


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._planned = 0
        self._heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []

    def at(self, when: float, action: Callable[..., object], *args: Any) -> None:
        self._planned += 1
        heappush(self._heap, (when, self._planned, action, args))

    def after(self, delay_s: float, action: Callable[..., object], *args: Any) -> None:
        self.at(self.now + delay_s, action, *args)

    def advance(self, until: float) -> None:
        heap = self._heap
        while heap and heap[0][0] <= until:
            when, _, action, args = heappop(heap)
            if when > self.now:
                self.now = when
            action(*args)
        self.now = max(self.now, until)


class ProcessClock:
    """The time of one process group. It stands still under SIGSTOP, and ends at death."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lost_s = 0.0
        self._stopped_at: float | None = None
        self._parked: list[tuple[float, Callable[..., object], tuple[Any, ...]]] = []
        self._ended = False

    @property
    def now(self) -> float:
        return (self._clock.now if self._stopped_at is None else self._stopped_at) - self._lost_s

    def after(self, delay_s: float, action: Callable[..., object], *args: Any) -> None:
        due = self.now + delay_s
        self._clock.at(due + self._lost_s, self._fire, due, action, args)

    def stop(self) -> None:
        self._stopped_at = self._clock.now

    def resume(self) -> None:
        assert self._stopped_at is not None
        self._lost_s += self._clock.now - self._stopped_at
        self._stopped_at = None
        parked, self._parked = self._parked, []
        for due, action, args in parked:
            self._clock.at(due + self._lost_s, self._fire, due, action, args)

    def end(self) -> None:
        self._ended = True

    def _fire(self, due: float, action: Callable[..., object], args: tuple[Any, ...]) -> None:
        if self._ended:
            return
        if self._stopped_at is not None:
            self._parked.append((due, action, args))
        elif self._clock.now < due + self._lost_s:
            self._clock.at(due + self._lost_s, self._fire, due, action, args)
        else:
            action(*args)


class Pipe:
    """From a script or a worker to its peer. What is written together is read together."""

    def __init__(self, time: ProcessClock, read: Callable[[list[Any]], None]) -> None:
        self.time = time
        self._read = read
        self._buffer: list[object] = []

    def write(self, message: object) -> None:
        self._buffer.append(message)
        if len(self._buffer) == 1:
            self.time.after(PIPE_S, self._drain)

    def _drain(self) -> None:
        messages, self._buffer = self._buffer, []
        self._read(messages)
