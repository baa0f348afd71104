"""Durations and sizes as people type them. Schedulers disagree on bare numbers, so we take none."""

import math
import re
import sys
from fractions import Fraction

MAX_DURATION_S = 3650 * 86400
MAX_SIZE_MIB = 1 << 30
_NUMBER = r"(\d+(?:\.\d*)?)"
_DURATION = " *".join(
    f"(?:{_NUMBER} *(?:{unit}))?"
    for unit in ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
)
_CLOCK = r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)"
_FLAGS = re.ASCII | re.IGNORECASE


def duration_s(text: str) -> int:
    """Rounded up, since schedulers count whole seconds."""
    return math.ceil(exact_duration_s(text))


def exact_duration_s(text: str) -> float:
    seconds = seconds_in(text) or 0.0
    if not 0 < seconds <= MAX_DURATION_S:
        raise ValueError(
            f"{text!r} is not a time limit. Write one with units, as in 90m, 2h or 1d12h, or as "
            "hours:minutes:seconds, as in 1:30:00."
        )
    return seconds


def seconds_in(text: str) -> float | None:
    """Of any length, 0 included. None if it is not a duration."""
    found = re.fullmatch(_DURATION, text.strip(), _FLAGS) or re.fullmatch(_CLOCK, text.strip())
    if not found:
        return None
    parts = zip(found.groups("0"), (86400, 3600, 60, 1), strict=True)
    seconds = sum(Fraction(number) * unit_s for number, unit_s in parts)
    return float(seconds) if seconds <= sys.float_info.max else math.inf


def size_mib(text: str) -> int:
    """Units are powers of 1024, as they are to every scheduler."""
    found = re.fullmatch(rf"{_NUMBER} *([kmgt])(?:i?b)?", text.strip(), _FLAGS)
    kib = Fraction(found[1]) * 1024 ** "kmgt".index(found[2].lower()) if found else 0
    if not 0 < kib <= MAX_SIZE_MIB * 1024:
        raise ValueError(f"{text!r} is not a size. Write one with a unit, as in 4G or 4096MB.")
    return math.ceil(kib / 1024)
