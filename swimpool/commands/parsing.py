"""Reads a list of commands, however it was saved."""

import json
import re
from typing import TypeAlias

from swimpool.process import say

STDIN = "-"
MAX_LIST_BYTES = 64 << 20
MAX_COMMANDS = 200_000
MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 KiB

Line: TypeAlias = tuple[int, str]  # its number, and the command

_BLANKS = " \t\f\v\ufeff\u00a0\u200b"  # files that were joined have marks in the middle
_BINARY = re.compile("[\0-\x06]")
_NOT_TEXT = "Save it as plain text, with one command on each line."


def read_commands(path: str) -> list[Line]:
    name = "stdin" if path == STDIN else path
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
            if file.isatty():
                say("type one command on each line, then Ctrl-D")
            data = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise OSError(
            f"cannot read {name}: {error.strerror}. Name a file with one command on each line."
        ) from None
    if len(data) > MAX_LIST_BYTES:
        raise ValueError(f"{name} is larger than {MAX_LIST_BYTES >> 20} MiB. Split it.")
    return parse(data, name)


def parse(data: bytes, name: str) -> list[Line]:
    lines = []
    text = _decode(data, name).removesuffix("\x1a")  # DOS's end of file
    if text.startswith("{\\rtf"):
        raise ValueError(f"{name} is rich text. {_NOT_TEXT}")
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        command, where = line.strip(_BLANKS), f"line {number} of {name}"
        if _BINARY.search(command):
            raise ValueError(f"{where} is not text. {_NOT_TEXT}")
        if not command or command.startswith("#"):
            continue
        if (len(command) - len(command.rstrip("\\"))) % 2:
            raise ValueError(
                f"{where} ends in a backslash, but each line is a command of its own. Join it "
                "with the next line."
            )
        if len(as_bytes(command)) > MAX_COMMAND_BYTES:
            raise ValueError(
                f"{where} is longer than {MAX_COMMAND_BYTES:,} bytes. Put it in a script."
            )
        lines.append((number, command))
        if len(lines) > MAX_COMMANDS:
            raise ValueError(
                f"{name} has more than {MAX_COMMANDS:,} commands. Split it, or join short ones "
                "with &&."
            )
    return lines


def as_bytes(command: str) -> bytes:
    """UTF-8 whatever the locale. Bytes that were not UTF-8 in the file come out as they were."""
    return command.encode("utf-8", "surrogateescape")


def _decode(data: bytes, name: str) -> str:
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32, by the first four bytes alone
    try:
        return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} begins as {encoding.upper()}, but byte {error.start:,} is not. {_NOT_TEXT}"
        ) from None
