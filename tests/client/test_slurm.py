"""A notebook and a script that launch their peers on real Slurm."""

import sys

from tests.client.test_notebook import edit
from tests.clusters.hosts import sh
from tests.clusters.test_slurm import queue_is_empty
from tests.farm import wait_for
from tests.rigs.harness import in_rig

pytestmark = in_rig("slurm", RIG_CPUS="6", RIG_GPUS="1")

MODEL = """
import os
from probe import hold, note

FACTOR = {}

def f(x):
    note(f"{{FACTOR}} {{x}} {{os.environ.get('SLURM_JOB_ID')}}")
    hold(f"{{FACTOR}}-{{x // 10}}")
    return FACTOR * x
"""
OPEN = """
%load_ext autoreload
%autoreload 2
import model
pool = swimpool.Pool(run="run", work_here=False)
pool.launch(5, on="slurm", cpus=2, time="1h")
"""
MAP = "list(pool.map(model.f, range(20)))"


def test_a_notebook_is_interrupted_edited_and_restarted_and_repeats_no_call(kernel, farm):
    def calls(factor):
        return [note.what.split() for note in farm.notes() if note.what.startswith(f"{factor} ")]

    def begin_map(factor):
        """Returns once some calls have ended, and all six workers are in others."""
        farm.open(f"{factor}-0")
        cell = kernel.start(MAP)
        kernel.wait(lambda: sum(int(x) >= 10 for _, x, _ in calls(factor)) == 6, "six calls")
        return cell

    edit(farm.folder / "model.py", MODEL.format(2))
    assert "submitted 5 elements to slurm" in kernel.run(OPEN).text  # of which three fit
    assert kernel.value("list(pool.map(abs, [-1, -2]))") == [1, 2]
    kernel.interrupt(begin_map(2))
    farm.open("2-1")
    assert kernel.value(MAP) == [2 * x for x in range(20)]

    edit(farm.folder / "model.py", MODEL.format(3))
    begin_map(3)
    kernel.restart()
    farm.open("3-1")
    wait_for(lambda: len(calls(3)) == 20, "the calls to go on with no notebook")
    assert "5 such elements on slurm already" in kernel.run(OPEN).text
    assert kernel.value(MAP) == [3 * x for x in range(20)]
    assert "2 elements queued on slurm" in kernel.run("pool").result["text/html"]

    for factor in (2, 3):
        assert sorted(int(x) for _, x, _ in calls(factor)) == list(range(20))
        assert all(job.isdecimal() for _, _, job in calls(factor))
    assert farm.command("stop", farm.run).wait() == 0
    assert not sh("squeue", "--noheader", "--states=PENDING")
    wait_for(queue_is_empty, "the elements to end")


def test_two_launches_of_different_sizes_serve_one_pool(farm):
    farm.write("""
        def where(x):
            return os.environ["SLURM_CPUS_PER_TASK"], os.environ.get("SLURM_GPUS_ON_NODE")

        with swimpool.Pool(run="run", work_here=False) as pool:
            pool.launch(2, on="slurm", cpus=1, memory="500M", option="--hold")
            pool.launch(keep=1, on="slurm", cpus=2, gpus=1, memory="2G")
            print(set(pool.options(memory="400M").map(where, range(4))))
            pool.launch(9, on="slurm", cpus=1, memory="100M", option="--hold")
            for size in ({"cpus": 2}, {"gpus": 1}, {"memory": "1G"}):
                print(set(pool.options(**size).map(where, range(4))))
    """)
    client = farm.spawn(sys.executable, "sweep.py")
    client.says("waiting with 4 calls, since no peer is there: 2 elements queued on slurm")
    status = farm.command("status")
    assert (status.wait(), "2 elements queued" in status.out) == (3, True)
    sh("scontrol", "release", sh("squeue", "--noheader", "--format=%F").split()[0])
    assert farm.finish([client]).splitlines() == ["{('1', None)}", *["{('2', '1')}"] * 3]
    assert not sh("squeue", "--noheader", "--states=PENDING")
    wait_for(queue_is_empty, "the elements to end")
