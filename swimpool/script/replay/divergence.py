"""Tells the user why a replay asks for other calls than the earlier seed did."""

import contextlib
from collections import Counter
from collections.abc import Iterable

from swimpool import notices
from swimpool.capture.calls import Block
from swimpool.capture.describing import describe_call
from swimpool.capture.fingerprints.paths import checked_outline, differences
from swimpool.script.replay.recorded_values import RecordedValues
from swimpool.stealing.protocol.client import KnownJob

OUTLINE_KEY = b"outline:"  # then the function's key
MAX_OUTLINES = 16  # from one script
MAX_OUTLINES_OF_NAME = 4  # so that a function with a changing variable leaves room for others

_KNOWN_CAUSES = ("no fingerprint", "writable memmap", "changed file")  # of other warnings
_ADVICE = (
    "Does it depend on the time, the host, a set's order or unseeded randomness? pool.once(fn) "
    "records such a value, and pool.as_completed repeats an order."
)


class Divergence:
    def __init__(self, records: RecordedValues) -> None:
        self._records = records
        self._earlier = records.under(OUTLINE_KEY)
        self._outlined: set[bytes] = set()
        self._names: Counter[str] = Counter()
        self._may_warn = True

    def outline(self, name: str, block: Block, unclaimed: Iterable[KnownJob]) -> None:
        """Records what one of the first functions holds, and compares it with an earlier seed's."""
        key = block.function_key
        if key in self._outlined or len(self._outlined) >= MAX_OUTLINES:
            return
        if block.subject is None or self._names[name] >= MAX_OUTLINES_OF_NAME:
            return
        self._outlined.add(key)
        self._names[name] += 1
        if OUTLINE_KEY + key in self._earlier:
            return
        with contextlib.suppress(Exception):  # a failure costs only the detail of a warning
            roots = block.subject()
            self._records.add(OUTLINE_KEY + key, checked_outline(roots), lasting=False)
            namesakes = (job for job in unclaimed if job.this_launch and job.name == name)
            job = next(namesakes, None)
            earlier = job and self._earlier.get(OUTLINE_KEY + job.function_key)
            if earlier and (paths := differences(roots, earlier)):
                self._may_warn = False
                notices.warn(
                    f"{' and '.join(paths)} had another value under an earlier seed, so the "
                    f"results of {name} cannot be reused. {_ADVICE} If the results do not depend "
                    "on it, make it inside the function.",
                    about=f"diverges: {name}",
                )

    def on_new_calls(
        self, name: str, block: Block, unclaimed: Iterable[KnownJob], inputs: dict[bytes, bytes]
    ) -> None:
        """New calls are a surprise while calls of an earlier seed of this launch are unclaimed.

        `inputs` has those of some of the unclaimed jobs.
        """
        if not self._may_warn:
            return
        self._may_warn = False
        earlier = next((job for job in unclaimed if job.this_launch), None)
        if earlier is None or notices.was_given(*_KNOWN_CAUSES):
            return
        if earlier.function_key == block.function_key:
            difference = "the same function with other arguments"
            if earlier.id in inputs:
                difference += f", such as {describe_call(name, inputs[earlier.id], 0)}"
        elif earlier.name == name:
            difference = f"a {name} with other code or other captured values"
        else:
            difference = earlier.name
        notices.warn(
            f"the script asks for {describe_call(name, block.inputs, 0)}, where under an earlier "
            f"seed it asked for {difference}, so results cannot be reused. {_ADVICE}"
        )
