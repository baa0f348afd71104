"""`checkpoint`, `restore` and `workdir`, by which a call outlives its element.

They pass everything on to the `current` call. A worker sets that, and elsewhere it is `Serial`.
"""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pathlib import Path
    from tempfile import TemporaryDirectory

RESTORED_TWICE = (
    "swimpool.restore() was called twice in one call, but a call has only one state. Keep what it "
    "returns. If the call has several loops, make each a call of its own, or put into the state "
    "which loop it is in."
)
NEVER_RESTORED = (
    "uses swimpool.checkpoint but has not used swimpool.restore, so nothing is saved. Begin it "
    "with `state = swimpool.restore() or first_state`."
)


class Call(Protocol):
    @property
    def is_warned(self) -> bool:
        """Whether its element has had a warning signal."""

    def checkpoint(self, state: object, now: bool) -> None: ...

    def restore(self, default: Any) -> Any: ...

    def workdir(self) -> str: ...

    def expect_children(self) -> None:
        """The script's pool has arrived in this process."""

    def backend(self) -> Any:
        """What that pool submits to, or None if it must make its calls on the spot."""


class Serial:
    """For a function that the script calls itself. Nothing is saved."""

    is_warned = False

    def __init__(self) -> None:
        self._folders: list[TemporaryDirectory[str]] = []  # each is deleted at exit
        self._asker: FrameType | None = None

    def checkpoint(self, state: object, now: bool) -> None:
        pass

    def restore(self, default: Any) -> Any:
        return default

    def expect_children(self) -> None:
        pass

    def backend(self) -> None:
        return None

    def workdir(self) -> str:
        """Nothing marks the end of such a call. It lasts as long as the function that asked."""
        import tempfile
        import traceback

        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        if self._asker not in frames:
            self._asker = next(f.f_back for f in frames if f.f_code is workdir.__code__)
            self._folders.append(tempfile.TemporaryDirectory(prefix="swimpool-"))
        return self._folders[-1].name


SERIAL = Serial()
current: Call = SERIAL
_inner: ContextVar[Call] = ContextVar("inner")


def checkpoint(state: object, *, now: bool = False) -> None:
    """Offers all that the call needs to go on from here. It is pickled only if a save is due.

    With `now` it is saved in any case, before this returns. If the element has had a warning
    signal, the state is saved and the call ends here, to go on elsewhere.
    """
    _inner.get(current).checkpoint(state, now)


def restore(default: Any = None) -> Any:
    """The furthest state that an earlier attempt at this call has saved, or else `default`.

    It also puts the global random generators back as they were then. Call it once.
    """
    return _inner.get(current).restore(default)


def workdir() -> "Path":
    """A folder whose files last across this call's attempts, and go once it has returned.

    Its path differs between attempts.
    """
    from pathlib import Path

    return Path(_inner.get(current).workdir())


@contextlib.contextmanager
def inner_call() -> Iterator[None]:
    """For a call that a pool inside a call makes on the spot. The outer call's state is not its."""
    token = _inner.set(SERIAL)
    try:
        yield
    finally:
        _inner.reset(token)


checkpoint.__module__ = restore.__module__ = workdir.__module__ = "swimpool"
