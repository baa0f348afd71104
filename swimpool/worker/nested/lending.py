"""Keeps a call as it was while its children run in the same process."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

from swimpool.capture import random_states
from swimpool.capture.call_states import reseed_generators
from swimpool.capture.children import ChildCapturer
from swimpool.capture.loader import Loader

MAX_FRAMES = 200  # of the stack, at which a child may still begin on top of it


def can_lend(capturer: ChildCapturer) -> bool:
    """Whether a child would find this thread as it finds a fresh worker, and leave it so."""
    with contextlib.suppress(ValueError):
        sys._getframe(MAX_FRAMES)
        return False
    asyncio = sys.modules.get("asyncio")
    return not (asyncio and asyncio._get_running_loop()) and not capturer.has_own_changes()


@contextlib.contextmanager
def lent(loader: Loader, capturer: ChildCapturer) -> Iterator[None]:
    """The call gets back its settings and its global random generators, and shares no draws."""
    loaded, values = capturer.loaded, capturer.values()
    states = [(each, _state_of(each)) for each in random_states.global_generators().values()]
    loader.assume(values)
    reseed_generators()
    try:
        yield
    finally:
        loader.assume(capturer.values())  # as the children have left them
        loader.return_to(loaded, values)
        loader.assume(values)
        for generator, state in states:
            _set_state(generator, state)


def _state_of(generator: Any) -> Any:
    """Python's own is there in every worker, and worth the quicker way."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    return random_states.state_of(generator)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        random_states.set_state(generator, state)
