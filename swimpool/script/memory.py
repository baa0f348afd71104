"""Values that the script must see again when another seed replays it."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from swimpool.capture.calls import key_of
from swimpool.capture.results import dump_value, load_value
from swimpool.capture.sources.code import Code
from swimpool.stealing.entries import Recorded
from swimpool.stealing.names import digest

T = TypeVar("T")


class Memory:
    def __init__(
        self, recorded: Iterable[Recorded], code: Code, record: Callable[[Recorded], None]
    ) -> None:
        self._values = {entry.key: entry.value for entry in recorded}
        self._code = code
        self._record = record
        self._repeats: Counter[bytes] = Counter()
        self.first_of_launch = b"random" not in self._values

    def settle_random_states(self) -> None:
        """Gives the global generators the states that they had on the launch's first seed."""
        random.setstate(self._recall(b"random", random.getstate, lasting=False))
        if "numpy" in sys.modules:
            generator = sys.modules["numpy"].random
            state = self._recall(b"numpy.random", lambda: generator.get_state(False), lasting=False)
            generator.set_state(state)

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        call = key_of(fn, args, kwargs, self._code)
        self._repeats[call] += 1
        key = digest(call, self._repeats[call].to_bytes(8))
        return self._recall(key, lambda: fn(*args, **kwargs), lasting=True)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._recall(key, compute, lasting=False)

    def _recall(self, key: bytes, compute: Callable[[], T], *, lasting: bool) -> T:
        value: T
        if key in self._values:
            value = load_value(self._values.pop(key))
        else:
            value = compute()
            self._record(Recorded(key, dump_value(value), lasting))
        return value
