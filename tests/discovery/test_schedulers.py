import os
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swimpool.discovery.schedulers import Element, detect


def env(*lines):
    return dict(pair.split("=", 1) for line in lines for pair in line.split())


# The first four are what real schedulers set, less the variables that play no part.
SBATCH = """SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_GTIDS=0 SLURM_CPUS_ON_NODE=4
    SLURM_JOB_CPUS_PER_NODE=4 SLURM_SUBMIT_DIR=/project"""
ARRAY = f"{SBATCH} SLURM_ARRAY_JOB_ID=5 SLURM_ARRAY_TASK_ID=0"
STEP = """SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=4
    SLURM_GTIDS=0,1,2,3"""
QSUB = "JOB_ID=8 SGE_TASK_ID=undefined NSLOTS=2 NHOSTS=1 SGE_O_WORKDIR=/project"
BSUB = "LSB_JOBID=31 LSB_JOBINDEX=0 LSB_DJOB_NUMPROC=3 LS_SUBCWD=/project"
PBS = "PBS_JOBID=12.server NCPUS=2 PBS_O_WORKDIR=/project"
TORQUE = "PBS_JOBID=12.server PBS_NUM_PPN=6 PBS_O_WORKDIR=/project"
HPC_PACK = "CCP_JOBID=9 CCP_TASKID=2 CCP_TASKINSTANCEID=0 CCP_NUMCPUS=4"
OPEN_MPI = """OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2
    PMIX_NAMESPACE=77"""
MPICH = "PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2"

CASES = {
    "sbatch": (SBATCH, "slurm", None, "", 4),
    "array": (ARRAY, "slurm", "5", "0", 4),
    "srun": (f"{SBATCH} {STEP}", "slurm", "7.0", "2", 1),
    "second srun": (f"{SBATCH} {STEP} SLURM_STEP_ID=1", "slurm", "7.1", "2", 1),
    "srun in an array": (f"{ARRAY} {STEP}", "slurm", "5", "0.2", 1),
    "srun -n1": (f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1", "slurm", None, "", 4),
    "srun with PMI": (f"{SBATCH} {STEP} PMI_RANK=2 PMI_SIZE=4", "slurm", "7.0", "2", 1),
    "salloc": ("SLURM_JOB_ID=7 SLURM_JOB_CPUS_PER_NODE=72(x2),36", "slurm", None, "", 72),
    "salloc on a node": (f"{SBATCH} {STEP} SLURM_STEP_ID=4294967290", "slurm", None, "", 4),
    "sbatch from a rank": (f"{STEP} {SBATCH}", "slurm", None, "", 4),
    "qsub": (QSUB, "gridengine", None, "", 2),
    "qsub -t": (f"{QSUB} SGE_TASK_ID=6", "gridengine", "8", "6", 2),
    "qsub -t from a Slurm job": (f"{SBATCH} {QSUB} SGE_TASK_ID=6", "gridengine", "8", "6", 2),
    "bsub": (BSUB, "lsf", None, "", 3),
    "bsub array": (f"{BSUB} LSB_JOBINDEX=4", "lsf", "31", "4", 3),
    "PBS": (PBS, "pbs", None, "", 2),
    "PBS array": (f"{PBS} PBS_JOBID=12[0].server PBS_ARRAY_INDEX=0", "pbs", "12", "0", 2),
    "PBS from an array": (f"{PBS} PBS_ARRAY_ID=9[].server PBS_ARRAY_INDEX=1", "pbs", None, "", 2),
    "Torque": (TORQUE, "torque", None, "", 6),
    "Torque array": (f"{TORQUE} PBS_JOBID=12[4] PBS_ARRAYID=4", "torque", "12", "4", 6),
    "old Torque": (f"{TORQUE} PBS_JOBID=12-4.server PBS_ARRAYID=4", "torque", "12", "4", 6),
    "AWS": ("AWS_BATCH_JOB_ID=a-b", "awsbatch", None, "", None),
    "AWS array": (
        "AWS_BATCH_JOB_ID=a-b:0 AWS_BATCH_JOB_ARRAY_INDEX=0",
        "awsbatch",
        "a-b",
        "0",
        None,
    ),
    "HPC Pack": (HPC_PACK, "hpcpack", None, "", 4),
    "HPC Pack sweep": (f"{HPC_PACK} CCP_TASKINSTANCEID=3", "hpcpack", "9.2", "3", 4),
    "Open MPI": (OPEN_MPI, "mpirun", "77", "1", 64),
    "Open MPI, one rank": (f"{OPEN_MPI} OMPI_COMM_WORLD_SIZE=1", "mpirun", None, "", None),
    "Open MPI in a job": (f"{SBATCH} {OPEN_MPI}", "slurm", "77", "1", 2),
    "Open MPI's daemons by srun": (f"{SBATCH} {STEP} {OPEN_MPI}", "slurm", "77", "1", 2),
    "Open MPI in an array": (f"{ARRAY} {OPEN_MPI}", "slurm", "5", "0.1", 2),
    "MPICH": (MPICH, "mpirun", None, "1", 64),
    "MPICH in a job": (f"{SBATCH} {MPICH}", "slurm", None, "1", 2),
    "Intel MPI": (f"{MPICH} I_MPI_HYDRA_UUID=c0-ff", "mpirun", "c0-ff", "1", 64),
}


@pytest.mark.parametrize("case", CASES)
def test_an_element_knows_its_launch_label_and_share(case, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    variables, *expected = CASES[case]
    element = detect(env(variables))
    assert [element.scheduler, element.launch, element.label, element.cpus] == expected
    assert element.submit_dir == ("/project" if "/project" in variables else None)
    assert element.cpus_source in (env(variables) if element.cpus else [""])


@pytest.mark.parametrize(
    "variables",
    ["", "JOB_ID=3", "SLURM_CONF=/etc/slurm.conf SGE_ROOT=/sge", "SLURM_JOB_ID=", "CCP_NODES=1"],
)
def test_a_login_shell_is_no_job(variables):
    assert detect(env(variables)) is None


@pytest.mark.parametrize(
    ("variables", "cpus", "source"),
    [
        ("SLURM_JOB_CPUS_PER_NODE=72(x2),36 SLURM_NODEID=1", 72, "SLURM_JOB_CPUS_PER_NODE"),
        ("SLURM_JOB_CPUS_PER_NODE=72(x2),36 SLURM_NODEID=2", 36, "SLURM_JOB_CPUS_PER_NODE"),
        ("SLURM_JOB_CPUS_PER_NODE=72(x2),36 SLURM_NODEID=3", None, ""),
        ("SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=2", 2, "SLURM_CPUS_PER_TASK"),
        ("SLURM_CPUS_ON_NODE=1 SLURM_CPUS_PER_TASK=16", 1, "SLURM_CPUS_ON_NODE"),
        ("SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=undefined", 8, "SLURM_CPUS_ON_NODE"),
        ("SLURM_CPUS_ON_NODE= SLURM_CPUS_PER_TASK=0 SLURM_JOB_CPUS_PER_NODE=(x2)", None, ""),
        (f"{STEP} SLURM_CPUS_ON_NODE=2", 1, "SLURM_CPUS_ON_NODE"),
        (
            f"{STEP} SLURM_STEP_TASKS_PER_NODE=3,1 SLURM_NODEID=1 SLURM_CPUS_ON_NODE=6",
            6,
            "SLURM_CPUS_ON_NODE",
        ),
    ],
)
def test_slurm_cpus_are_this_process_s_own(variables, cpus, source):
    element = detect(env("SLURM_JOB_ID=7", variables))
    assert (element.cpus, element.cpus_source) == (cpus, source)


def test_cpus_on_other_hosts_do_not_count():
    here = os.uname().nodename
    assert detect(env(BSUB) | {"LSB_MCPU_HOSTS": f"other 8 {here} 2 "}).cpus == 2
    assert detect(env(BSUB) | {"LSB_MCPU_HOSTS": "first 8 second 2"}).cpus == 8
    assert detect(env(QSUB, "NSLOTS=12 NHOSTS=3")).cpus == 4


def test_open_mpi_launches_differ_even_in_one_namespace():
    keys = ("e91ae2fd-e5685cef", "0099b3ea-afb28778")
    launches = {
        detect(env(OPEN_MPI, f"OMPI_MCA_orte_precondition_transports={k}")).launch for k in keys
    }
    assert len(launches) == 2


def test_open_mpi_5_on_one_host_goes_by_its_server_too():
    def launches(*variables):
        servers = (f"PMIX_SERVER_URI2=77.0;tcp4://127.0.0.1:{port}" for port in (40001, 40002))
        return {detect(env(OPEN_MPI, *variables, server)).launch for server in servers}

    assert len(launches("OMPI_COMM_WORLD_LOCAL_SIZE=4")) == 2
    assert launches() == {"77"}, "on several hosts, each has a server of its own"


def test_the_end_comes_from_a_time_or_a_duration():
    assert detect(env(SBATCH)).end_time is None
    assert detect(env(SBATCH, "SLURM_JOB_END_TIME=1800000000")).end_time == 1_800_000_000
    before = time.time()
    assert before + 600 <= detect(env(TORQUE, "PBS_WALLTIME=600")).end_time <= time.time() + 600


@pytest.mark.parametrize(
    ("process", "total", "launch", "label"),
    [(0, 1, None, ""), (0, 3, "452-submit.example", "0"), (2, "x", "452-submit.example", "2")],
)
def test_htcondor_is_read_from_its_ads(tmp_path, process, total, launch, label):
    (tmp_path / "job").write_text(
        f"ClusterId = 452\nProcId = {process}\nTotalSubmitProcs = {total}\nRequestCpus = 1\n"
        f'GlobalJobId = "submit.example#452.{process}#1700000000"\nIwd = "/my project"\n'
    )
    (tmp_path / "machine").write_text("TotalCpus = 64.0\nCpus = 2\n")
    ads = {"_CONDOR_JOB_AD": f"{tmp_path}/job", "_CONDOR_MACHINE_AD": f"{tmp_path}/machine"}
    source = "_CONDOR_MACHINE_AD:Cpus"
    assert detect(ads) == Element("htcondor", launch, label, "/my project", 2, source, None)


def test_an_ad_that_is_no_ad_is_ignored(tmp_path):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    os.mkfifo(tmp_path / "pipe")
    for name in ("binary", "pipe", "absent", ".", "\0"):
        assert detect({"_CONDOR_JOB_AD": f"{tmp_path}/{name}"}) is None


def test_odd_ids_stay_distinct_and_safe_in_a_file_name():
    names = ["../a", ".._a", "a/b", "a b", "é", "\udcff", "-rf", "x" * 500, "x" * 501]
    launches = {detect(env(OPEN_MPI) | {"PMIX_NAMESPACE": name}).launch for name in names}
    assert len(launches) == len(names)
    assert all(re.fullmatch(r"\w[\w.-]{0,99}", launch, re.ASCII) for launch in launches)


GARBAGE = st.text() | st.sampled_from(["", "undefined", "0", "-1", "²", "9" * 5000, "1(x0)", "\0"])


@settings(max_examples=400)
@given(st.sampled_from(list(CASES)), st.data())
def test_garbage_never_raises(case, data):
    variables = env(CASES[case][0])
    names = st.sampled_from([*variables, "SLURM_JOB_END_TIME", "PBS_WALLTIME", "LSB_MCPU_HOSTS"])
    element = detect(variables | data.draw(st.dictionaries(names, GARBAGE, max_size=3)))
    if element is not None:
        assert element.cpus is None or element.cpus >= 1
        assert element.launch is None or re.fullmatch(r"\w[\w.-]*", element.launch, re.ASCII)
