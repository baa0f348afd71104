"""Each command that is printed to resume a run, or to run it again, is run."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swimpool.stealing.claims import Launch
from swimpool.store import resuming, submissions
from swimpool.store.submissions import JobArray
from swimpool.text import one_line
from tests.launchers.conftest import directory_at

ODD = ["a\nb\n", "caf\udce9", "\x1b[0m'\\", "", "$HOME é"]
SWEEP = """
from .model import square

os.chdir("/")
with swimpool.Pool() as pool:
    note(ascii([sys.argv[1:], os.environ.get("SWIMPOOL_TOOL"), os.environ.get("PRIVATE")]), "seeds")
    print(sum(pool.map(square, range(5))))
    sys.exit(len(open(os.path.join(HERE, "seeds.log")).readlines()) < 3)
"""


@pytest.fixture
def package(farm):
    farm.write("def square(x):\n    note(x)\n    return x * x", "pkg/model.py")
    farm.write(SWEEP.replace("HERE", repr(str(farm.folder))), "pkg/sweep.py")


def paste(farm, text, after):
    """Into a shell in another folder."""
    line = text.partition(after)[2].strip().partition("\n")[0]
    assert line, text
    pasted = farm.spawn("bash", "-c", line, cwd="/", SWIMPOOL_MAX_WORKERS=1, PRIVATE="x")
    pasted.wait()
    return pasted


def resume_twice(farm, first):
    """By the greeting and by `status`. The script fails until it has been started three times."""
    assert first.wait() == 1
    assert paste(farm, first.err, "this resumes it:").wait() == 1
    status = farm.command("status", farm.run, cwd="/")
    assert status.wait() == 1
    last = paste(farm, status.out, "This resumes it:")
    assert (last.wait(), last.out) == (0, "30\n")


@pytest.mark.slow
def test_a_module_that_was_started_by_hand_with_odd_arguments(farm, package):
    def start():
        return farm.start("-m", "pkg.sweep", *ODD, script="-u", PRIVATE="x")

    resume_twice(farm, start())
    late = start()
    assert (late.wait(), late.out) == (0, "")
    again = paste(farm, late.err, "This runs it again:")
    assert (again.wait(), again.out) == (0, "30\n")
    assert farm.runs("seeds") == {ascii([ODD, None, "x"]): 4}
    assert set(farm.runs().values()) == {1}


@pytest.mark.slow
def test_a_launch_with_a_setup_a_wrapper_and_a_python(farm, package):
    first = farm.command(
        *("launch", "--on", "local", "-n", 1, "--cpus", 1, "--python", sys.executable),
        *("--setup", "true\nexport SWIMPOOL_TOOL='a b'", "--wrapper", "env -u PRIVATE"),
        *("-m", "pkg.sweep", *ODD),
        SWIMPOOL_RUN=farm.run,
    )
    resume_twice(farm, first)
    assert farm.runs("seeds") == {ascii([ODD, "a b", None]): 3}
    assert set(farm.runs().values()) == {1}


@settings(max_examples=20, deadline=None)
@given(st.lists(st.binary().map(lambda data: os.fsdecode(data.replace(b"\0", b""))), min_size=1))
@example([*ODD, "\u202e7", "\x011", "~", "!x", "\xa0"])
def test_any_word_survives_being_shown_and_pasted(words):
    line = resuming.join(words)
    assert one_line(line) == line
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"])
    assert os.fsdecode(printed).split("\0")[:-1] == words


@pytest.fixture
def directory(farm, monkeypatch):
    monkeypatch.chdir(farm.folder)
    directory = directory_at(farm.run)
    directory.prepare()
    return directory


def submit(directory, launch, unix_s, *words, joins=False):
    array = JobArray(name=launch, script="", log_prefix="", count=1)
    words = ("swimpool", "launch", *words)
    submissions.write(
        directory,
        submissions.Submission(launch, "lsf", "1", unix_s, os.getcwd(), words, array, joins=joins),
    )


def test_the_newest_launch_is_repeated_however_it_was_started(directory):
    launch = Launch("hand", True, "", ("old.py", "1"), ())
    assert resuming.command(directory, launch).endswith(" python old.py 1"), "an earlier release's"
    submit(directory, "early", 1.0, "--run", "run", "a.py")
    resuming.note(directory, "hand", os.getcwd(), ["/x/python", "b.py"])
    assert resuming.command(directory, launch) == f"SWIMPOOL_RUN={directory.path} /x/python b.py"
    submit(directory, "queued", 1e12, "--run", "run", "c.py")
    assert resuming.command(directory, launch) == "swimpool launch --run run c.py"


def test_a_launch_that_joined_another_is_repeated_only_once_it_has_had_a_seed(directory):
    submit(directory, "first", 1.0, "--run", "run", "a.py")
    submit(directory, "second", 2.0, "--run", "run", "b.py", joins=True)
    submit(directory, "third", 3.0, "--run", "run", "c.py", joins=True)
    for at_work, script in (("first", "a.py"), ("second", "b.py")):
        launch = Launch(at_work, False, "", (script,), ())
        assert resuming.command(directory, launch) == f"swimpool launch --run run {script}"


@pytest.mark.parametrize("run", [["--run", "run"], ["--run=run"]])
def test_a_copy_is_resumed_and_not_its_original(run, directory, farm):
    submit(directory, "a", 1.0, *run, "a.py", "--run", "own")
    copy = directory_at(shutil.copytree(farm.run, farm.folder / "copy"))
    assert resuming.command(copy, None) == f"swimpool launch --run {copy.path} a.py --run own"


@pytest.mark.parametrize(
    ("typed", "launched"),
    [
        ("-X dev -Wignore -u a.py -m", "a.py -m"),
        ("-um a.b -c", "-m a.b -c"),
        ("-ma.b", "-m a.b"),
        ("-- -a.py", "-- -a.py"),
        ("-c pass", None),
    ],
)
def test_a_command_by_hand_becomes_a_launch(typed, launched, directory):
    resuming.note(directory, "hand", os.getcwd(), ["/x/python", *typed.split()])
    line = resuming.command(directory, Launch("hand", True, "", (), ()), anew=True)
    start = f"swimpool launch --on local -n 1 --run {directory.path} --python /x/python"
    assert line == (launched and f"{start} {launched}")


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"folder": 1, "words": [2], "time": 3})])
def test_a_damaged_note_is_passed_over(text, directory, farm):
    submit(directory, "a", 1.0, "a.py")
    (farm.run / "_swimpool/launches/a.command").write_text(text)
    assert resuming.command(directory, Launch("a", False, "", (), ())) == "swimpool launch a.py"
