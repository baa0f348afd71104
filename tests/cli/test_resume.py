"""`swimpool resume`, and what a new run says of an unfinished one."""

import shlex

import pytest

from swimpool.discovery.array_request import launch_options
from swimpool.discovery.schedulers import detect
from swimpool.store import submissions
from tests.farm import wait_for
from tests.launchers.conftest import directory_at

SWEEP = """
def f(x):
    note(x)
    return x * x

with swimpool.Pool() as pool:
    print(sys.argv[1:], sum(pool.map(f, range(5))))
    assert is_open("go")
"""
ARRAY = {
    "SLURM_ARRAY_JOB_ID": "7",
    "SLURM_ARRAY_TASK_ID": "1",
    "SLURM_ARRAY_TASK_COUNT": "40",
    "SLURM_CPUS_ON_NODE": "2",
    "SLURM_MEM_PER_CPU": "1500",
    "SLURM_JOB_PARTITION": "long queue",
    "SLURM_JOB_ACCOUNT": "physics",
}


def ended(command, status):
    assert command.wait() == status
    return command


@pytest.mark.slow
def test_a_failed_launch_goes_on_from_any_folder_and_keeps_the_options_that_it_is_given(farm):
    farm.write(SWEEP)
    ended(farm.command("launch", "--on", "local", "-n1", "--", "sweep.py", "-n", "a b"), 1)
    (run,) = (farm.folder / ".swimpool").iterdir()
    ended(farm.command("resume", run, "-n", "2", cwd="/"), 1)
    assert "# 2 elements" in ended(farm.command("resume", "--dry-run"), 0).out
    for words in (["-n1", run], [run, "--run", "other"]):
        assert "Give the run first" in ended(farm.command("resume", *words), 2).err
    farm.open("go")
    assert ended(farm.command("resume"), 0).out == "['-n', 'a b'] 30\n"
    assert set(farm.runs().values()) == {1}
    assert "nothing to resume" in ended(farm.command("resume"), 0).err


def test_a_live_run_is_refused_and_a_stopped_one_goes_on(farm):
    farm.write(SWEEP.replace('assert is_open("go")', 'hold("go")'))
    peer = farm.start()
    wait_for(lambda: peer.out)
    assert "is still running" in ended(farm.command("resume", farm.run), 2).err
    ended(farm.command("stop", farm.run), 0)
    farm.open("go")
    assert ended(farm.command("resume", farm.run), 0).out == "[] 30\n"


def test_the_arguments_of_a_launch_that_only_joined_are_not_resumed(farm):
    farm.write(SWEEP.replace('assert is_open("go")', 'hold("go")'))
    launch = "launch", "--on", "local", "-n1", "--run", farm.run, "sweep.py"
    first = farm.command(*launch, "first")
    wait_for(lambda: first.out)
    second = farm.command(*launch, "second")
    wait_for(lambda: len(submissions.read(directory_at(farm.run))) == 2)
    assert "of the launch that began first" in second.err
    assert "sweep.py first" in ended(farm.command("stop", farm.run), 0).err
    ended(first, 5)
    second.wait()
    farm.open("go")
    assert ended(farm.command("resume", farm.run), 0).out == "['first'] 30\n"


def test_a_list_of_commands_that_was_started_by_hand_goes_on_here(farm):
    farm.write("echo 1; echo ran >>log\ncat go.gate\n", "list.txt", prelude="")
    ended(farm.command("sh", "list.txt"), 1)
    farm.open("go")
    assert ended(farm.command("resume"), 0).out == "1\n"
    assert (farm.folder / "log").read_text() == "ran\n"


@pytest.mark.slow
def test_a_new_array_names_the_unfinished_run_and_that_resumes_as_an_array(farm):
    farm.write(SWEEP)
    ended(farm.start(SWIMPOOL_RUN=None, **ARRAY), 1)
    (first,) = (farm.folder / ".swimpool").iterdir()
    shown = ended(farm.command("resume", "--dry-run"), 0)
    words = shlex.split(shown.out.partition("\n")[0])
    wanted = ["--cpus-per-task=2", "--mem=3000M", "--partition=long queue", "--account=physics"]
    assert {*wanted, "--array=1-40"} <= set(words)
    assert "time limit is not on record" in shown.err

    other = ended(farm.start("other", SWIMPOOL_RUN=None, **ARRAY | {"SLURM_ARRAY_JOB_ID": "8"}), 1)
    assert "swimpool resume" not in other.err
    farm.open("go")
    again = ended(farm.start(SWIMPOOL_RUN=None, **ARRAY | {"SLURM_ARRAY_JOB_ID": "9"}), 0)
    assert f"swimpool resume {first}\n" in again.err
    assert set(farm.runs().values()) == {3}
    launch = ("launch", "--on", "local", "-n1", "sweep.py")
    assert "swimpool resume" not in ended(farm.command(*launch), 0).err
    assert "swimpool resume" in ended(farm.command(*launch, "other"), 0).err


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        (
            "JOB_ID=3 SGE_TASK_ID=1 SGE_TASK_FIRST=1 SGE_TASK_LAST=9 SGE_TASK_STEPSIZE=2 QUEUE=q",
            "--on gridengine -n 5 --queue q",
        ),
        (
            "SLURM_ARRAY_JOB_ID=3 SLURM_ARRAY_TASK_ID=0 SLURM_JOB_START_TIME=100 "
            "SLURM_JOB_END_TIME=160 SLURM_GPUS_ON_NODE=2",
            "--on slurm --gpus 2 --time 60s",
        ),
        ("PBS_JOBID=3[1].x PBS_ARRAYID=1 PBS_WALLTIME=90", "--on torque --time 90s"),
        ("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=a", ""),
    ],
)
def test_what_an_elements_variables_tell_of_its_array(variables, options):
    environ = dict(pair.split("=") for pair in variables.split())
    assert launch_options(detect(environ), environ) == options.split()
