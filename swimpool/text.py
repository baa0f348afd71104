"""Formats numbers and times for people, and makes untrusted text safe for a terminal."""

import contextlib
import os
import re
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swimpool.stealing.protocol.summary import OverdueCall

# Control characters, what reorders a line, and surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out whatever a terminal would act on, except line breaks and tabs."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def shown_path(name: str) -> str:
    """Relative, if it lies in this folder."""
    with contextlib.suppress(OSError):
        return name.removeprefix(os.path.join(os.getcwd(), ""))
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def call_id(job: bytes, index: int) -> str:
    return f"{job[:4].hex()}-{index}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if 0 < seconds < 0.000_999_5:
        return f"{seconds * 1e6:.3g} us" if seconds >= 1e-8 else "0 s"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 99.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60:,} h {minutes % 60} min"


def size(size_bytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size_bytes < 999.5 or unit == "TiB":
            break
        size_bytes /= 1024
    return f"{size_bytes:.3g} {unit}"


def age(unix_s: float) -> str:
    seconds = max(1, round(time.time() - unix_s))
    return duration(seconds) if seconds < 2 * 86400 else counted(seconds // 86400, "day")


def reuse_line(calls: int, oldest_unix_s: float) -> str:
    return (
        f"reused {counted(calls, 'result')} of earlier launches, up to {age(oldest_unix_s)} old. "
        "With --fresh, `swimpool launch` and `swimpool sh` compute everything again."
    )


def overdue_line(overdue: "OverdueCall") -> str:
    where = overdue.host + f" (element {overdue.element})" * bool(overdue.element)
    return (
        f"{overdue.call} has run for {duration(round(overdue.seconds))} on {where}, while the "
        f"longest of its kind took {duration(overdue.longest_s)}"
    )


def rate(calls_per_s: float) -> str:
    for unit, seconds in (("s", 1), ("min", 60), ("h", 3600)):
        if (calls := calls_per_s * seconds) >= 1 or unit == "h":
            break
    return f"{calls:,.0f} calls/{unit}" if calls >= 100 else f"{calls:.3g} calls/{unit}"


def natural(name: str) -> str:
    """A sort key that puts node9 before node10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def share(part: float | None) -> str:
    return "-" if part is None else f"{part:.0%}"
