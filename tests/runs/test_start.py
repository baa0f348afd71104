"""However the elements of an array start, they become one pool with one output."""

import os
import stat
import sys

import pytest

from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from tests.discovery.owners import give_away
from tests.farm import wait_for

SWEEP = """
def f(x):
    note(x)
    hold("go")
    return x * x

with swimpool.Pool() as pool:
    print(sum(pool.map(f, range(60))))
"""
ANSWER = f"{sum(x * x for x in range(60))}\n"
ONCE_EACH = dict.fromkeys(map(str, range(60)), 1)


def array_element(farm, index, job=77):
    return {
        "SWIMPOOL_RUN": None,
        "SLURM_JOB_ID": 1000 + index,
        "SLURM_ARRAY_JOB_ID": job,
        "SLURM_ARRAY_TASK_ID": index,
        "SLURM_SUBMIT_DIR": farm.folder,
    }


def test_staggered_peers_share_the_work_and_give_one_output(farm):
    farm.write(SWEEP)
    peers = []
    for count in range(1, 7):
        peers.append(farm.start())
        farm.wait_for_notes(count)
    farm.open("go")
    assert farm.finish() == ANSWER
    assert [peer.out for peer in peers] == [ANSWER, "", "", "", "", ""]
    assert {note.element for note in farm.notes()} == {peer.pid for peer in peers}

    late = farm.start()
    assert (late.wait(), late.out) == (0, "")
    assert late.err == (
        f"swimpool: the run has finished already; its output is {farm.run}/stdout. "
        f"This runs it again: cd {farm.folder} && swimpool launch --on local -n 1 "
        f"--run {farm.run} sweep.py\n"
    )
    assert farm.runs() == ONCE_EACH


def test_an_array_needs_no_setting_no_first_element_and_no_scheduler_command(farm):
    farm.write(SWEEP)
    peers = [farm.start(**array_element(farm, index), PATH="/nowhere") for index in (7, 9)]
    farm.wait_for_notes(2)
    farm.open("go")
    [farm.run] = (farm.folder / ".swimpool").iterdir()
    assert farm.run.name.startswith("sweep-77-")
    assert farm.finish() == "".join(peer.out for peer in peers) == ANSWER
    assert farm.start(**array_element(farm, 10)).wait() == 0
    assert farm.runs() == ONCE_EACH


def test_two_processes_with_one_index_both_work(farm):
    farm.write(SWEEP)
    twins = [farm.start(**array_element(farm, 3)) for _ in range(2)]
    assert {note.element for note in farm.wait_for_notes(2)} == {twin.pid for twin in twins}
    farm.open("go")
    assert [twin.wait() for twin in twins] == [0, 0]
    assert "".join(twin.out for twin in twins) == ANSWER
    assert farm.runs() == ONCE_EACH


@pytest.mark.slow
def test_32_peers_of_two_runs_start_at_once_without_mixing(farm):
    farm.write("""
    def f(x, name):
        note(f"{name} {os.environ['NAME']} {x}")
        hold("go")
        return name

    with swimpool.Pool() as pool:
        print(set(pool.map(f, range(16), [os.environ["NAME"]] * 16)))
    """)
    runs = {name: [] for name in "ab"}
    for name in "ab" * 16:
        runs[name].append(farm.start(SWIMPOOL_RUN=farm.folder / name, NAME=name))
    wait_for(lambda: len(farm.runs()) == 32, "every call to start")
    farm.open("go")
    for name, peers in runs.items():
        assert [peer.wait() for peer in peers] == [0] * 16
        assert "".join(peer.out for peer in peers) == f"{{'{name}'}}\n"
    # With so many on few CPUs, one may be starved for so long that it passes for suspended.
    assert set(farm.runs()) == {f"{name} {name} {x}" for name in "ab" for x in range(16)}


@pytest.mark.parametrize("in_array", [False, True])
def test_programs_that_a_call_or_the_script_starts_do_not_join_the_run(farm, in_array):
    farm.write("print(list(swimpool.Pool(1).map(abs, [-1, -2])))", "inner.py")
    farm.write("""
    import subprocess

    def inner():
        return subprocess.check_output([sys.executable, "inner.py"], text=True).strip()

    with swimpool.Pool() as pool:
        print(pool.submit(inner).result(), inner())
    """)
    peer = farm.start(**(array_element(farm, 1) if in_array else {}))
    assert (peer.wait(), peer.out) == (0, "[1, 2] [1, 2]\n")
    assert len(list(farm.folder.glob("**/_swimpool"))) == 1


def test_an_array_that_a_call_submits_is_a_run_of_its_own(farm):
    farm.write("print(swimpool.Pool(1).submit(abs, -1).result())", "inner.py")
    farm.write("""
    import subprocess

    def submit_array():
        variables = {**os.environ, "SLURM_ARRAY_JOB_ID": "78"}
        subprocess.run([sys.executable, "inner.py"], env=variables, check=True)

    swimpool.Pool().submit(submit_array).result()
    """)
    assert farm.start(**array_element(farm, 1)).wait() == 0
    outputs = {p.parent.name[:8]: p.read_text() for p in farm.folder.glob(".swimpool/*/stdout")}
    assert outputs == {"sweep-77": "", "inner-78": "1\n"}


OTHER_PYTHON = """
import swimpool.p2p.transport.transport as transport, swimpool.settings as settings
transport.Transport.__init__.__kwdefaults__["python"] = "3.99"
settings.VERSIONS = "Python 3.99 and protocol 2"
"""
OTHER_PROTOCOL = """
import swimpool.p2p.wire as wire, swimpool.settings as settings
wire.PROTOCOL_VERSION = 99
settings.VERSIONS = settings.VERSIONS.replace("protocol 2", "protocol 99")
"""


@pytest.mark.parametrize(
    ("pretence", "named"),
    [(OTHER_PYTHON, "Python 3.99"), (OTHER_PROTOCOL, "protocol 99")],
    ids=["python", "protocol"],
)
def test_a_peer_with_other_versions_is_refused_and_the_run_goes_on(farm, pretence, named):
    python = f"Python {sys.version_info[0]}.{sys.version_info[1]}"
    farm.write(SWEEP)
    farm.write(pretence, "other/sitecustomize.py", prelude="")
    seed = farm.start().joined()
    stranger = farm.start(PYTHONPATH=farm.folder / "other")
    assert (stranger.wait(), stranger.out) == (1, "")
    assert named in stranger.err
    assert f"the run has {python} and protocol 2" in stranger.err
    farm.open("go")
    assert farm.finish() == ANSWER
    assert {note.element for note in farm.notes()} == {seed.pid}


def test_the_log_names_the_source_of_the_worker_count(farm):
    farm.write("swimpool.Pool().submit(abs, 1).result()")
    element = {**array_element(farm, 1), "SWIMPOOL_MAX_WORKERS": None, "SLURM_CPUS_PER_TASK": 1}
    peer = farm.start(**element).joined()
    assert "works with 1 worker, going by" in peer.err
    assert "SLURM_CPUS_PER_TASK" in peer.err
    assert peer.wait() == 0


@pytest.mark.parametrize("where", ["argument", "callable"])
def test_a_large_shared_value_is_hashed_and_stored_once(farm, where):
    farm.write("""
    import hashlib

    class Counting:
        total = 0

        def __init__(self, data=b"", real=hashlib.sha256):
            self.real = real()
            self.digest = self.real.digest
            self.update(data)

        def update(self, data):
            Counting.total += len(data)
            self.real.update(data)

    class Table:
        def __init__(self, data):
            self.data = data

        def __call__(self, x):
            return f(x, self)

    def f(x, table):
        note(x)
        hold("go")
        return len(table.data) + x

    table = Table(os.urandom(1 << 20) * 40)
    with swimpool.Pool() as pool:
        hashlib.sha256 = Counting
        if os.environ["WHERE"] == "argument":
            print(sum(pool.map(f, range(30), [table] * 30)))
        else:
            print(sum(pool.map(table, range(30))))
        print(Counting.total // len(table.data))
    """)
    farm.start_many(2, WHERE=where)
    farm.wait_for_notes(2)
    farm.open("go")
    assert farm.finish() == f"{30 * (40 << 20) + sum(range(30))}\n1\n"
    assert sum(path.stat().st_size for path in farm.run.glob("_swimpool/terms/*")) < 41 << 20


def test_the_run_directory_is_closed_to_others(farm):
    farm.write(SWEEP)
    farm.open("go")
    assert farm.start().wait() == 0
    inside = [farm.run, *farm.run.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in inside} == {0o700, 0o600}


def test_a_directory_that_others_can_write_is_refused(farm):
    farm.write(SWEEP)
    farm.run.mkdir()
    farm.run.chmod(0o777)
    peer = farm.start()
    assert peer.wait() == 1
    assert f"others can write to {farm.run}" in peer.err
    assert not os.listdir(farm.run)
    wait_for(lambda: not peer.processes(), "its peer process to go")


def test_a_directory_of_another_user_is_refused(tmp_path, monkeypatch):
    give_away(monkeypatch, tmp_path)
    with pytest.raises(OSError, match="belongs to another user"):
        RunDirectory(str(tmp_path), Files(print)).prepare()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SWIMPOOL_MAX_WORKERS": "many"}, "SWIMPOOL_MAX_WORKERS must be a whole number"),
        ({"SWIMPOOL_REPLICAS": "0"}, "SWIMPOOL_REPLICAS must be greater than 0"),
        ({"SWIMPOOL_IDLE_TIMEOUT": "soon"}, "must be a time such as"),
        ({"SWIMPOOL_PROGRESS": "maybe"}, "SWIMPOOL_PROGRESS must be 1 or 0"),
        ({"SWIMPOOL_JOIN": "node1"}, "lists host:port"),
        ({"SWIMPOOL_RUN": "mdns://"}, "lacks the run's name"),
        ({"SWIMPOOL_RUN": "mdns://a"}, "needs SWIMPOOL_SECRET"),
        ({"SWIMPOOL_RUN": "mdns://a", "SWIMPOOL_SECRET": "short"}, "is too short"),
        ({"SWIMPOOL_BIND": "nosuch0"}, "nosuch0"),
        ({"SWIMPOOL_RUN": "s3://bucket"}, "s3://bucket"),
        ({"SWIMPOOL_RUN": "sweep.py/run"}, "Set SWIMPOOL_RUN to a folder"),
    ],
)
def test_a_bad_setting_is_named(farm, variables, message):
    farm.write(SWEEP)
    peer = farm.start(**variables)
    assert peer.wait() == 1
    assert message in peer.err.splitlines()[-1]
