"""Values that the script must see again when another seed replays it."""

import os
import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from swimpool.capture.capturer import key_of
from swimpool.capture.code import Code
from swimpool.capture.limits import check_size
from swimpool.capture.random_states import global_generators, set_state, state_of
from swimpool.script.replay.once import Once
from swimpool.script.replay.recorded_values import RecordedValues
from swimpool.stealing.ledger.entries import Recorded

FRESH_KEY = b"fresh:"  # plus the name of a --fresh request. The value is its serial number.

T = TypeVar("T")


class ReplayState:
    def __init__(
        self, recorded: Iterable[Recorded], code: Code, record: Callable[[Recorded], None]
    ) -> None:
        def record_if_it_fits(entry: Recorded) -> None:
            check_size(len(entry.value), "value for later seeds")
            record(entry)

        self.records = RecordedValues(recorded, record_if_it_fits)
        self.first_of_launch = b"random" not in self.records
        self._once = Once(self.records, partial(key_of, code=code))
        self._grants: dict[bytes, int] = self.records.under(FRESH_KEY)
        self.salt = self._latest_grant()  # counts in every key, so that --fresh changes them all

    def ungranted(self, requests: Iterable[str]) -> list[bytes]:
        """The keys of those requests for --fresh that no launch has acted on."""
        return sorted({FRESH_KEY + os.fsencode(name) for name in requests} - self._grants.keys())

    def grant(self, requests: Iterable[str]) -> None:
        """Acts on --fresh. Only a launch's first seed does, so that takeovers keep its results."""
        number = max(self._grants.values(), default=0) + 1
        for key in self.ungranted(requests) if self.first_of_launch else ():
            self._grants[key] = number
            self.records.add(key, number, lasting=True)
        self.salt = self._latest_grant()

    def _latest_grant(self) -> bytes:
        return max(self._grants, key=lambda key: (self._grants[key], key), default=b"")

    def settle_random_states(self) -> None:
        """Gives the global generators the states that they had on the launch's first seed."""
        random.setstate(self.for_launch(b"random", random.getstate))
        if "numpy" in sys.modules:
            generator = sys.modules["numpy"].random
            state = self.for_launch(b"numpy.random", lambda: generator.get_state(False))
            generator.set_state(state)
        if of_torch := global_generators().get("torch"):
            set_state(of_torch, self.for_launch(b"torch", lambda: state_of(of_torch)))

    def once(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], salt: bytes = b""
    ) -> T:
        return self._once.call(fn, args, kwargs, self.salt + salt)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._recall(key, compute, lasting=False)

    def for_run(self, key: bytes, compute: Callable[[], T]) -> T:
        return self._recall(key, compute, lasting=True)

    def _recall(self, key: bytes, compute: Callable[[], T], *, lasting: bool) -> T:
        value: T
        if key in self.records:
            value = self.records.take(key)
        else:
            value = compute()
            self.records.add(key, value, lasting=lasting)
        return value
