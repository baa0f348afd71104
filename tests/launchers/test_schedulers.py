"""Runs on real schedulers that suspend, requeue and cancel their elements."""

import re
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.store import submissions
from tests.farm import wait_for
from tests.launchers.conftest import OUTPUT, SQUARES, directory_at, output_of, sh, wait_for_state
from tests.rigs.harness import in_rig

PARALLEL_ENVIRONMENT = """\
pe_name threads
slots 16
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves FALSE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""
ORDERS = {
    "slurm": {
        "suspend": "scontrol suspend {job}_{index}",
        "resume": "scontrol resume {job}_{index}",
        "requeue": "scontrol requeue {job}_{index}",
        "cancel": "scancel {job}_{index}",
    },
    "gridengine": {
        "suspend": "qmod -sj {job}.{index}",
        "resume": "qmod -usj {job}.{index}",
        "requeue": "qmod -rj {job}.{index}",
        "cancel": "qdel {job} -t {index}",
    },
}


@pytest.mark.parametrize("on", [pytest.param(on, marks=in_rig(on)) for on in ORDERS])
def test_a_run_outlives_a_suspension_a_requeue_and_the_loss_of_its_seed(on, cluster, farm):
    directory = cluster.launch("-n", 4, farm.write(SQUARES))
    (record,) = submissions.read(directory)
    assert record.launcher == on, "it is found with no --on"
    wait_for(lambda: len({note.element for note in farm.notes()}) == 4, "four at work")
    groups = {note.what: note.element for note in farm.notes("elements")}
    (seed,) = (label for label in groups if groups[label] == farm.notes("seeds")[0].element)
    suspended, requeued, _ = sorted(groups.keys() - {seed})

    def order(what, index):
        sh(*ORDERS[on][what].format(job=record.job, index=index).split())

    order("suspend", suspended)
    wait_for(lambda: psutil.Process(groups[suspended]).status() == "stopped", "a suspension")
    order("requeue", requeued)
    order("cancel", seed)
    for label in (requeued, seed):
        wait_for(lambda label=label: not psutil.pid_exists(groups[label]), "an element to go")
    # Slurm holds a requeued element for two minutes, so there it is cancelled at the end.
    wait_for_state(directory, (1, 2) if on == "slurm" else (0, 3))
    farm.open("calls")
    assert output_of(directory) == OUTPUT
    order("resume", suspended)
    wait_for_state(directory, (0, 0))
    assert Path(directory.stdout).read_text() == OUTPUT
    assert len(farm.notes("seeds")) >= 2


@in_rig("slurm")
def test_slurm_refuses_too_large_an_array_and_takes_it_by_keep(cluster, farm):
    farm.write(SQUARES)
    farm.open("calls")
    refused = cluster.start("-n", 5000, "sweep.py")
    assert refused.wait() == 1
    assert re.search(r"(?s)Invalid job array specification.*--keep", refused.err)
    kept = cluster.start("-n", 5000, "--keep", 1, "sweep.py")
    assert (kept.wait(), kept.out) == (0, OUTPUT)


def add_parallel_environment(farm):
    path = farm.folder / "pe"
    path.write_text(PARALLEL_ENVIRONMENT)
    sh("qconf", "-Ap", path)
    sh("qconf", "-aattr", "queue", "pe_list", "threads", "all.q")


@in_rig("gridengine")
def test_grid_engine_takes_no_more_gpus_than_were_asked_for(cluster, farm, monkeypatch):
    import drmaa

    add_parallel_environment(farm)
    complexes = farm.folder / "complexes"
    complexes.write_text(f"{sh('qconf', '-sc')}\ngpu gpu INT <= YES YES 0 0\n")  # for each slot
    sh("qconf", "-Mc", complexes)
    sh("qconf", "-mattr", "exechost", "complex_values", "gpu=4", "node1")
    monkeypatch.chdir(farm.folder)
    monkeypatch.setattr(drmaa.Session, "drmsInfo", "OCS 9.0.10")
    farm.write('note("")\nhold("never")')
    for options in (["--cpus", "4"], ["--option", "-pe threads 3"], ["--cpus", "2", "--on=drmaa"]):
        result = CliRunner().invoke(main, ["launch", "-n1", "--gpus=1", *options, "sweep.py"])
        assert result.exit_code == 0, result.output
    farm.wait_for_notes(3)
    free = re.search(r"hc:gpu=(\S+)", sh("qhost", "-F", "gpu"))[1]
    assert float(free) == pytest.approx(1, abs=1e-4)


@in_rig("slurm", RIG_GPUS=4)
def test_slurm_s_gpus_reach_elements_and_ranks_and_no_two_share_one(cluster, farm):
    farm.write("""
    from swimpool.discovery.allowance import allowance
    from swimpool.discovery.schedulers import detect
    note(" ".join(allowance(detect(os.environ), os.environ).gpus), sys.argv[1])
    hold(sys.argv[1])
    """)

    def shares(log):
        found = sorted(note.what.split() for note in farm.wait_for_notes(2, log))
        farm.open(log)
        return found

    cluster.launch("-n", 2, "--gpus", 2, "sweep.py", "array")
    assert shares("array") == [["0", "1"], ["2", "3"]]
    farm.spawn("srun", "-n2", "--gres=gpu:4", "python", "sweep.py", "together")
    assert shares("together") == [["0", "2"], ["1", "3"]]
    farm.spawn("srun", "-n2", "--gpus-per-task=2", "python", "sweep.py", "each")
    assert shares("each") == [["0", "1"], ["2", "3"]]


@in_rig("gridengine")
def test_grid_engine_gives_cpus_through_a_parallel_environment(cluster, farm):
    farm.write("print(os.environ['NSLOTS'])")
    refused = cluster.start("-n", 1, "--cpus", 2, "sweep.py")
    assert refused.wait() == 1
    assert "--option '-pe smp 4'" in refused.err
    add_parallel_environment(farm)
    directory = cluster.launch("-n", 1, "--cpus", 2, "--queue", "all.q", "sweep.py")
    wait_for_state(directory, (0, 0))
    assert [log.read_text() for log in Path(directory.logs).iterdir()] == ["2\n"]


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(
            "qsub -t 1-2 -cwd -V -b y $(command -v python) sweep.py",
            marks=in_rig("gridengine"),
            id="qsub",
        ),
        pytest.param(
            "condor_submit executable=$(command -v python) transfer_executable=false "
            "arguments=sweep.py /dev/null -queue 2",
            marks=in_rig("htcondor"),
            id="condor_submit",
        ),
    ],
)
def test_a_plain_array_of_the_script_is_one_run(line, cluster, farm):
    farm.write(re.sub(r"note\(os.environ.*\n", "", SQUARES))
    sh("sh", "-c", line, cwd=farm.folder)
    wait_for(lambda: len({note.element for note in farm.notes()}) == 2, "both at work")
    farm.open("calls")
    (run,) = (farm.folder / ".swimpool").iterdir()
    assert output_of(directory_at(run)) == OUTPUT
    assert set(farm.runs().values()) == {1}
