"""One value on its way to the script, whose own classes it names and never redefines."""

import io
import pickle
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import SCOPE, Reduction


class _Writer(Reducer):
    for_script = True

    def definition(self, obj: Any) -> Reduction:
        return self._refer_or_define(obj, naming.known_name(obj))

    def object_name(self, obj: object, qualified: str, is_found: bool) -> str | None:
        return qualified if is_found or naming.is_copy_of(obj, qualified) else None

    def _refer_or_define(self, obj: Any, name: str | None) -> Reduction:
        return self.by_value(obj, None) if name is None else (stored.named, (SCOPE, name))


def dump_value(value: object) -> bytes:
    file = io.BytesIO()
    _Writer(file, Catalog(), by_name=False).dump(value)
    return file.getvalue()


def load_value(data: bytes | memoryview) -> Any:
    return pickle.loads(data)


def can_pickle(value: object) -> bool:
    try:
        dump_value(value)
    except Exception:
        return False
    return True
