"""Values that the script must see again when another seed replays it."""

import os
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

FRESH_KEY = b"fresh:"  # then the name of a request that was granted. The value numbers the grants.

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
        self._grants: dict[bytes, int] = {
            key: load_value(value)
            for key, value in self._values.items()
            if key.startswith(FRESH_KEY)
        }
        self.salt = self._latest_grant()  # counts in every key, so that --fresh changes them all

    def ungranted(self, requests: Iterable[str]) -> list[bytes]:
        """The keys of those requests for --fresh that no launch has acted on."""
        return sorted({FRESH_KEY + os.fsencode(name) for name in requests} - self._grants.keys())

    def grant(self, requests: Iterable[str]) -> None:
        """Acts on --fresh. Only a launch's first seed does, so that takeovers keep its results."""
        number = max(self._grants.values(), default=0) + 1
        for key in self.ungranted(requests) if self.first_of_launch else ():
            self._grants[key] = self._recall(key, lambda: number, lasting=True)
        self.salt = self._latest_grant()

    def _latest_grant(self) -> bytes:
        return max(self._grants, key=lambda key: (self._grants[key], key), default=b"")

    def settle_random_states(self) -> None:
        """Gives the global generators the states that they had on the launch's first seed."""
        random.setstate(self._recall(b"random", random.getstate, lasting=False))
        if "numpy" in sys.modules:
            generator = sys.modules["numpy"].random
            state = self._recall(b"numpy.random", lambda: generator.get_state(False), lasting=False)
            generator.set_state(state)

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        call = key_of(fn, args, kwargs, self._code)
        if self.salt:
            call = digest(call, self.salt)
        self._repeats[call] += 1
        key = digest(call, self._repeats[call].to_bytes(8))
        return self._recall(key, lambda: fn(*args, **kwargs), lasting=True)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._recall(key, compute, lasting=False)

    def for_run(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._recall(key, compute, lasting=True)

    def _recall(self, key: bytes, compute: Callable[[], T], *, lasting: bool) -> T:
        value: T
        if key in self._values:
            value = load_value(self._values.pop(key))
        else:
            value = compute()
            self._record(Recorded(key, dump_value(value), lasting))
        return value
