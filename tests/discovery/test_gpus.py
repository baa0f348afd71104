"""Which GPUs a peer takes for its own. The devices are empty files."""

import os
import shlex

import pytest

from swimpool.discovery.gpus import find_gpus
from swimpool.discovery.schedulers import detect

SLURM = "SLURM_JOB_ID=7"
QSUB = "JOB_ID=8 SGE_TASK_ID=1"
AWS = "AWS_BATCH_JOB_ID=a-b"
RANK = "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1"
UUID = "GPU-8a1f03bc-77d2"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def find(tmp_path, warnings):
    def find(line, devices):
        (tmp_path / "dev").mkdir(exist_ok=True)
        for name in (*range(3, 3 + devices), "ctl", "-uvm"):
            (tmp_path / f"dev/nvidia{name}").touch()
        environ = dict(pair.split("=", 1) for pair in shlex.split(line))
        return find_gpus(detect(environ), environ, tmp_path, warnings.append)

    return find


@pytest.mark.parametrize(
    ("line", "devices", "gpus"),
    [
        ("", 2, "0 1"),
        (SLURM, 2, ""),
        (f"{SLURM} NVIDIA_VISIBLE_DEVICES=all", 2, ""),
        (f"{SLURM} CUDA_VISIBLE_DEVICES='0, 2,0'", 4, "0 2"),
        (f"{SLURM} CUDA_VISIBLE_DEVICES={UUID}", 4, UUID),
        *((f"CUDA_VISIBLE_DEVICES={none}", 2, "") for none in ("", "-1", "NoDevFiles")),
        (f"{QSUB} SGE_HGR_gpu='gpu1 gpu3'", 4, "1 3"),
        (f"{QSUB} SGE_HGR_gpu_card='2 2 2' SGE_HGR_gpu_mem=8 SGE_HGR_licence=1", 4, "2"),
        (f"{QSUB} SGE_HGR_NVIDIA_GPUS={UUID}", 4, UUID),
        (f"{QSUB} SGE_HGR_gpu='left right'", 2, "0 1"),
        (f"{QSUB} SGE_HGR_gpu=gpu3 CUDA_VISIBLE_DEVICES=2", 4, "2"),
        (f"{QSUB} SGE_HGR_licence=1", 4, ""),
        ("PBS_JOBID=1 _SWIMPOOL_GPUS=2", 2, "0 1"),
        (f"{AWS} NVIDIA_VISIBLE_DEVICES=5,7", 2, "0 1"),
        (f"{AWS} NVIDIA_VISIBLE_DEVICES={UUID}", 4, UUID),  # a privileged container
        (f"{AWS} NVIDIA_VISIBLE_DEVICES=void", 1, "0"),
        (f"{AWS} NVIDIA_VISIBLE_DEVICES=all", 0, ""),
        (RANK, 4, "1 3"),
        (RANK, 1, ""),
        (f"{RANK} CUDA_VISIBLE_DEVICES=0,1", 2, "1"),
        (f"{RANK} CUDA_VISIBLE_DEVICES=2,3", 4, "2 3"),  # from a wrapper for each rank
        (f"{RANK} {SLURM}", 4, ""),
        (f"{RANK} {SLURM} SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=2,3", 4, "3"),
        ("PMI_SIZE=2 MPI_LOCALNRANKS=2 MPI_LOCALRANKID=0", 2, "0"),
    ],
)
def test_a_peer_finds_its_own_gpus_and_no_others(find, warnings, line, devices, gpus):
    assert find(line, devices) == (tuple(gpus.split()), "CUDA_VISIBLE_DEVICES")
    assert not warnings


def test_a_job_that_is_confined_to_its_device_knows_it_as_0(find, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path.endswith("nvidia5"))
    assert find(f"{QSUB} SGE_HGR_gpu=gpu2", 4)[0] == ("0",)


@pytest.mark.parametrize("line", ["_SWIMPOOL_GPUS=1", "SGE_HGR_gpu=left", "SGE_HGR_gpu=1.000000"])
def test_a_gpu_that_was_granted_but_not_named_is_reported(find, warnings, line):
    assert find(f"{QSUB} {line}", 4)[0] == ()
    [warning] = warnings
    assert "set CUDA_VISIBLE_DEVICES" in warning


def test_a_host_with_amd_devices_goes_by_their_variable(find, tmp_path):
    both = f"{SLURM} CUDA_VISIBLE_DEVICES=0,1 ROCR_VISIBLE_DEVICES=4,5"
    assert find(both, 0) == (("0", "1"), "CUDA_VISIBLE_DEVICES")
    (tmp_path / "dev/kfd").touch()
    assert find(both, 0) == (("4", "5"), "ROCR_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    "variables",
    [
        {"JOB_ID": 8, "SGE_TASK_ID": 1, "SGE_HGR_gpu": "gpu63"},
        {"AWS_BATCH_JOB_ID": "a-b", "NVIDIA_VISIBLE_DEVICES": "63"},
    ],
)
def test_a_call_that_needs_a_gpu_runs_on_the_granted_one(farm, variables):
    farm.write("""
    with swimpool.Pool() as pool:
        print(pool.options(gpus=1).submit(os.getenv, "CUDA_VISIBLE_DEVICES").result())
    """)
    peer = farm.start(CUDA_VISIBLE_DEVICES=None, **variables)
    assert farm.finish([peer]) in ("63\n", "0\n")  # 0 if this machine has just one


def test_a_private_pool_keeps_its_gpu_though_ranks_outnumber_them(farm):
    farm.write("print(swimpool.Pool(1, run=False).options(gpus=1).submit(abs, -1).result())")
    rank = dict(pair.split("=") for pair in RANK.split())
    script = farm.start(CUDA_VISIBLE_DEVICES=0, SLURM_GPUS_ON_NODE=1, **rank)
    assert (script.wait(), script.out) == (0, "1\n")
