"""Under real Slurm, a call outlives elements that are cancelled, requeued or out of time."""

import re
import shlex
from pathlib import Path

import pytest

from tests.clusters.hosts import sh
from tests.clusters.test_slurm import published, queue_is_empty
from tests.farm import wait_for
from tests.rigs.harness import in_rig
from tests.science.test_long_calls import WALK, open_steps, walked

pytestmark = in_rig("slurm", RIG_KILL_WAIT="30")

LIVES = 10
README = (Path(__file__).parents[2] / "README.md").read_text()
# Each step waits for the warning, and so ends only during the grace.
SWEEP = f"STEPS, STEP_S = {LIVES}, 0" + WALK.replace(
    "note(step)",
    'note(step); note("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ), "jobs")',
)


def submit(farm, how):
    if how == "launch":
        return farm.command("launch", "-n", LIVES, "--at-once=1", "--time=1h", "sweep.py")
    line = re.search(r"^sbatch .*'", README, re.MULTILINE)[0]
    return farm.spawn(*shlex.split(re.sub(r"=1-\d+", f"=1-{LIVES}%1 --time=60", line)))


def logs(farm):
    paths = [*farm.folder.glob("slurm-*.out"), *farm.folder.glob(".swimpool/*/logs/*.out")]
    return "".join(path.read_text() for path in paths)


@pytest.mark.parametrize("how", ["launch", "sbatch"])
def test_a_call_that_needs_ten_lives_repeats_no_step(farm, how):
    farm.write(SWEEP)
    assert submit(farm, how).wait() == 0
    for step in range(LIVES - 1):
        job = farm.wait_for_notes(step + 1, "jobs")[step].what
        if step == 0:  # Slurm looks at the limits every half minute
            sh("scontrol", "update", f"job={job}", "TimeLimit=0:01")
            wait_for(lambda: "call to save" in logs(farm), "the time limit")
        elif step % 3:
            sh("scancel", job)
        else:
            sh("scontrol", "requeue", job)
        wait_for(lambda: logs(farm).count("call to save") > step)  # noqa: B023
        open_steps(farm, [step])
    open_steps(farm, [LIVES - 1])
    wait_for(lambda: list(farm.folder.glob(".swimpool/*/stdout")), "the run to finish")
    assert "DUE TO TIME LIMIT" in logs(farm)
    assert published(farm) == walked(LIVES)
    assert farm.runs() == dict.fromkeys(map(str, range(LIVES)), 1)


def test_a_plain_array_that_was_cancelled_is_resumed_as_an_array(farm):
    farm.write(SWEEP)
    assert submit(farm, "sbatch").wait() == 0
    sh("scancel", farm.wait_for_notes(1, "jobs")[0].what.partition("_")[0])
    wait_for(lambda: "call to save" in logs(farm))
    open_steps(farm, range(LIVES))
    wait_for(queue_is_empty, "the array to end")
    resumed = farm.command("resume", "--at-once", "2")
    assert resumed.wait() == 0
    assert f"submitted {LIVES} elements to slurm" in resumed.err
    assert farm.command("wait").wait() == 0
    assert published(farm) == walked(LIVES)
    assert set(farm.runs().values()) == {1}
