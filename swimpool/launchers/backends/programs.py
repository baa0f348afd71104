"""Runs a scheduler's programs, and puts their failures into words."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import Any

from swimpool.launchers.variables import inherited
from swimpool.process import say

SLOW_S = 10.0
PATIENCE_S = 120.0
MAX_MESSAGE_CHARS = 2000
# A user's defaults for these commands would hide jobs, or ask questions.
_FILTERS = ("SQUEUE_", "SCANCEL_")


class Refusal(OSError):
    """A command ran and failed. The text is its own."""


def run(
    command: Sequence[str],
    text: str = "",
    *,
    patience_s: float = PATIENCE_S,
    with_errors: bool = False,
) -> str:
    """Gives `text` to a command, and returns its output."""
    program = command[0]
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if with_errors else subprocess.PIPE,
            env={k: v for k, v in inherited(os.environ).items() if not k.startswith(_FILTERS)},
        )
    except FileNotFoundError:
        raise OSError(
            f"{program} is not on the PATH of {os.uname().nodename}. Use a host that has it, or "
            "load the scheduler's module."
        ) from None
    with child:
        try:
            try:
                streams = child.communicate(os.fsencode(text), min(SLOW_S, patience_s))
            except subprocess.TimeoutExpired:
                if patience_s <= SLOW_S:
                    raise
                say(f"waiting for {program} to answer")
                streams = child.communicate(timeout=patience_s - SLOW_S)
        except subprocess.TimeoutExpired:
            raise OSError(f"{program} did not answer within {patience_s:g} s") from None
        finally:
            child.kill()
    output, errors = ((data or b"").decode(errors="replace") for data in streams)
    if child.returncode:
        message = f"{errors.strip()}\n{output.strip()}".strip()[-MAX_MESSAGE_CHARS:]
        raise Refusal(f"{program} failed (status {child.returncode}): {message or 'no message'}")
    return output


def query(command: Sequence[str], forgotten: str) -> str:
    """Like `run`, but a complaint that matches `forgotten` is an empty answer."""
    try:
        return run(command)
    except Refusal as refusal:
        if re.search(forgotten, str(refusal), re.IGNORECASE):
            return ""
        raise


def answer_of(command: Sequence[str], **options: Any) -> str:
    """Like `run`, but a command that is missing or fails has an empty answer."""
    try:
        return run(command, **options)
    except OSError:
        return ""


def explain(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError) and error.stderr:
        said = error.stderr
        return f"{error} {(said if isinstance(said, str) else os.fsdecode(said)).strip()}"
    plain = isinstance(error, OSError | ValueError)
    return str(error) if plain else f"{type(error).__name__}: {error}"


def job_id(pattern: str, output: str, program: str) -> str:
    """Finds the id in the output, where a site may print banners around it."""
    found = re.findall(pattern, output, re.MULTILINE)
    if not found:
        raise OSError(
            f"{program} gave no job id, so look in the queue before you try again. It said: "
            f"{output.strip()[-MAX_MESSAGE_CHARS:] or 'nothing'}"
        )
    return str(found[-1])
