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
        name = naming.known_name(obj)
        return self.by_value(obj, None) if name is None else (stored.named, (SCOPE, name))


def dump_value(value: object) -> bytes:
    file = io.BytesIO()
    _Writer(file, Catalog(), by_name=False).dump(value)
    return file.getvalue()


def load_value(data: bytes) -> Any:
    return pickle.loads(data)


def can_pickle(value: object) -> bool:
    try:
        dump_value(value)
    except Exception:
        return False
    return True
