"""One value on its way to the script, whose own classes it names and never redefines."""

import io
import pickle
from types import FunctionType
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.functions import CACHED_FUNCTION
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import SCOPE, Reduction


class _Writer(Reducer):
    for_script = True
    names_functions = False

    def definition(self, obj: Any) -> Reduction:
        return self._refer_or_define(obj, naming.known_name(obj))

    def object_name(self, obj: object, qualified: str, is_found: bool) -> str | None:
        return qualified if is_found or naming.is_copy_of(obj, qualified) else None

    def _refer_or_define(self, obj: Any, name: str | None) -> Reduction:
        if name is None:
            return self.by_value(obj, None)
        self.names_functions |= type(obj) in (FunctionType, CACHED_FUNCTION)
        return stored.named, (SCOPE, name)


def dump_value(value: object) -> bytes:
    return dump_with_functions(value)[0]


def dump_with_functions(value: object) -> tuple[bytes, bool]:
    """Also says whether the pickle names a function of the script, and does not define it."""
    writer = _Writer(file := io.BytesIO(), Catalog(), by_name=False)
    writer.dump(value)
    return file.getvalue(), writer.names_functions


def load_value(data: bytes | memoryview) -> Any:
    return pickle.loads(data)


def can_pickle(value: object) -> bool:
    try:
        dump_value(value)
    except Exception:
        return False
    return True
