"""Checks of the arguments of a pool's methods."""

import itertools
import math
import numbers
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any


def wait_s(timeout: Any, of: str, advice: str = "") -> float | None:
    """A `timeout` as a lock takes it. None, like infinity, means no limit."""
    if timeout is None:
        return None
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"the timeout of {of} is a number of seconds, not {timeout!r:.80}.{advice}")
    if timeout != timeout:
        raise ValueError(f"the timeout of {of} is a number of seconds or None, not nan")
    given: Any = timeout  # an integer may be too large for a float
    return float(max(given, 0)) if given < threading.TIMEOUT_MAX / 2 else None


def deadline(timeout: Any, of: str, advice: str = "") -> float | None:
    seconds = wait_s(timeout, of, advice)
    return None if seconds is None else time.monotonic() + seconds


def buffer_calls(chunksize: Any, buffersize: Any) -> int | None:
    """How many calls of a map may be ahead of its reader. None means all."""
    given: Any = chunksize
    if not isinstance(chunksize, numbers.Real):
        raise TypeError(f"chunksize must be a whole number, or left out, not {chunksize!r:.80}")
    if not 1 <= given < math.inf:
        raise ValueError(f"chunksize must be >= 1, and finite, not {chunksize}")
    if buffersize is None:
        return None
    if not isinstance(buffersize, numbers.Integral):
        raise TypeError(f"buffersize must be an integer or None, not {buffersize!r:.80}")
    if int(buffersize) < 1:
        raise ValueError("buffersize must be None or > 0")
    return int(buffersize) * int(given)


def check_finite(iterables: Sequence[Iterable[Any]]) -> None:
    """Refuses a map with no buffer whose iterables are all endless."""
    if iterables and all(map(_is_endless, iterables)):
        raise ValueError(
            "this map would never return, because it reads its input at once and that has no end. "
            "Pass buffersize=1000, say, or cut the input with itertools.islice."
        )


def _is_endless(iterable: Any) -> bool:
    """True only where that is certain. `Mapping` warns of any other very long input."""
    kind = type(iterable)
    if kind is zip or kind is enumerate:
        sources = iterable.__reduce__()[1][: 1 if kind is enumerate else None]
        return bool(sources) and all(map(_is_endless, sources))
    if kind is itertools.repeat:
        try:
            iterable.__length_hint__()
        except TypeError:
            return True
    return kind is itertools.count
