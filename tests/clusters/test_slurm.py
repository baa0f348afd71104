"""Under real Slurm, a script needs no setting to become one pool."""

import os
import re
import signal
import sys

import pytest

from tests.cli.test_debugging import ask
from tests.clusters.hosts import sh
from tests.farm import PRELUDE, wait_for
from tests.rigs.harness import in_rig

pytestmark = in_rig("slurm")

SWEEP = """
def f(x):
    note(x)
    note(os.environ.get("SLURM_ARRAY_TASK_ID") or os.environ["SLURM_PROCID"], "elements")
    hold("go")
    return x * x

with swimpool.Pool() as pool:
    print(sum(pool.map(f, range(60))))
"""
ANSWER = f"{sum(x * x for x in range(60))}\n"
ONCE_EACH = dict.fromkeys(map(str, range(60)), 1)


def sbatch(farm, *arguments):
    submission = farm.spawn("sbatch", "--parsable", "-o", "%a.out", "-e", "%a.err", *arguments)
    assert submission.wait() == 0, submission.err
    return submission.out.strip()


def queue_is_empty():
    return not sh("squeue", "--noheader")


def exit_codes(farm, job):
    """Waits for the end of the array. Each code is a status and a signal."""
    wait_for(queue_is_empty, "the array to end")
    for log in sorted(farm.folder.glob("?.err")):
        print(f"--- {log.name}\n{log.read_text()}")
    return re.findall(r"\bExitCode=(\S+)", sh("scontrol", "show", "job", job))


def outputs(farm):
    return [path.read_text() for path in sorted(farm.folder.glob("?.out"))]


def published(farm):
    [run] = (farm.folder / ".swimpool").iterdir()
    return (run / "stdout").read_text()


def open_when_working(farm, count):
    wait_for(lambda: len(farm.runs("elements")) == count, f"{count} elements to be in a call")
    farm.open("go")


def test_a_throttled_array_gives_one_output_and_its_late_elements_leave(farm):
    farm.write(SWEEP)
    job = sbatch(farm, "--array=0-7%4", "--wrap", "python sweep.py")
    open_when_working(farm, 4)
    assert exit_codes(farm, job) == ["0:0"] * 8
    assert sorted(outputs(farm)[:4]) == ["", "", "", ANSWER]
    assert outputs(farm)[4:] == [""] * 4
    assert "has finished already" in (farm.folder / "7.err").read_text()
    assert published(farm) == ANSWER
    assert farm.runs() == ONCE_EACH


def test_the_ranks_of_srun_are_one_pool(farm):
    farm.write(SWEEP)
    srun = farm.spawn("srun", "-n4", "python", "sweep.py")
    open_when_working(farm, 4)
    assert srun.wait() == 0
    assert srun.out == published(farm) == ANSWER
    assert farm.runs() == ONCE_EACH


def test_a_script_that_is_submitted_directly_is_one_pool_of_spool_copies(farm):
    # The copy does not lie beside the modules that the script imports.
    header = f"#!{sys.executable}\nimport sys\nsys.path.append({str(farm.folder)!r})\n"
    farm.write(SWEEP, prelude=header + PRELUDE)
    job = sbatch(farm, "--array=1-3", "sweep.py")
    open_when_working(farm, 3)
    assert exit_codes(farm, job) == ["0:0"] * 3
    assert "".join(outputs(farm)) == published(farm) == ANSWER
    assert farm.runs() == ONCE_EACH


def test_elements_that_run_one_at_a_time_and_are_each_ended_early_finish_the_run(farm):
    farm.write("""
    made = []

    def f(x):
        note(x)
        made.append(x)
        if len(made) > 3:
            note(x, "stuck")
            hold("never")
        return x

    with swimpool.Pool() as pool:
        print(sum(pool.map(f, range(10))))
    """)
    job = sbatch(farm, "--array=0-3%1", "--wrap", "python sweep.py")
    for index in range(3):
        stuck = farm.wait_for_notes(index + 1, "stuck")[index]
        [farm.run] = (farm.folder / ".swimpool").iterdir()
        left = 7 - 3 * index
        wait_for(lambda: farm.ledger().pending_calls == left, "results to be safe")  # noqa: B023
        if index == 1:
            sh("scancel", f"{job}_{index}")
        else:
            os.killpg(stuck.element, signal.SIGKILL)
    assert exit_codes(farm, job).count("0:0") >= 1
    assert outputs(farm) == ["", "", "", "45\n"]
    assert published(farm) == "45\n"
    assert farm.runs() - farm.runs("stuck") == dict.fromkeys(map(str, range(10)), 1)


@pytest.mark.parametrize("edit", ["# a comment", "SCALE = 3"])
def test_an_edit_while_elements_are_queued_does_not_strand_the_run(farm, edit):
    farm.write("SCALE = 1", "model.py", prelude="")
    farm.write("import model" + SWEEP.replace("x * x", "model.SCALE * x * x"))
    job = sbatch(farm, "--array=0-2%1", "--wrap", "python sweep.py")
    farm.wait_for_notes(1)
    [farm.run] = (farm.folder / ".swimpool").iterdir()
    farm.wait_until_synced()
    farm.write(f"SCALE = 1\n{edit}", "model.py", prelude="")
    sh("scancel", f"{job}_0")
    open_when_working(farm, 2)
    assert exit_codes(farm, job).count("0:0") >= 2
    assert outputs(farm) == ["", ANSWER, ""]
    assert farm.runs() == ONCE_EACH | {"0": 2}
    assert ("changed after this launch" in (farm.folder / "1.err").read_text()) == ("=" in edit)


ONE_BAD_CALL = """
def prepare(x):
    note("prepare")
    return x - 417

def solve(gap):
    note("solve")
    print("the gap is", gap)
    return 1 // gap

with swimpool.Pool() as pool:
    print(len(list(pool.map(solve, pool.map(prepare, range(1000))))))
"""


def test_one_bad_call_of_a_thousand_is_debugged_mended_and_resumed_with_no_log(farm):
    farm.write(ONE_BAD_CALL)
    assert farm.command("launch", "-n", 2, "sweep.py").wait() == 0
    assert farm.command("wait").wait() == 1
    shown = ask(farm, "failures").stdout
    assert "solve(0)" in shown and "the gap is 0" in shown
    advice = shown.rpartition("`swimpool ")[2].partition("`")[0]
    assert "(Pdb) 0\n" in ask(farm, *advice.split(), typed="p gap\nquit\n").stdout
    wait_for(queue_is_empty, "the array to end")
    (farm.folder / "calls.log").unlink()
    farm.write(ONE_BAD_CALL.replace("// gap", "// (gap or 1)"))
    assert [farm.command(name).wait() for name in ("resume", "wait")] == [0, 0]
    assert (published(farm), farm.runs().keys()) == ("1000\n", {"solve"})
