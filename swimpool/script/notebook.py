"""Whether a person is typing, in a notebook or at a prompt, and which cell is running."""

import linecache
import os
import sys
from collections.abc import Callable
from typing import Any


def is_interactive() -> bool:
    if shell := _shell():
        return bool(getattr(shell.parent, "interact", True))  # not so for `ipython script.py`
    return hasattr(sys, "ps1")


def is_kernel() -> bool:
    return hasattr(_shell(), "kernel")


def execution() -> int | None:
    """A number that changes with each cell that is run. A plain prompt has no cells."""
    return getattr(_shell(), "execution_count", None)


def after_each_cell(then: Callable[[bool], None]) -> None:
    """`then` is told whether the cell was interrupted."""

    def tell(result: Any) -> None:
        then(isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt))

    if shell := _shell():
        shell.events.register("post_run_cell", tell)


def typed_line() -> str:
    """The line of the user's own code that is under way. An unknown one is like no other."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("swimpool."):
        frame = frame.f_back
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno) or os.urandom(8).hex()


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
