"""A command whose early part fails."""

import tempfile

import pytest

from swimpool import notices
from swimpool.commands.running import CommandFailed, sh


@pytest.fixture
def warnings(monkeypatch, tmp_path):
    given = []
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", given.append)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield given
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-module load tool; echo 0", "no-module: command not found"),
        ("f() { echo unknown >&2; return 1; }; f; echo 0", "status 1, and on stderr: unknown"),
        ("cat /missing | wc -l", "/missing"),
        ("for i in 1 2; do (exit 3); done; echo 0", "status 3"),
    ],
)
def test_it_is_done_with_a_warning(command, cause, warnings):
    assert sh(None, command) == b"0\n"
    (warning,) = warnings
    assert command in warning
    assert cause in warning.replace(command, "")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("grep x /dev/null; echo $?", b"1\n"),
        ("yes | head -1", b"y\n"),
        ("cat /missing || true; echo a", b"a\n"),
        ("if cat /missing; then :; fi", b""),
        ("set -euC; false | true; echo ${PIPESTATUS[0]}", b"1\n"),
    ],
)
def test_a_failure_that_is_meant_goes_unremarked(command, output, warnings):
    assert (sh(None, command), warnings) == (output, [])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("set -eo pipefail; cat /missing | wc; echo a", 1),
        ("true; exit 3", 3),
        ("echo (;", 2),
        ("sh -c 'ulimit -c 0; kill -SEGV $$' \"a|b\" \\;", -11),  # one part, so bash becomes it
    ],
)
def test_a_command_that_fails_keeps_its_status_and_its_message(command, status, warnings):
    with pytest.raises(CommandFailed) as failure:
        sh(None, command)
    assert (failure.value.status, warnings) == (status, [])
    assert b"trap" not in failure.value.stderr


def test_status_repeats_the_warning(farm):
    farm.write("no-module load tool; echo ran", "list", prelude="")
    command = farm.command("sh", "--run", farm.run, "-j", 1, "list")
    assert (command.wait(), command.out) == (0, "ran\n")
    status = farm.command("status", farm.run)
    assert status.wait() == 0
    assert "no-module: command not found" in " ".join(status.out.split())
