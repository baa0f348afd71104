"""What `pool.put` returns: a value that is pickled and hashed once, however many calls get it."""

from typing import TYPE_CHECKING, Any, NoReturn

from swimpool.capture import stored

if TYPE_CHECKING:
    from swimpool.capture.parts import Part

_ADVICE = (
    "A handle from pool.put() becomes its value only inside a call. Pass it whole, as in "
    "pool.map(f, itertools.repeat(handle), xs), and use the original in the script."
)


class Handle:
    """Wherever a call's arguments or function hold this, the call gets the value itself."""

    __slots__ = ("_kind", "_part")
    _part: "Part"

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        size = sum(map(len, self._part.blobs.values()))
        return f"<handle to a {self._kind} of {size:,} bytes>"

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(f"a handle has no items. {_ADVICE}")

    def __copy__(self) -> "Handle":
        return self

    def __deepcopy__(self, memo: object) -> "Handle":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """To any other pickler it is the value, as that was when it was put."""
        return stored.put_copy, (self._part.blobs, self._part.blob)
