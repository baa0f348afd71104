"""Lists of commands as people save them."""

import gzip

import pytest

from swimpool.commands import parsing
from swimpool.commands.parsing import as_bytes, parse

TEXT = "# première\necho 'é # 1'\n\n  \t\n  # indented\n\tprintf '\u2028\\\\' \\\\ \necho 'é # 1'\n"
LINES = [(2, "echo 'é # 1'"), (6, "printf '\u2028\\\\' \\\\"), (7, "echo 'é # 1'")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(mark, name) for name in ("utf-8", "utf-16-le", "utf-16-be") for mark in ("", "\ufeff")]
    + [("\ufeff", "utf-32-le"), ("\ufeff", "utf-32-be")],
)
def test_every_way_of_saving_gives_the_same_commands(mark, encoding, ending):
    for text in (TEXT, TEXT.rstrip(), TEXT + "\x1a"):
        assert parse((mark + text.replace("\n", ending)).encode(encoding), "f") == LINES


def test_joined_files_lose_their_marks():
    assert parse("a\n".encode("utf-8-sig") * 2, "f") == [(1, "a"), (2, "a")]


def test_bytes_that_are_not_utf8_reach_the_shell_as_they_are():
    [(_, command)] = parse(b"cat caf\xe9\n", "f")
    assert as_bytes(command) == b"cat caf\xe9"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"true\nrm -r \\\n  build\n", "line 2 of f ends in a backslash"),
        (gzip.compress(b"true\n", mtime=0), "line 1 of f is not text"),
        (b"true\n" + "true\n".encode("utf-16"), "line 2 of f is not text"),
        ("true\n".encode("utf-16")[:-1], "f begins as UTF-16, but byte 10 is not"),
        (b"{\\rtf1\\ansi true}", "f is rich text"),
        (b"x" * (parsing.MAX_COMMAND_BYTES + 1), "longer than 100,000 bytes"),
        (b"x\n" * (parsing.MAX_COMMANDS + 1), "more than 200,000 commands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_a_list_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        parse(data, "f")
