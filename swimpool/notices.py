"""Warnings that a result may differ from the script's, or will not be reused.

Each is said once. In a shared run it is also recorded, so that `swimpool status` repeats it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from swimpool import process

if TYPE_CHECKING:
    from swimpool.stealing.ledger.entries import Recorded

MAX_WARNINGS = 32  # from one process
MAX_WARNING_CHARS = 2000

_given: dict[str, str] = {}
_deliver: Callable[[str], None] | None = None


def warn(text: str, about: str = "") -> None:
    """Of several warnings that are `about` the same thing, only the first is given."""
    about, text = about or text, text[:MAX_WARNING_CHARS]
    if about not in _given and len(_given) < MAX_WARNINGS:
        if len(_given) == MAX_WARNINGS - 1:
            text += f" (That makes {MAX_WARNINGS} warnings, and this process gives no more.)"
        _given[about] = text
        (_deliver or say)(text)


def was_given(*about: str) -> bool:
    """Whether a warning was given whose `about` begins with one of these."""
    return any(each.startswith(about) for each in list(_given))


def say(text: str) -> None:
    process.say(f"warning: {text}")


def deliver_by(deliver: Callable[[str], None]) -> list[str]:
    """From now on `deliver` gets the warnings in place of `say`. Returns the earlier ones."""
    global _deliver
    _deliver = deliver
    return list(_given.values())


def as_entry(text: str) -> "Recorded":
    """The ledger's entry for a warning. Equal texts count once."""
    from swimpool.stealing.ids import digest
    from swimpool.stealing.ledger.entries import Recorded
    from swimpool.stealing.ledger.state import WARNING_KEY

    data = text[:MAX_WARNING_CHARS].encode(errors="backslashreplace")
    return Recorded(WARNING_KEY + digest(data), data, lasting=False)


def record_by(record: "Callable[[Recorded], None]") -> None:
    """Has every warning recorded as well as said, those given so far included."""

    def deliver(text: str) -> None:
        say(text)
        record(as_entry(text))

    for text in deliver_by(deliver):
        record(as_entry(text))
