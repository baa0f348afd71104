"""What is understood, refused or found before anything is submitted."""

import os
import shlex

import pytest
from click.testing import CliRunner

from swimpool.cli import main
from swimpool.launchers import registry
from swimpool.store import resuming, submissions
from swimpool.units import duration_s, size_mib
from tests.launchers.conftest import directory_at


@pytest.fixture
def launch(cluster, farm, monkeypatch):
    monkeypatch.chdir(farm.folder)
    farm.write("")
    return lambda line: CliRunner().invoke(main, ["launch", *shlex.split(line), "sweep.py"])


def test_durations_and_sizes():
    assert {duration_s(t) for t in ("90m", "1:30:00", "1.5h", "1h 30min", "5400S")} == {5400}
    assert duration_s("2-12:00:00") == duration_s("2d12h") == duration_s("60:00:00")
    assert {size_mib(text) for text in ("4G", "4096MB", "4 GiB", "4gb", "4194304k")} == {4096}
    assert (size_mib("1.5T"), size_mib("1K")) == (1536 * 1024, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((f"--time '{t}'", "1:30:00") for t in ("90", "1:30", "0s", "-1h", "1:75:00", "", "1ms")),
        *((f"--memory '{size}'", "4096MB") for size in ("4096", "0G", "4X", "G", "4,5G", "1e3M")),
        ("--on slrum", "slurm, gridengine"),
        ("--on ssh", "--hostfile"),
        ("--host a", "are for --on ssh"),
        ("--on ssh --host a --at-once 1", "use --keep"),
        ("--keep 2 --at-once 1", "Leave out --at-once"),
        ("--run mdns://x", "SWIMPOOL_SECRET"),
        ("--option '\"a'", "cannot be split"),
        ("--on htcondor --option 'queue 5'", "a line of a submit file"),
        ("--on ec2", "ImageId="),
        ("--on local -n 5000", "At most 1024"),
    ],
)
def test_bad_options_are_refused_before_submission(line, message, launch, cluster):
    cluster.install("lsf")
    result = launch(f"--on lsf -n 2 {line}")
    assert isinstance(result.exception, SystemExit)
    assert message in result.output
    assert not cluster.attempts()


@pytest.mark.parametrize(
    ("variables", "line", "message"),
    [
        ({"SWIMPOOL_IDLE_TIMEOUT": "soon"}, "", "SWIMPOOL_IDLE_TIMEOUT must be a time"),
        ({"SWIMPOOL_MAX_WORKERS": "all"}, "", "SWIMPOOL_MAX_WORKERS must be a whole number"),
        ({"SWIMPOOL_SECRET": "short"}, "--run MDNS://x", "too short"),
        ({"SWIMPOOL_SECRET": "x" * 16}, "--run mdns://", "lacks the run's name"),
        ({"SWIMPOOL_JOIN": "node1"}, "", "SWIMPOOL_JOIN lists host:port"),
        ({"SWIMPOOL_JOIN": "127.0.0.1:7000"}, "", "needs SWIMPOOL_SECRET"),
        ({}, "python3", "Leave out 'python3'"),
        (
            {},
            "job.sh",
            "job.sh is not a Python script that can run: invalid syntax (job.sh, line 2)",
        ),
        ({}, "missing.py", "'missing.py' does not exist"),
        ({}, "--run sweep.py/run", "Not a directory"),
    ],
)
def test_what_would_end_every_element_is_refused_before_submission(
    variables, line, message, launch, cluster, farm, monkeypatch
):
    cluster.install("lsf")
    farm.write("#!/bin/sh\nmodule load python\n", "job.sh", prelude="")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = launch(f"--on lsf -n 2 {line}")
    assert isinstance(result.exception, SystemExit)
    assert message in result.output
    assert not cluster.attempts()
    assert not os.path.exists(".swimpool")


def test_a_refused_launch_leaves_no_run_behind_and_keeps_a_named_one(launch, cluster, farm):
    cluster.install("lsf")
    (cluster.desk / "refuse").write_text("Queue is closed")
    farm.write("", "run/notes.txt")
    for line in ("", "--run run"):
        assert "Queue is closed" in launch(f"--on lsf -n 2 {line}").output
    assert not os.listdir(".swimpool")
    assert (farm.run / "notes.txt").exists()


@pytest.mark.parametrize(
    ("on", "words"),
    [
        ("slurm", "--cpus-per-task=2 --gres=gpu:1 --mem=4096M --time=91 --partition=q -A 'a b'"),
        ("slurm", "--array=1-9%3"),
        ("lsf", "-gpu num=1 -M 4096MB -R 'rusage[mem=4096MB]' -W 91 -q q"),
        ("pbs", "-l select=1:ncpus=2:ngpus=1:mem=4096mb -J 1-9%3 -l walltime=1:30:01 -q q"),
        ("torque", "-l nodes=1:ppn=2:gpus=1 -l mem=4096mb -t 1-9%3 -l walltime=1:30:01 -q q"),
        ("hpcpack", "/parametric:1-9:1 /numcores:2 /runtime:0:1:31"),
        ("local", "ignores --gpus, --queue, --option"),
    ],
)
def test_a_dry_run_shows_the_request_and_changes_nothing(on, words, launch, cluster, farm):
    cluster.install(on)
    before = sorted(farm.folder.rglob("*"))
    resources = "--cpus 2 --gpus 1 --memory 4G --time 1:30:01 --queue q --option \"-A 'a b'\""
    result = launch(f"--on {on} -n 9 --at-once 3 {resources} --dry-run")
    assert result.exit_code == 0
    assert words in result.output
    assert sorted(farm.folder.rglob("*")) == before


def test_the_scheduler_is_found_by_its_commands(cluster, monkeypatch, launch):
    monkeypatch.setenv("PATH", str(cluster.desk))
    assert registry.detect() == "local"
    cluster.install("scyld")
    assert registry.detect() == "scyld"
    cluster.program("condor_submit", "")
    assert registry.detect() == "htcondor"
    cluster.program("qsub", "echo 'qsub: invalid option argument \"--version\"' >&2; exit 1")
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    assert registry.detect() == "gridengine"
    for name in ("torque", "pbs", "lsf"):
        cluster.install(name)
        assert registry.detect() == name
    assert "belongs to pbs" in launch("--on torque -n 2").output
    cluster.program("sbatch", "")
    assert registry.detect() == "slurm"


def test_damaged_records_and_a_silent_scheduler_are_survived(launch, cluster, monkeypatch, capsys):
    directory = directory_at(cluster.farm.run)
    submissions.cancel_pending(directory)
    assert submissions.queued(directory) is None
    cluster.program("bsub", "echo 'Job <7> is submitted to queue <q>.'")
    cluster.program("bjobs", "sleep 100")
    assert launch("--on lsf -n 2 --run run").exit_code == 0
    for number, text in enumerate(["", "[]", '{"array": {}}', '{"array": 1}']):
        (cluster.farm.run / f"_swimpool/launches/{number}.json").write_text(text)
    assert [record.job for record in submissions.read(directory)] == ["7"]
    assert resuming.command(directory, None) == "swimpool launch --on lsf -n 2 --run run sweep.py"
    monkeypatch.setattr(submissions, "CANCEL_S", 0.3)
    submissions.cancel_pending(directory)
    assert "did not answer" in capsys.readouterr().out


def test_ssh_connects_to_ten_hosts_at_a_time_and_goes_on_without_a_bad_one(launch, cluster):
    # Each waits until ten have connected, and notes how many are connected as it leaves.
    cluster.program(
        "ssh",
        f"""cd {cluster.desk}; cat >"came.$4"; touch "open.$4"
        until [ $(ls came.* | wc -l) -ge 10 ]; do sleep 0.1; done
        echo $(ls open.* 2>/dev/null | wc -l) >>counts; rm "open.$4"
        [ "$4" != h3 ] || {{ echo "No route to host" >&2; exit 255; }}
        echo "Welcome"; echo "swimpool started 1" """,
    )
    result = launch("--host 'h1 10.0.0.1' --host " + ",".join(f"h{n}" for n in range(2, 15)))
    assert result.exit_code == 0
    assert "going on without h3: ssh failed (status 255): No route to host" in result.output
    assert "submitted 13 elements" in result.output
    counts = list(map(int, (cluster.desk / "counts").read_text().split()))
    assert len(counts) == 14
    assert max(counts) <= 10
    assert "\nstart 1 10.0.0.1\n" in (cluster.desk / "came.h1").read_text()


def test_ssh_spreads_elements_in_proportion_to_the_repeats(launch):
    lines = launch("--host 2*a,b:2222 -n 6 --dry-run").output.splitlines()
    assert lines[0].endswith(" a /bin/sh  # starts element 1, 3, 4, 6")
    assert lines[1].startswith("ssh -p 2222 ")
    assert not os.path.exists(".swimpool")
