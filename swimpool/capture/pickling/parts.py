"""Values that are pickled and hashed once, however many calls get them."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from swimpool.capture import stored
from swimpool.capture.pickling.steps import Step
from swimpool.stealing.ids import BlobId

_ADVICE = (
    "A handle from pool.put() becomes its value only inside a call. Pass it whole, as in "
    "pool.map(f, itertools.repeat(handle), xs), and use the original in the script."
)


@dataclass(eq=False, slots=True)
class Part:
    """A large value that was cut out of a pickle."""

    value: Any  # held, so that its id is not reused
    step: Step  # what the pickle holds in its place
    blob: BlobId
    blobs: dict[BlobId, bytes]  # with those of its own parts
    repeated: bool
    contents: dict[int, Any]  # the objects in it, by id
    inner: "dict[int, Part] | None" = None  # None for a string or an array
    encoded: Any = None  # its fingerprint, taken while the value still matched the blob
    apart_from: set[object] = field(default_factory=set)
    token: object = field(default_factory=object)


class Handle:
    """What `pool.put` returns. A call whose arguments or function hold it gets the value."""

    __slots__ = ("_kind", "_part")
    _part: Part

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
