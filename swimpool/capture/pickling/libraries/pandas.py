"""pandas's arrays of times and of nullable numbers, which pickle their caches."""

from typing import Any

from swimpool.capture.pickling.libraries import Rule, as_usual, with_state
from swimpool.capture.pickling.steps import Reduction

_INCIDENTAL = ("_cache", "_readonly")


def _array_key(array: Any) -> Reduction:
    def clean(state: Any) -> Any:
        if type(state) is tuple:
            return tuple(filter(lambda each: type(each) is not dict or each, map(clean, state)))
        if type(state) is dict:
            return {key: each for key, each in state.items() if key not in _INCIDENTAL}
        return state

    return with_state(array, clean)


RULES = {"ExtensionArray": Rule(key=_array_key, first_key=as_usual)}
