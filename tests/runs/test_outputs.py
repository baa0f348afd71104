"""A run is finished only when its whole output is in place, whatever happens to real elements."""

import itertools
import shutil

import pytest

from swimpool.discovery.rendezvous import seed_lives
from swimpool.store.terms import Terms
from swimpool.views.idle_elements import idle_elements
from swimpool.views.runs import Run
from tests.cli.asking import ask, ask_json
from tests.farm import PATIENCE_S, wait_for
from tests.runs.test_no_directory import Listed
from tests.store.test_publishing import content, put

WRITER = """
with swimpool.Pool() as pool:
    text, *names = sys.argv[1:]
    for name in names:
        pool.output(name).write_text(text)
    print(text, end="")
"""

# Loaded into every process of an element, which it kills before the given step.
KILLER = """
import itertools, os, signal, sys

steps = itertools.count()

def hook(event, arguments):
    ending = event == "os.link" and arguments[1].endswith("/terms/4")
    if ending or (event in ("os.rename", "os.rmdir") and os.path.exists("run/_swimpool/terms/4")):
        if next(steps) == int(os.environ["STEP"]):
            os.killpg(0, signal.SIGKILL)

if "SWIMPOOL_RUN" in os.environ:
    sys.addaudithook(hook)
"""

# The sync of the output lasts until the test deletes a file.
SLOW_SYNC = """
import os, time

def fsync(fd, real=os.fsync):
    if os.readlink(f"/proc/self/fd/{fd}").endswith("/files/a"):
        open("syncing", "w").close()
        while os.path.exists("syncing"):
            time.sleep(0.01)
    real(fd)

os.fsync = fsync
"""


@pytest.mark.slow
def test_a_kill_at_every_step_of_publishing_never_passes_for_a_finish(farm, monkeypatch):
    monkeypatch.setattr("swimpool.views.status.HUSH_S", 0.0)
    monkeypatch.setattr("swimpool.views.status.TAKEOVER_S", 0.0)
    farm.write(WRITER)
    farm.write(KILLER, "killer/sitecustomize.py", prelude="")
    put(farm.run, {"tables/mine": "mine"})
    farm.run.chmod(0o700)
    farm.finish([farm.start("old", "tables/a", "stale/b")])
    before = shutil.copytree(farm.run, farm.folder / "before")
    arguments = "new", "tables/a", "plots/c"
    whole = {"tables/mine": "mine", **dict.fromkeys(["tables/a", "plots/c", "stdout"], "new")}

    for step in itertools.count():
        shutil.rmtree(farm.run)
        shutil.copytree(before, farm.run)
        if farm.start(*arguments, PYTHONPATH=farm.folder / "killer", STEP=step).wait() == 0:
            break
        fields = ask_json("status", farm.run)
        assert (fields["state"], content(farm.run)["tables/mine"]) == ("incomplete", "mine")
        if step:  # the first comes before the claim that ends the run
            assert fields["resume"] == f"swimpool wait {farm.run}"
        if step in (0, 4):
            assert farm.start(*arguments).wait() == 0
        else:
            assert ask("stop" if step == 2 else "wait", farm.run).exit_code == 0
        assert (ask("status", farm.run).exit_code, content(farm.run)) == (0, whole)
    assert (step, content(farm.run)) == (10, whole)
    [warning] = ask_json("status", farm.run)["warnings"]
    assert "this launch has not written stale/b" in warning
    assert warning in farm.elements[-1].err


def test_launch_completes_what_its_last_element_left(farm):
    farm.write(WRITER)
    killer = farm.write(KILLER.replace("terms/4", "terms/2"), "killer/sitecustomize.py", prelude="")
    words = "launch", "--on", "local", "-n", 1, "--run", farm.run, "sweep.py", "new", "a", "b"
    assert farm.command(*words, PYTHONPATH=killer.parent, STEP=2).wait() == 128 + 9
    assert {"a": "new", "b": "new", "stdout": "new"}.items() <= content(farm.run).items()


def test_an_element_that_cannot_publish_says_why_and_fails(farm):
    farm.write(WRITER)
    put(farm.run, {"a/mine": "mine"})
    farm.run.chmod(0o700)
    seed = farm.start("new", "a")
    assert seed.wait() != 0
    assert seed.err.count(f"belongs at {farm.run}/a, where there is a folder already") == 1
    assert content(farm.run) == {"a/mine": "mine"}
    assert "Move that away" in idle_elements(str(farm.run))[0].cause
    shutil.rmtree(farm.run / "a")
    assert ask("wait", farm.run, "--patience", 0).exit_code == 0
    assert idle_elements(str(farm.run)) == []


def test_with_no_run_directory_outputs_go_beside_the_users_files_too(farm):
    farm.write(WRITER.replace("sys.argv[1:]", "'new', 'tables/a'"))
    put(farm.folder, {"tables/mine": "mine"})
    assert Listed(farm, count=1).start().wait() == 0
    assert content(farm.folder / "tables") == {"mine": "mine", "a": "new"}
    assert not list(farm.folder.glob(".swimpool-output*"))


def test_an_output_that_only_closing_completes_is_named_if_it_is_left_open(farm):
    farm.write("""
    import gzip
    with swimpool.Pool() as pool:
        packed = gzip.open(pool.output("open.gz"), "wt")
        with gzip.open(pool.output("closed.gz"), "wt") as closed:
            text = open(os.path.relpath(pool.output("open.txt")), "w")
        text.write("all of it")
        only_read = open(pool.output("closed.gz"), "rb")
    """)
    farm.finish([farm.start()])
    [warning] = ask_json("status", farm.run)["warnings"]
    assert "with open.gz still open" in warning
    assert (farm.run / "open.txt").read_text() == "all of it"


def test_a_seed_that_waits_for_the_disk_at_its_end_is_seen_to_live(farm):
    farm.write(WRITER)
    slow = farm.write(SLOW_SYNC, "slow/sitecustomize.py", prelude="")
    seed = farm.start("new", "a", PYTHONPATH=slow.parent)
    wait_for((farm.folder / "syncing").exists)
    directory = Run(str(farm.run)).directory
    assert seed_lives(directory, Terms(directory).latest(), PATIENCE_S / 4)
    (farm.folder / "syncing").unlink()
    assert farm.finish([seed]) == "new"
