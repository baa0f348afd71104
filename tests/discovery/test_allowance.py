import os
import re
import subprocess
import sys

import pytest

from swimpool.discovery.allowance import allowance, worker_count
from swimpool.discovery.schedulers import detect

MACHINE = (128, "this machine's CPUs")


@pytest.fixture(autouse=True)
def large_node(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(128)), raising=False)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def cgroup_v2(root, own, quotas, top="/"):
    mounts = (
        f"30 1 8:1 / / rw - ext4 /dev/a rw\n35 30 0:30 {top} /sys/cg rw shared:9 - cgroup2 none rw"
    )
    write(root, {"proc/self/cgroup": f"0::{own}", "proc/self/mountinfo": mounts})
    write(root, {f"sys/cg{path}/cpu.max": quota for path, quota in quotas.items()})


def job(**variables):
    return detect({"SLURM_JOB_ID": "7", **variables})


def test_a_laptop_uses_every_cpu(tmp_path):
    assert worker_count(None, root=tmp_path) == MACHINE


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [("SLURM_CPUS_ON_NODE", "1", 1), ("SLURM_JOB_CPUS_PER_NODE", "72(x2),36", 72)],
)
def test_a_job_keeps_to_its_allocation(tmp_path, name, value, count):
    assert worker_count(job(**{name: value}), root=tmp_path) == (count, f"the allocation ({name})")


@pytest.mark.parametrize("value", ["undefined", "", "0", "-2", "500"])
def test_an_allocation_that_makes_no_sense_gives_way(tmp_path, value):
    assert worker_count(job(SLURM_CPUS_ON_NODE=value), root=tmp_path) == MACHINE


def test_the_smallest_allowance_wins(tmp_path, monkeypatch):
    element = job(SLURM_CPUS_ON_NODE="8")
    cgroup_v2(tmp_path, "/job", {"/job": "600000 100000"})
    assert worker_count(element, root=tmp_path) == (6, "the cgroup quota (/sys/cg/job)")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {4, 5, 9})
    assert worker_count(element, root=tmp_path) == (3, "the CPU affinity mask")


@pytest.mark.parametrize(
    ("quota", "count"),
    [
        ("150000 100000", 2),
        ("1000 100000", 1),
        ("max 100000", 128),
        ("", 128),
        ("5 0", 128),
        ("1 2 3", 128),
    ],
)
def test_a_quota_is_rounded_up_and_garbage_is_none(tmp_path, quota, count):
    cgroup_v2(tmp_path, "/job", {"/job": quota})
    assert worker_count(None, root=tmp_path)[0] == count


def test_an_ancestor_s_quota_counts_and_a_sibling_s_does_not(tmp_path):
    quotas = {"/a/b/c": "max 10", "/a/b": "90 10", "/a": "40 10", "/a/other": "10 10"}
    cgroup_v2(tmp_path, "/a/b/c", quotas)
    assert worker_count(None, root=tmp_path) == (4, "the cgroup quota (/sys/cg/a)")


@pytest.mark.parametrize(
    ("own", "top", "folder"),
    [
        ("/", "/", ""),
        ("/docker/abc", "/docker/abc", ""),
        ("/docker/abc/inner", "/docker/abc", "/inner"),
        ("/my job/inner", r"/my\040job", "/inner"),
        ("/docker/abc", "/", ""),
        ("/../../elsewhere", "/", ""),
    ],
)
def test_a_container_finds_its_quota(tmp_path, own, top, folder):
    cgroup_v2(tmp_path, own, {folder: "30 10"}, top)
    assert worker_count(None, root=tmp_path) == (3, f"the cgroup quota (/sys/cg{folder})")


def test_cgroup_v1_is_read_from_the_cpu_controller(tmp_path):
    files = {
        "proc/self/cgroup": "4:cpu,cpuacct:/a/b\n3:cpuset:/other\n0::/",
        "proc/self/mountinfo": "37 36 0:33 / /sys/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "38 36 0:34 / /sys/cpuset rw - cgroup cgroup rw,cpuset",
    }
    for folder, quota in {"a/b": -1, "a": 200, "other": 100}.items():
        files[f"sys/cpu,cpuacct/{folder}/cpu.cfs_quota_us"] = quota
        files[f"sys/cpu,cpuacct/{folder}/cpu.cfs_period_us"] = 100
    write(tmp_path, files)
    assert worker_count(None, root=tmp_path) == (2, "the cgroup quota (/sys/cpu,cpuacct/a)")


def test_a_real_affinity_mask_is_obeyed():
    code = """
import os
from swimpool.discovery.allowance import worker_count
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(worker_count(None)[0])
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"


@pytest.mark.parametrize(
    ("variables", "mib"),
    [
        ({"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_PER_TASK": "3"}, 300),
        ({"SLURM_MEM_PER_NODE": "400", "SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "8"}, 100),
        ({"_SWIMPOOL_MEMORY": "64"}, 64),
        ({"SLURM_MEM_PER_NODE": "0"}, 512),
        ({"SLURM_MEM_PER_NODE": "undefined"}, 512),
        ({"SLURM_MEM_PER_NODE": "9000"}, 512),
    ],
)
def test_memory_is_the_smaller_of_the_allocation_and_the_cgroup_limit(tmp_path, variables, mib):
    cgroup_v2(tmp_path, "/job/step", {})
    write(tmp_path, {"sys/cg/job/memory.max": 512 << 20, "sys/cg/job/step/memory.max": "max"})
    assert allowance(job(**variables), variables, root=tmp_path).memory_bytes == mib << 20


SLURM_8 = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
ONE_RANK_HERE = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}


@pytest.mark.parametrize(
    ("variables", "cpuset", "words"),
    [
        (SLURM_8, "", "only 2 of the 8 CPUs .* above Pool"),
        (SLURM_8, "0-3,8", "only 2 of the 5 CPUs"),
        (SLURM_8 | {"OMP_PROC_BIND": "true"}, "", "Unset OMP_PROC_BIND"),
        ({"KMP_AFFINITY": "compact"}, "", "only 2 of the 128 CPUs .* Unset KMP_AFFINITY"),
        (ONE_RANK_HERE, "", "only 2 of the 128 CPUs .* --bind-to none"),
        (ONE_RANK_HERE, "4-5", None),
        (SLURM_8 | {"SLURM_CPUS_PER_TASK": "2"}, "", None),
        ({}, "", None),
    ],
)
def test_a_mask_that_leaves_granted_cpus_idle_is_reported(
    tmp_path, monkeypatch, variables, cpuset, words
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(128 if pid else 2)))
    cgroup_v2(tmp_path, "/job", {})
    write(tmp_path, {"sys/cg/job/cpuset.cpus.effective": cpuset})
    warnings = []
    assert allowance(detect(variables), variables, warnings.append, root=tmp_path).cpus == 2
    assert [bool(re.search(words, text)) for text in warnings] == [True] * bool(words)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU cannot be narrowed")
def test_status_repeats_that_an_import_has_narrowed_the_mask(farm):
    farm.write("import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "library.py")
    farm.write("import library\nwith swimpool.Pool() as pool: print(pool.submit(abs, -1).result())")
    peer = farm.start(SLURM_JOB_ID=5, SLURM_CPUS_PER_TASK=2, SWIMPOOL_MAX_WORKERS=None)
    assert farm.finish([peer]) == "1\n"
    status = farm.command("status", farm.run)
    status.wait()
    for text in (peer.err, status.out):
        assert "mask allows only 1 of the 2 CPUs" in " ".join(text.split())
