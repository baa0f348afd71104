"""The values that earlier seeds have put in the ledger, and the way to add more."""

from collections.abc import Callable, Iterable
from typing import Any

from swimpool.capture.pickling.values import dump_value, load_value
from swimpool.stealing.ledger.entries import Recorded


class RecordedValues:
    def __init__(self, recorded: Iterable[Recorded], record: Callable[[Recorded], None]) -> None:
        self._values = {entry.key: entry.value for entry in recorded}
        self._record = record

    def __contains__(self, key: bytes) -> bool:
        return key in self._values

    def take(self, key: bytes) -> Any:
        """Each value is handed out once, and then needs no more memory."""
        return load_value(self._values.pop(key))

    def under(self, prefix: bytes) -> dict[bytes, Any]:
        """Takes all whose keys begin so."""
        return {key: self.take(key) for key in list(self._values) if key.startswith(prefix)}

    def add(self, key: bytes, value: object, *, lasting: bool) -> None:
        self._record(Recorded(key, dump_value(value), lasting))
