"""`swimpool ls` and `clean`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import swimpool
from swimpool.capture.results import seal, value_pieces
from swimpool.stealing.ledger.entries import Outcome, Recorded, Result
from swimpool.store import cleaning, trees
from swimpool.store.appender import Appender
from swimpool.store.directory import RunDirectory
from swimpool.store.files import RunDirectoryError
from swimpool.store.record_types import SpillOf
from swimpool.store.terms import Terms
from swimpool.views.calls import Index
from swimpool.views.runs import Run
from tests.cli.test_debugging import ask

SWEEP = """
def stays(x):
    note(f"stays {{x}}")
    import late
    return x + late.N

def edited(x):
    note(f"edited {{x}}")
    return {number}, os.urandom(100_000)

with swimpool.Pool() as pool:
    hold("go")
    print(pool.once(os.urandom, 4), list(pool.map(stays, range(3))))
    assert not is_open("fail")
    print({{number for number, _ in pool.map(edited, range(5))}})
"""


def launch(farm, number, status=0):
    farm.write(SWEEP.format(number=number))
    element = farm.start()
    assert element.wait() == status
    return element.out


def reopened(farm, times):
    farm.open("go")
    farm.write("N = 10", "late.py", prelude="")
    return [launch(farm, number) for number in range(times)][-1]


def results(run):
    return list(swimpool.results(run))


@pytest.mark.slow
def test_a_run_shrinks_to_one_launch_and_goes_on_as_before(farm):
    reopened(farm, 1)
    one_bytes = trees.size_bytes(str(farm.run))
    launch(farm, 1)
    output, before = launch(farm, 2), results(farm.run)
    (farm.run / "mine.txt").write_text("mine")
    files = trees.listing(farm.run)
    assert "would free 9" in ask(farm, "clean", "--dry-run").stdout
    assert trees.listing(farm.run) == files

    assert "Freed" in ask(farm, "clean").stdout
    assert trees.size_bytes(str(farm.run)) < 1.1 * one_bytes
    assert results(farm.run) == before == list(swimpool.results(farm.run, all_launches=True))
    assert ((farm.run / "mine.txt").read_text(), farm.finish([])) == ("mine", output)
    assert "nothing to drop" in ask(farm, "clean").stdout
    assert [ask(farm, name).returncode for name in ("status", "report", "failures")] == [0] * 3
    assert ask(farm, "rerun", before[1].id).stdout == "11\n"
    [listed] = json.loads(ask(farm, "ls", "--json").stdout)
    assert (listed["state"], listed["done"]) == ("finished", 8)

    (farm.folder / "calls.log").unlink()
    assert launch(farm, 0) == output.replace("{2}", "{0}")
    assert farm.runs() == {f"edited {x}": 1 for x in range(5)}
    assert "Freed" in ask(farm, "clean").stdout
    farm.write("N = 200", "late.py", prelude="")
    assert "[200, 201, 202]" in launch(farm, 0)


@pytest.mark.slow
def test_neither_a_live_run_nor_what_a_failed_launch_did_not_reach_is_cleaned(farm):
    reopened(farm, 2)
    farm.close("go")
    farm.open("fail")
    farm.write(SWEEP.format(number=1) + "print()")
    failing = farm.start().joined()
    refused = ask(farm, "clean")
    assert refused.returncode == 2 and "is running" in refused.stderr
    assert "running" in ask(farm, "ls").stdout
    farm.open("go")
    assert failing.wait() == 1
    assert "Freed" in ask(farm, "clean").stdout
    farm.close("fail")
    calls = len(farm.notes())
    assert launch(farm, 1).endswith("{1}\n") and len(farm.notes()) == calls


def test_what_an_old_peer_wrote_late_does_not_come_to_count(farm):
    reopened(farm, 2)
    before, directory = results(farm.run), RunDirectory(str(farm.run))
    recorded = farm.ledger().recorded
    index = Index(Run(str(farm.run)))
    job = list(index.jobs())[-1]
    body = b"".join(value_pieces([seal("late")[0]] * job.count))
    late = [
        SpillOf(Terms(directory).read(1).launch.id),
        Result(job.id, 0, job.count, Outcome.RETURNED, body, b"old", 1.0),
        *(Recorded(key, b"late", True) for key in recorded),
    ]
    Appender(directory.files, directory.inner("spills", "0" * 32)).append(late)
    cleaning.Cleaning(directory).carry_out()
    assert (results(farm.run), farm.ledger().recorded) == (before, recorded)


def test_a_notebook_that_was_closed_early_is_no_reason_to_drop_anything(farm):
    reopened(farm, 1)
    typed = f"import swimpool; swimpool.Pool(run={str(farm.run)!r}).submit(abs, 1).result()"
    subprocess.run([sys.executable, "-i"], input=typed, text=True, cwd=farm.folder, check=True)
    assert "nothing to drop" in ask(farm, "clean").stdout


def test_a_kill_at_any_step_of_cleaning_loses_nothing_and_two_at_once_do_not_meet(
    farm, monkeypatch
):
    reopened(farm, 3)
    before, recorded = results(farm.run), farm.ledger().recorded
    copies = []

    def with_copy(step):
        def copy_and_step(*arguments):
            copies.append(shutil.copytree(farm.run, farm.folder / f"killed-{len(copies)}"))
            return step(*arguments)

        return copy_and_step

    late = cleaning.Cleaning(RunDirectory(str(farm.run)))
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", with_copy(os.replace))
        patch.setattr(trees, "remove", with_copy(trees.remove))
        cleaning.Cleaning(RunDirectory(str(farm.run))).carry_out()
    clean_bytes = trees.size_bytes(str(farm.run))
    with pytest.raises(RunDirectoryError, match="another `swimpool clean`"):
        late.carry_out()
    assert len(copies) > 8
    runs = [farm.run, *copies]
    for run in runs:
        farm.run = run
        assert (results(farm.run), farm.ledger().recorded) == (before, recorded)
        cleaning.Cleaning(RunDirectory(str(farm.run))).carry_out()
        assert (results(farm.run), trees.size_bytes(str(farm.run))) == (before, clean_bytes)
