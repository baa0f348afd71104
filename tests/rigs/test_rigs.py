"""Each rig gives what it promises, and real schedulers say what the table expects."""

import errno
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from swimpool.discovery.addresses import choose_binding
from tests.rigs.harness import in_rig

PROBE = """\
import dataclasses, json, os, sys, uuid
from swimpool.discovery.schedulers import detect
path = os.path.join(sys.argv[1], uuid.uuid4().hex)
with open(path, "w") as file:
    json.dump(dataclasses.asdict(detect(os.environ)), file)
os.rename(path, path + ".json")
"""


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def wait_until(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


class Probe:
    """A command that records what `detect` finds wherever it is run."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "probe.py").write_text(PROBE)
        self.command = [sys.executable, str(folder / "probe.py"), str(folder)]
        self.line = shlex.join(self.command)

    def take(self, count, *fields):
        wait_until(lambda: len(list(self.folder.glob("*.json"))) >= count, f"{count} elements")
        seen = []
        for path in list(self.folder.glob("*.json")):
            element = json.loads(path.read_text())
            assert element["submit_dir"] == str(self.folder)
            seen.append(tuple(element[field] for field in fields))
            path.unlink()
        return sorted(seen)


@pytest.fixture
def probe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Probe(tmp_path)


@in_rig("slurm", RIG_CPUS="8")
def test_slurm_arrays_ranks_and_plain_jobs_are_told_apart(probe):
    def sbatch(*options, line=probe.line):
        return sh("sbatch", "--parsable", *options, "--wrap", line)

    assert sh("sinfo", "--noheader", "--format=%c") == "8"
    assert "SWIMPOOL_BIND" not in os.environ
    fields = ("launch", "label", "cpus")

    job = sbatch("--array=0,5", "--cpus-per-task=2")
    assert probe.take(2, *fields) == [(job, "0", 2), (job, "5", 2)]

    job = sbatch("--ntasks=4", line=f"srun {probe.line}; srun {probe.line}")
    assert probe.take(8, *fields) == [(f"{job}.{s}", r, 1) for s in "01" for r in "0123"]

    job = sbatch("--array=1-2", "--ntasks=2", line=f"srun {probe.line}")
    assert probe.take(4, *fields) == [(job, f"{i}.{r}", 1) for i in "12" for r in "01"]

    sbatch("--ntasks=3")
    assert probe.take(1, "scheduler", *fields) == [("slurm", None, "", 3)]

    sh("srun", "--ntasks=1", *probe.command)
    sh("salloc", "--ntasks=2", *probe.command)
    assert probe.take(2, "cpus", "launch") == [(1, None), (2, None)]

    sh("srun", "--ntasks=2", "sbatch", "--ntasks=3", "--wrap", probe.line)
    assert probe.take(2, "cpus", "launch") == [(3, None), (3, None)]


@in_rig("slurm")
def test_an_interactive_shell_on_several_slurm_tasks_is_no_launch(probe):
    ours, terminal = os.openpty()
    with open(ours), open(terminal):
        # Only the first task has the terminal. The others' shells read nothing, and end.
        os.write(ours, f"{probe.line}; exit\n".encode())
        srun = ["srun", "--ntasks=4", "--pty", "sh"]
        subprocess.run(srun, stdin=terminal, stdout=terminal, stderr=terminal, check=True)
    assert probe.take(1, "launch", "cpus") == [(None, 4)]


@in_rig("gridengine")
def test_grid_engine_arrays_and_plain_jobs_are_told_apart(probe):
    qsub = ("qsub", "-terse", "-b", "y", "-j", "y", "-o", str(probe.folder))
    fields = ("scheduler", "launch", "label", "cpus")
    job = sh(*qsub, "-t", "2-4:2", probe.line).partition(".")[0]
    assert probe.take(2, *fields) == [("gridengine", job, index, 1) for index in "24"]
    sh(*qsub, probe.line)
    assert probe.take(1, *fields) == [("gridengine", None, "", 1)]
    sh(sys.executable, "-c", "import ctypes, os; ctypes.CDLL(os.environ['DRMAA_LIBRARY_PATH'])")


def condor_submit(probe, *lines):
    program = [f"executable = {sys.executable}", "transfer_executable = false"]
    program += [f"arguments = {' '.join(probe.command[1:])}"]
    Path("job.sub").write_text("\n".join([*program, *lines]))
    return sh("condor_submit", "-terse", "job.sub").partition(".")[0] + "-node1"


@in_rig("htcondor")
def test_htcondor_clusters_and_single_jobs_are_told_apart(probe):
    assert os.geteuid() != 0
    fields = ("scheduler", "launch", "label", "cpus")
    # The smallest job comes first, since a job can inherit the slot of a larger one.
    condor_submit(probe, "queue")
    assert probe.take(1, *fields) == [("htcondor", None, "", 1)]
    for option in ("", "should_transfer_files = yes", "max_materialize = 1"):
        job = condor_submit(probe, "request_cpus = 2", option, "queue 2")
        assert probe.take(2, *fields) == [("htcondor", job, index, 2) for index in "01"], option


@in_rig("htcondor", RIG_SLOT_CPUS="2")
def test_an_htcondor_job_that_gets_a_larger_slot_than_it_asked_for_uses_all_of_it(probe):
    condor_submit(probe, "request_cpus = 1", "queue")
    assert probe.take(1, "cpus") == [(2,)]


@in_rig("sshd")
def test_ssh_logs_in_to_four_hosts():
    for n in "1234":
        assert sh("ssh", f"node{n}", "echo $SSH_CONNECTION").split()[2] == f"127.0.1.{n}"


def reaches(host):
    """Whether node1 gets an answer from a port where nothing listens."""
    code = f"import socket; s = socket.socket(); s.settimeout(1); print(s.connect_ex({host, 9}))"
    return sh("on-host", "1", sys.executable, "-c", code) == str(errno.ECONNREFUSED)


@in_rig("hosts", RIG_HOSTS="4")
def test_hosts_can_be_split_and_healed():
    assert sh("on-host", "4", "hostname") == "node4"
    assert reaches("node3")
    sh("net-split", "1", "2")
    assert [reaches(host) for host in ("node2", "node3", "hub")] == [True, False, True]
    sh("net-heal")
    assert reaches("node3")
    sh("net-loss", "100")
    assert not reaches("node3")


@in_rig("hosts")
def test_real_interfaces_are_advertised_in_order_unless_they_are_down():
    for name, address in (
        ("docker0", "172.17.0.1/16"),
        ("ib0", "10.9.0.1/24"),
        ("eth9", "10.8.0.1"),
    ):
        sh("ip", "link", "add", name, "type", "veth", "peer", "name", f"{name}-end")
        sh("ip", "address", "add", address, "dev", name)
    for name in ("docker0", "docker0-end", "ib0", "ib0-end"):
        sh("ip", "link", "set", name, "up")
    expected = ("10.77.0.254", "10.9.0.1", "172.17.0.1")
    wait_until(lambda: len(choose_binding(None).advertise) >= 3, "the links to come up")
    assert choose_binding(None).advertise == expected
    assert choose_binding("ib0").listen == ("10.9.0.1",)


def check_that_a_new_file_is_seen_late():
    shared = Path(os.environ["RIG_SHARED"])
    assert not (shared / "2/new").exists()
    (shared / "1/new").write_text("text")
    assert (shared / "real/new").read_text() == "text"
    assert not (shared / "2/new").exists()


@in_rig("sharedfs", RIG_STALE="600")
def test_sharedfs_mounts_have_their_own_caches():
    check_that_a_new_file_is_seen_late()
    assert [name for _, name in socket.if_nameindex() if name.startswith("eth")] == []


@pytest.mark.parametrize(
    "version",
    [pytest.param(v, marks=in_rig("nfs", RIG_NFS_OPTIONS=f"vers={v}")) for v in ("3", "4.2")],
)
def test_nfs_mounts_have_their_own_caches(version):
    assert f"vers={version}," in Path("/proc/mounts").read_text()
    check_that_a_new_file_is_seen_late()


@pytest.mark.parametrize(
    "mount",
    [
        pytest.param("1", marks=in_rig("sharedfs", "hosts")),
        pytest.param("2", marks=in_rig("hosts", "sharedfs")),
    ],
)
def test_rigs_wrap_each_other(mount):
    shared = Path(os.environ["RIG_SHARED"])
    sh("on-host", "2", "sh", "-c", "hostname >name", cwd=shared / mount)
    assert (shared / "real/name").read_text() == "node2\n"
    assert reaches("node2")


@in_rig("sharedfs")
def test_a_rig_returns_the_status_and_leaves_no_process():
    rig = Path(__file__).with_name("hosts.sh")
    # The output ends only when the sleep, which holds it open, is gone.
    done = subprocess.run(
        [rig, "sh", "-c", "sleep 1000 & echo $RIG_DIR; exit 7"], stdout=subprocess.PIPE
    )
    assert done.returncode == 7
    assert done.stdout.startswith(b"/tmp/")
    assert not os.path.exists(done.stdout.strip())


@pytest.mark.rig
@pytest.mark.parametrize("body", ["assert os.environ['RIG_INSIDE'] == 'x'", "pytest.skip('x')"])
def test_what_does_not_pass_inside_fails_outside(tmp_path, body):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = rig\ntimeout = 60\n")
    (tmp_path / "conftest.py").write_text("from tests.rigs.harness import *")
    (tmp_path / "test_it.py").write_text(
        f"from tests.rigs.harness import *\n@in_rig('hosts')\ndef test_it():\n    {body}\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert ("1 skipped" if "skip" in body else "assert 'hosts' == 'x'") in done.stdout
