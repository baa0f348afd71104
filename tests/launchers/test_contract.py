"""What every launcher must do, on the real scheduler or on its stand-in."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from swimpool.store import submissions
from tests.farm import PATIENCE_S, wait_for
from tests.launchers.conftest import SQUARES, directory_at, output_of, state, wait_for_state
from tests.rigs.harness import in_rig

ARGUMENTS = [
    *("two words", "it's", 'a "quote"', "$HOME `id` $(id)", "100%a %j", "*", "", "\\", "-n", "é,ü"),
    "one\n#SBATCH --hold\n#$ -h\n#PBS -h\nEND\r\n",
    os.fsdecode(b"\xff"),
]
ODD_NAME = "a b'c\"d$e%a,f:g#"
REPORT = """
import json

def square(x):
    note(x)
    hold("calls")
    return x * x

seen = [os.environ.get(name) for name in ("ODD", "_SWIMPOOL_TIME_LIMIT", "AWS_BATCH_JOB_ID")]
with swimpool.Pool() as pool:
    total = sum(pool.map(square, range(20)))
    print(json.dumps([total, sys.argv[1:], os.getcwd(), sys.executable, *seen]))
"""
IDLER = 'from probe import *\nnote("", "idlers")\nhold("idlers")\nnote("", "survivors")\n'
REAL = {"slurm": "slurm", "gridengine": "gridengine", "drmaa": "gridengine", "htcondor": "htcondor"}
WITH_QUEUE = [
    *("lsf", "pbs", "torque", "hpcpack", "flux"),
    *(pytest.param(on, marks=in_rig(rig)) for on, rig in REAL.items()),
]


class Sweep:
    """A launch from a folder, and with arguments, that any careless quoting would spoil."""

    def __init__(self, cluster, *options):
        self.farm = farm = cluster.farm
        self.folder = farm.folder / ODD_NAME
        farm.write(REPORT, f"{ODD_NAME}/my sweep.py")
        (self.folder / "probe.py").symlink_to(farm.folder / "probe.py")
        text = (farm.folder / "probe.py").read_text()
        (farm.folder / "probe.py").write_text(text.replace("abspath", "realpath"))
        self.directory = cluster.launch(
            *options,
            *("--cpus", 1, "--memory", "200M", "--time", "90m", "my sweep.py", *ARGUMENTS),
            cwd=self.folder,
            ODD="|".join(ARGUMENTS),
            AWS_BATCH_JOB_ID="of a job that the submitting shell is in",
        )

    def finish(self, peers):
        farm = self.farm
        wait_for(lambda: len({note.element for note in farm.notes()}) >= peers, f"{peers} at work")
        assert state(self.directory)[1] == peers
        farm.open("calls")
        total, arguments, folder, python, *seen = json.loads(output_of(self.directory))
        assert (total, arguments, folder) == (2470, ARGUMENTS, str(self.folder))
        assert Path(python).parent == Path(sys.executable).parent
        assert seen == ["|".join(ARGUMENTS), "5400", None]
        wait_for_state(self.directory, (0, 0))
        logs = list(Path(self.directory.logs).iterdir())
        assert any("is the seed" in log.read_text(errors="replace") for log in logs)
        scripts = Path(self.directory.inner("launches")).glob("*.sh")
        assert [stat.S_IMODE(script.stat().st_mode) for script in scripts] == [0o600]
        return logs


@pytest.mark.parametrize("on", WITH_QUEUE)
def test_a_throttled_array_finishes_and_cancels_only_its_own_pending_elements(on, cluster, farm):
    cluster.install(on)
    count, at_once = (200, 4) if on in REAL else (12, 2)
    farm.write(IDLER, "idler.py", prelude="")
    other = cluster.launch("--on", on, "-n", 4, "--at-once", 2, "idler.py")
    sweep = Sweep(cluster, "--on", on, "-n", count, "--at-once", at_once)
    farm.wait_for_notes(at_once)
    assert submissions.queued(sweep.directory, PATIENCE_S) == count - at_once

    logs = sweep.finish(peers=at_once)
    assert len(logs) < count, "the rest were cancelled, and never started"
    assert submissions.queued(sweep.directory, PATIENCE_S) == 0
    wait_for_state(other, (2, 2))

    submissions.cancel_pending(other)
    assert state(other) == (0, 2)
    farm.open("idlers")
    wait_for_state(other, (0, 0))
    assert len(farm.notes("idlers")) == len(farm.notes("survivors")) == 2
    if on in REAL:
        queue = {
            "slurm": "squeue -h",
            "htcondor": "condor_q -af ProcId; condor_q -factory -af Owner",
        }
        wait_for(lambda: not shell(queue.get(on, "qstat")), "an empty queue")


def shell(line):
    with os.popen(line) as pipe:
        return pipe.read().strip()


@pytest.mark.parametrize("on", ["scyld", pytest.param("ssh", marks=in_rig("sshd"))])
def test_hosts_with_no_queue_run_a_sweep(on, cluster):
    hosts = ["--host", "node1, root@node2:22 127.0.1.2", "--host", "node1"] * (on == "ssh")
    count = 3 if hosts else 2
    sweep = Sweep(cluster.install(on), "--on", on, "-n", count, *hosts)
    assert submissions.queued(sweep.directory, PATIENCE_S) == 0
    submissions.cancel_pending(sweep.directory)
    assert len(sweep.finish(peers=count)) == count


@pytest.mark.parametrize("on", ["lsf", "pbs", "torque", "hpcpack"])
def test_one_element_runs_and_can_be_cancelled_while_pending(on, cluster, farm):
    cluster.install(on)
    farm.write("import os; print(os.environ['_SWIMPOOL_LABEL'])", prelude="")
    (cluster.desk / "hold").touch()
    cancelled, kept = (cluster.launch("--on", on, "-n", 1, "sweep.py") for _ in range(2))
    submissions.cancel_pending(cancelled)
    assert (state(cancelled), state(kept)) == ((0, 0), (1, 0))
    (cluster.desk / "hold").unlink()
    wait_for_state(kept, (0, 0))
    assert [log.read_text() for log in Path(kept.logs).iterdir()] == ["1\n"]
    assert not os.listdir(cancelled.logs)


@pytest.mark.parametrize("on", ["lsf", "pbs", "torque", "hpcpack", "scyld", "flux"])
def test_a_refusal_is_shown_in_the_schedulers_words_and_not_repeated(on, cluster, farm):
    cluster.install(on)
    (cluster.desk / "refuse").write_text("Your project has no hours left")
    command = cluster.start("--on", on, "-n", 9, "--keep", 2, farm.write(""))
    assert command.wait() == 1
    assert "Your project has no hours left" in command.err
    assert "Traceback" not in command.err
    assert (command.out, len(cluster.attempts())) == ("", 1)


def test_a_job_that_has_inherited_a_recorded_id_is_left_alone(cluster, farm):
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    old, new = (cluster.launch("--on", "lsf", "-n", 2, farm.write("")) for _ in range(2))
    (path,) = Path(old.inner("launches")).glob("*.json")
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"job": submissions.read(new)[0].job})
    )
    submissions.cancel_pending(old)
    assert state(new) == (2, 0)


def test_a_secret_reaches_the_elements_by_their_private_script_alone(cluster, farm):
    secret = "correct-horse-battery-staple-0123456789"
    farm.write('note(os.environ["SWIMPOOL_RUN"] + " " + os.environ["SWIMPOOL_SECRET"])')
    options = ("--on", "lsf", "-n", 1, "--run", "mdns://sweep")
    cluster.install("lsf")
    for more in (["--dry-run"], []):
        assert cluster.start(*options, *more, "sweep.py", SWIMPOOL_SECRET=secret).wait() == 0
    assert farm.wait_for_notes(1)[0].what == f"mdns://sweep {secret}"
    files = [path for path in farm.folder.rglob("*") if path.is_file()]
    holders = [path for path in files if secret.encode() in path.read_bytes()]
    assert sorted(path.suffix for path in holders) == [".log", ".sh"]


def test_a_late_element_of_a_run_by_mdns_does_not_begin_it_again(cluster, farm):
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    options = ("--on", "lsf", "-n", 1, "--run", "mdns://sweep", farm.write('note("")'))
    assert cluster.start(*options, SWIMPOOL_SECRET="x" * 16).wait() == 0
    (folder,) = map(directory_at, (farm.folder / ".swimpool").iterdir())
    (cluster.desk / "bkill").unlink()
    submissions.cancel_pending(folder)
    (cluster.desk / "hold").unlink()
    wait_for_state(folder, (0, 0))
    (log,) = Path(folder.logs).iterdir()
    assert (log.read_text(), farm.notes()) == ("swimpool: the run has ended\n", [])


@in_rig("hosts", RIG_HOSTS=1)
def test_a_launch_by_mdns_finishes_and_cancels_its_pending_elements(cluster, farm):
    options = ("--on", "lsf", "-n", 9, "--at-once", 2, "--cpus", 1, "--run", "mdns://sweep")
    command = cluster.install("lsf").start(*options, farm.write(SQUARES), SWIMPOOL_SECRET="x" * 16)
    assert (command.wait(), command.out) == (0, "mdns://sweep\n")
    wait_for(lambda: len({note.element for note in farm.notes()}) == 2, "both at work")
    (cluster.desk / "hold").touch()  # so the others can leave the queue only by being cancelled
    farm.open("calls")
    (folder,) = map(directory_at, (farm.folder / ".swimpool").iterdir())
    wait_for_state(folder, (0, 0))
    logs = [log.read_text() for log in Path(folder.logs).iterdir()]
    assert len(logs) == 2
    assert "".join(logs).count("\n2470\n") == 1
    assert set(farm.runs().values()) == {1}


def test_a_host_with_no_scheduler_commands_says_so_in_one_line(cluster, farm, capsys):
    cluster.install("lsf")
    (cluster.desk / "hold").touch()
    directory = cluster.launch("--on", "lsf", "-n", 2, farm.write(""))
    (cluster.desk / "bjobs").unlink()
    assert not shutil.which("bjobs")
    assert submissions.queued(directory) is None
    submissions.cancel_pending(directory)
    (line,) = capsys.readouterr().out.splitlines()
    assert "were not cancelled" in line
    assert "bjobs is not on the PATH" in line
