"""Hides what is an element's own in a path or an argument: its job id, host or scratch folder."""

import os
import re

from swimpool.discovery.schedulers import Element

MASK = "*"
MIN_PID = 100  # a smaller one, as in a container, turns up in names by chance

_OWN_VARIABLES = (
    "_CONDOR_SCRATCH_DIR",
    "TMPDIR",
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "AWS_BATCH_JOB_ID",
)
_MADE_BY_MKTEMP = r"tmp\.[^\W_]{10}|tmp[a-z0-9_]{8}"


def masked(text: str, element: Element | None, *more: str) -> str:
    host = os.uname().nodename
    own = [os.environ.get(name, "").rstrip("/") for name in _OWN_VARIABLES]
    own += [host, host.partition(".")[0], *more]
    own += [str(pid) for pid in (os.getpid(), os.getppid()) if pid >= MIN_PID]
    if element and element.launch:
        own += [f"{element.launch}{joint}{element.label}" for joint in "._-"]
        # One element of a Slurm array has the array's id for its own.
        own += [element.launch] * (element.scheduler == "slurm")
    words = sorted((word for word in own if word not in ("", "/tmp")), key=len, reverse=True)
    return _whole("|".join([*map(re.escape, words), _MADE_BY_MKTEMP])).sub(MASK, text)


def holds(text: str, word: str) -> bool:
    return bool(word and _whole(re.escape(word)).search(text))


def _whole(pattern: str) -> re.Pattern[str]:
    """It matches neither within a longer number nor within a longer word."""
    edge = r"(?:(?<!\d)|(?!\d))(?:(?<![a-z])|(?![a-z]))"
    return re.compile(f"{edge}(?:{pattern}){edge}")
