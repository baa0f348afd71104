"""Whether a person is typing, in a notebook or at a prompt, and which cell is running."""

import sys
from typing import Any


def is_interactive() -> bool:
    if shell := _shell():
        return bool(getattr(shell.parent, "interact", True))  # not so for `ipython script.py`
    return hasattr(sys, "ps1")


def is_kernel() -> bool:
    return hasattr(_shell(), "kernel")


def execution() -> int:
    """A number that changes with each cell that is run. A plain prompt has no cells."""
    return int(getattr(_shell(), "execution_count", 0))


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
