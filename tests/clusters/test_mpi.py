"""The guide's lines for mpirun and srun, on the real programs."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.farm import wait_for
from tests.rigs.harness import in_rig

GUIDE = Path(__file__).parents[2] / "docs" / "schedulers.md"
SWEEP = """
def f(x):
    note(x)
    note(os.getpid(), "workers")
    note(len(os.sched_getaffinity(0)), "cpus")
    hold("go")
    return x * x

with swimpool.Pool(1) as pool:
    note(os.getpid(), "seeds")
    print(sum(pool.map(f, range(20))))
"""
ANSWER = "2470\n"
IN_A_CONTAINER = ("unshare", "--pid", "--fork", "--mount-proc")  # where mpirun is always pid 1


def documented(name, *options):
    """The guide's command for this starter, with two ranks."""
    line = re.search(rf"(?m)^\| {name} \| `(.*?)`", GUIDE.read_text())[1]
    words = shlex.split(line.replace("-n 64", f"-n 2 {shlex.join(options)}"))
    return ["env", *(word.replace("/shared/run1", "run") for word in words)]


def kill_the_seed(farm):
    wait_for(lambda: len(farm.runs("workers")) == 2, "both ranks at work")
    os.kill(int(farm.notes("seeds")[0].what), signal.SIGKILL)


@pytest.fixture(autouse=True)
def rig_settings(monkeypatch):
    """The rig sets these, but tests/conftest.py takes them for those of a surrounding job."""
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")


@pytest.fixture
def two_hosts(farm):
    """The options by which mpirun starts a rank on each of the rig's hosts."""
    agent = farm.write(
        'host=$1; shift; exec on-host "${host#node}" sh -c "$*"', "agent", "#!/bin/sh\n"
    )
    agent.chmod(0o755)
    return "--prtemca", "plm_ssh_agent", str(agent), "--host", "node1,node2"


@in_rig("hosts", "mpi", RIG_HOSTS=2)
def test_open_mpi_s_line_outlives_a_rank_and_uses_every_cpu(farm, two_hosts):
    farm.write(SWEEP)
    mpirun = farm.spawn("on-host", 1, *documented("Open MPI 5", *two_hosts), TERM="xterm")
    kill_the_seed(farm)
    farm.wait_for_notes(2, "seeds")
    farm.open("go")
    assert (mpirun.wait(), mpirun.out) == (0, ANSWER)
    assert set(farm.runs("cpus")) == {str(len(os.sched_getaffinity(0)))}
    assert "warning" not in mpirun.err


@in_rig("hosts", "mpi", RIG_HOSTS=2)
def test_ranks_that_open_mpi_has_bound_to_a_core_say_so(farm, two_hosts):
    farm.write(SWEEP)
    farm.open("go")
    mpirun = farm.spawn("on-host", 1, "mpirun", *two_hosts, "python", "sweep.py")
    assert mpirun.wait() == 0
    is_bound = int(farm.notes("cpus")[0].what) < len(os.sched_getaffinity(0))
    assert ("Give mpirun the option --bind-to none" in mpirun.err) == is_bound


@in_rig("mpi")
def test_each_mpirun_in_a_container_is_a_run_of_its_own(farm):
    farm.write('note(os.environ["PMIX_NAMESPACE"], "namespaces")' + SWEEP)
    farm.open("go")
    for _ in range(2):
        mpirun = farm.spawn(*IN_A_CONTAINER, *documented("Open MPI 5", "--oversubscribe"))
        assert (mpirun.wait(), mpirun.out) == (0, ANSWER)
    assert len(farm.runs("namespaces")) == 1
    assert len(list((farm.folder / ".swimpool").iterdir())) == 2


@in_rig("hosts", "mpi", RIG_HOSTS=2)
def test_on_several_hosts_the_user_can_name_the_launch(farm, two_hosts):
    farm.write("""
    from swimpool.discovery.schedulers import detect
    note(detect(os.environ).launch)
    """)
    line = documented("Open MPI 5", *two_hosts)
    assert farm.spawn("on-host", 1, *line, PMIX_SERVER_NSPACE="second").wait() == 0
    [(launch, ranks)] = farm.runs().items()
    assert (launch.startswith("second"), ranks) == (True, 2)


@in_rig("mpi", RIG_MPI="mpich")
def test_mpich_ends_every_rank_with_one_and_the_same_line_resumes_the_run(farm):
    farm.write(SWEEP.replace('hold("go")', 'x < 10 or hold("go")'))
    first = farm.spawn(*documented("MPICH 5"))
    wait_for(lambda: sum(int(note.what) >= 10 for note in farm.notes()) == 2, "both ranks held")
    farm.wait_until_synced()
    done = {note.what for note in farm.notes() if int(note.what) < 10}
    kill_the_seed(farm)
    assert first.wait() != 0
    farm.open("go")
    second = farm.spawn(*documented("MPICH 5"))
    assert (second.wait(), second.out) == (0, ANSWER)
    assert {farm.runs()[call] for call in done} == {1}


@in_rig("slurm")
def test_srun_s_line_outlives_a_rank_and_reports_its_death(farm):
    farm.write(SWEEP)
    srun = farm.spawn(*documented("srun"), SLURM_KILL_BAD_EXIT=1, SLURM_WAIT=1)  # as a site may
    kill_the_seed(farm)
    farm.wait_for_notes(2, "seeds")
    farm.open("go")
    assert (srun.wait(), srun.out) == (137, ANSWER)
    assert farm.command("wait").wait() == 0
