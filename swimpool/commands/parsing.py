"""Reads a list of commands, however it was saved."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from swimpool.commands.tables import BLANKS, read_table
from swimpool.commands.templates import Template
from swimpool.process import say

STDIN = "-"
MAX_LIST_BYTES = 64 << 20
MAX_COMMANDS = 200_000
MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 KiB

Line: TypeAlias = tuple[int, str]  # its number, and the command

_BINARY = re.compile("[\0-\x06]")
_NOT_TEXT = "Save it as plain text, with one command on each line."


def read_commands(path: str, template: str | None = None) -> list[Line]:
    """Each line is a command, or with a template, what a command is made from."""
    name = "stdin" if path == STDIN else path
    maker = None if template is None else Template(template)
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
            if file.isatty():
                say(f"type one {'row' if maker else 'command'} on each line, then Ctrl-D")
            data = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        what = "row" if maker else "command"
        raise OSError(
            f"cannot read {name}: {error.strerror}. Name a file with one {what} on each line."
        ) from None
    if len(data) > MAX_LIST_BYTES:
        raise ValueError(f"{name} is larger than {MAX_LIST_BYTES >> 20} MiB. Split it.")
    return parse(data, name, maker)


def parse(data: bytes, name: str, template: Template | None = None) -> list[Line]:
    advice = "Save it as CSV UTF-8." if template and template.columns else _NOT_TEXT
    text = _decode(data, name, advice).removesuffix("\x1a")  # DOS's end of file
    if text.startswith("{\\rtf"):
        raise ValueError(f"{name} is rich text. {advice}")
    texts = [(n, line.strip(BLANKS)) for n, line in enumerate(re.split(r"\r*\n|\r", text), 1)]
    for number, line in texts:
        if _BINARY.search(line):
            raise ValueError(f"line {number} of {name} is not text. {advice}")
    if template is None:
        commands = _whole_commands(texts, name)
    elif template.columns:
        rows = read_table(text, name, template.columns, template.variables)
        commands = ((number, template.fill(cells)) for number, cells in rows)
    else:
        commands = ((number, template.fill({"": line})) for number, line in texts if line)
    return _within_limits(commands, name)


def _whole_commands(texts: Iterable[Line], name: str) -> Iterator[Line]:
    for number, command in texts:
        if not command or command.startswith("#"):
            continue
        if (len(command) - len(command.rstrip("\\"))) % 2:
            raise ValueError(
                f"line {number} of {name} ends in a backslash, but each line is a command of its "
                "own. Join it with the next line."
            )
        yield number, command


def _within_limits(commands: Iterable[Line], name: str) -> list[Line]:
    lines, total_bytes = [], 0
    for number, command in commands:
        if (size_bytes := len(as_bytes(command))) > MAX_COMMAND_BYTES:
            raise ValueError(
                f"line {number} of {name} is longer than {MAX_COMMAND_BYTES:,} bytes. Put it in a "
                "script."
            )
        if (total_bytes := total_bytes + size_bytes) > 4 * MAX_LIST_BYTES:
            raise ValueError(
                f"the commands of {name} take more than {4 * MAX_LIST_BYTES >> 20} MiB. Put the "
                "template in a script."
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


def _decode(data: bytes, name: str, advice: str) -> str:
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32, by the first four bytes alone
    try:
        return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} begins as {encoding.upper()}, but byte {error.start:,} is not. {advice}"
        ) from None
