"""What a scheduler's environment says about this process.

Variables leak into nested jobs and sites set their own, so a value that makes no sense counts as
absent. Nothing here raises, and no scheduler command is run.
"""

import os
import re
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

MAX_AD_CHARS = 1 << 20
MAX_LAUNCH_CHARS = 64
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers its batch and interactive steps from here


@dataclass(frozen=True)
class Element:
    """This process's place in a job."""

    scheduler: str
    launch: str | None  # shared by a whole array or multi-rank launch; safe in a file name
    label: str  # "index", "rank", "index.rank" or ""
    submit_dir: str | None
    cpus: int | None  # this process's own share
    cpus_source: str  # the variable that gave `cpus`, or ""
    end_time: float | None  # Unix time
    local_rank: int = 0  # its place among the ranks on this host
    local_ranks: int = 1


class Facts:
    """The environment, and HTCondor's ads under names such as "_CONDOR_JOB_AD:ProcId"."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._values = dict(environ)
        for ad in ("_CONDOR_JOB_AD", "_CONDOR_MACHINE_AD"):
            for name, value in _read_ad(environ.get(ad, "")).items():
                self._values[f"{ad}:{name}"] = value

    def text(self, name: str) -> str:
        return self._values.get(name, "").strip() if name else ""

    def match(self, name: str, pattern: str) -> str | None:
        """The first group of a pattern that matches the whole value."""
        found = re.fullmatch(pattern, self.text(name), re.ASCII)
        return found[1] if found else None

    def number(self, name: str) -> int | None:
        digits = self.match(name, r"(\d{1,18})")
        return None if digits is None else int(digits)

    def count(self, name: str) -> int:
        return self.number(name) or 0

    def joined(self, *names: str) -> str | None:
        """Several numbers as one id, if all are there."""
        numbers = [self.number(name) for name in names]
        return None if None in numbers else ".".join(map(str, numbers))

    def folder(self, name: str) -> str | None:
        path = self._values.get(name, "")
        return path if os.path.isabs(path) and "\0" not in path else None


def _read_ad(path: str) -> dict[str, str]:
    try:
        if not os.path.isfile(path):
            return {}
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            lines = file.read(MAX_AD_CHARS).split("\n")
    except OSError:
        return {}
    pairs = (line.partition("=") for line in lines)
    return {name.strip(): value.strip().strip('"') for name, _, value in pairs}


_Counter: TypeAlias = Callable[[Facts, str], int]  # reads one variable; 0 if it does not tell


def _on_this_node(facts: Facts, name: str) -> int:
    """This node's entry in a Slurm list such as "72(x2),36"."""
    node = facts.count("SLURM_NODEID")
    for entry in facts.text(name).split(","):
        found = re.fullmatch(r"(\d{1,9})(?:\(x(\d{1,9})\))?", entry, re.ASCII)
        if not found:
            break
        node -= int(found[2] or 1)
        if node < 0:
            return int(found[1])
    return 0


def _on_this_host(facts: Facts, name: str) -> int:
    """This host's entry in an LSF list such as "a 4 b 2". A job starts on the first host."""
    entries = re.findall(r"(\S+) (\d{1,9})(?!\S)", facts.text(name), re.ASCII)
    here = os.uname().nodename.partition(".")[0]
    own = [entry for entry in entries if entry[0].partition(".")[0] == here] or entries
    return int(own[0][1]) if own else 0


def _slots_per_host(facts: Facts, name: str) -> int:
    return facts.count(name) // (facts.count("NHOSTS") or 1)


def _in_srun_step(facts: Facts) -> bool:
    step = facts.number("SLURM_STEP_ID")
    if step is None or step >= FIRST_SPECIAL_STEP:
        return False
    # `srun -n4 --pty bash` is one person's shell. What it starts inherits the variable, but has
    # no terminal.
    if facts.text("SLURM_PTY_PORT") and (os.isatty(0) or os.isatty(2)):
        return False
    # A batch job that was submitted from a step inherits all but the list of this node's tasks.
    alone = facts.text("SLURM_GTIDS") == "0"
    return not (alone and _on_this_node(facts, "SLURM_STEP_TASKS_PER_NODE") > 1)


def _condor_cluster(facts: Facts) -> str | None:
    cluster = facts.joined("_CONDOR_JOB_AD:ClusterId")
    several = (
        facts.count("_CONDOR_JOB_AD:TotalSubmitProcs") > 1
        or facts.count("_CONDOR_JOB_AD:ProcId") > 0
    )
    if cluster is None or not several:
        return None
    # Each submit host counts its own clusters.
    host = facts.match("_CONDOR_JOB_AD:GlobalJobId", r"(?:[^#@]*@)?([^#]+)#.*")
    return f"{cluster}-{host}" if host else cluster


def _open_mpi_job(facts: Facts) -> str | None:
    # The namespace repeats: up to version 4 only 16 bits of it vary, and from 5 on it is mpirun's
    # host and pid, which are the same in each container. Version 4 has a random key as well. In
    # version 5 each host's PMIx server has a random port, which serves if there is only one host.
    namespace = facts.text("PMIX_NAMESPACE")
    key = facts.text("OMPI_MCA_orte_precondition_transports")
    if not key and facts.count("OMPI_COMM_WORLD_LOCAL_SIZE") == facts.count("OMPI_COMM_WORLD_SIZE"):
        key = facts.text("PMIX_SERVER_URI2")
    # The key is not for others' eyes, so only a checksum goes into the name.
    return f"{namespace or 'mpi'}-{_checksum(key)}" if key else namespace or None


@dataclass(frozen=True)
class _Row:
    """How one scheduler, or one starter of ranks, describes a process."""

    name: str
    present: Callable[[Facts], object]
    index: str
    launch: Callable[[Facts], str | None]  # asked only if there is an index
    first_index: int = 0
    submit_dirs: tuple[str, ...] = ()
    node_cpus: tuple[tuple[str, _Counter], ...] = ()  # the first that is set; ranks divide it
    task_cpus: str = ""
    end_time: str = ""
    duration_s: str = ""
    ranks: str = ""  # only a starter of ranks has this: their number
    local_ranks: tuple[str, _Counter] = ("", Facts.count)
    local_rank: str = ""


# Where variables of several rows are set, an array beats a plain job, and then the earlier row
# wins. mpirun comes before srun, because it starts its own daemons with srun.
_TABLE = (
    _Row(
        "htcondor",
        present=lambda f: f.text("_CONDOR_JOB_AD:ClusterId"),
        index="_CONDOR_JOB_AD:ProcId",
        launch=_condor_cluster,
        submit_dirs=("_CONDOR_JOB_AD:OrigIwd", "_CONDOR_JOB_AD:Iwd"),
        node_cpus=(
            ("_CONDOR_MACHINE_AD:Cpus", Facts.count),
            ("_CONDOR_JOB_AD:RequestCpus", Facts.count),
        ),
    ),
    _Row(
        "slurm",
        present=lambda f: f.count("SLURM_JOB_ID") or f.count("SLURM_ARRAY_JOB_ID"),
        index="SLURM_ARRAY_TASK_ID",
        launch=lambda f: f.joined("SLURM_ARRAY_JOB_ID"),
        submit_dirs=("SLURM_SUBMIT_DIR",),
        node_cpus=(
            ("SLURM_CPUS_ON_NODE", Facts.count),
            ("SLURM_JOB_CPUS_PER_NODE", _on_this_node),
        ),
        task_cpus="SLURM_CPUS_PER_TASK",
        end_time="SLURM_JOB_END_TIME",
    ),
    _Row(
        "gridengine",
        present=lambda f: f.count("JOB_ID") and f.text("SGE_TASK_ID"),
        index="SGE_TASK_ID",
        launch=lambda f: f.joined("JOB_ID"),
        first_index=1,
        submit_dirs=("SGE_O_WORKDIR",),
        node_cpus=(("NSLOTS", _slots_per_host),),
    ),
    _Row(
        "lsf",
        present=lambda f: f.count("LSB_JOBID"),
        index="LSB_JOBINDEX",
        launch=lambda f: f.joined("LSB_JOBID"),
        first_index=1,
        submit_dirs=("LS_SUBCWD",),
        node_cpus=(("LSB_MCPU_HOSTS", _on_this_host), ("LSB_DJOB_NUMPROC", Facts.count)),
    ),
    _Row(
        "torque",
        present=lambda f: f.text("PBS_JOBID") and (f.text("PBS_NUM_PPN") or f.text("PBS_ARRAYID")),
        index="PBS_ARRAYID",
        launch=lambda f: f.match("PBS_JOBID", r"(\d+)(?:\[\d+\]|-\d+)(?:\..*)?"),
        submit_dirs=("PBS_O_WORKDIR",),
        node_cpus=(("PBS_NUM_PPN", Facts.count),),
        duration_s="PBS_WALLTIME",
    ),
    _Row(
        "pbs",
        present=lambda f: f.text("PBS_JOBID"),
        index="PBS_ARRAY_INDEX",
        # PBS_ARRAY_ID says the same, but a plain job can inherit that one.
        launch=lambda f: f.match("PBS_JOBID", r"(\d+)\[\d+\](?:\..*)?"),
        submit_dirs=("PBS_O_WORKDIR",),
        node_cpus=(("NCPUS", Facts.count),),
    ),
    _Row(
        "awsbatch",
        present=lambda f: f.text("AWS_BATCH_JOB_ID"),
        index="AWS_BATCH_JOB_ARRAY_INDEX",
        launch=lambda f: f.match("AWS_BATCH_JOB_ID", r"(.+):\d+"),
    ),
    _Row(
        "hpcpack",
        present=lambda f: f.count("CCP_JOBID"),
        index="CCP_TASKINSTANCEID",
        launch=lambda f: f.joined("CCP_JOBID", "CCP_TASKID"),
        first_index=1,
        submit_dirs=("CCP_WORKDIR",),
        node_cpus=(("CCP_NUMCPUS", Facts.count),),
    ),
    _Row(
        "mpirun",  # Open MPI
        present=lambda f: f.count("OMPI_COMM_WORLD_SIZE"),
        index="OMPI_COMM_WORLD_RANK",
        launch=_open_mpi_job,
        ranks="OMPI_COMM_WORLD_SIZE",
        local_ranks=("OMPI_COMM_WORLD_LOCAL_SIZE", Facts.count),
        local_rank="OMPI_COMM_WORLD_LOCAL_RANK",
    ),
    _Row(
        "mpirun",  # MPICH and its relatives, of which only Intel's names the launch
        present=lambda f: f.count("PMI_SIZE"),
        index="PMI_RANK",
        launch=lambda f: f.text("I_MPI_HYDRA_UUID") or None,
        ranks="PMI_SIZE",
        local_ranks=("MPI_LOCALNRANKS", Facts.count),
        local_rank="MPI_LOCALRANKID",
    ),
    _Row(
        "slurm",  # srun
        present=_in_srun_step,
        index="SLURM_PROCID",
        launch=lambda f: f.joined("SLURM_JOB_ID", "SLURM_STEP_ID"),
        ranks="SLURM_STEP_NUM_TASKS",
        local_ranks=("SLURM_STEP_TASKS_PER_NODE", _on_this_node),
        local_rank="SLURM_LOCALID",
    ),
)
INDEX_VARIABLES = tuple(row.index for row in _TABLE)


def detect(environ: Mapping[str, str]) -> Element | None:
    """Describe the job that a process with this environment is in, if it is in one."""
    facts = Facts(environ)
    rows = [row for row in _TABLE if row.present(facts)]
    if not rows:
        return None
    arrays = [row for row in rows if not row.ranks and _launch(row, facts)][:1]
    starters = [row for row in rows if facts.count(row.ranks) > 1]
    job = (arrays or rows)[0]
    launches = (_launch(row, facts) for row in arrays + starters)
    indices = (facts.number(row.index) for row in arrays + starters[:1])
    cpus, cpus_source = _own_cpus(job, starters, facts)
    local_rank, local_ranks = _place_on_host(starters, facts)
    return Element(
        scheduler=job.name,
        launch=next(filter(None, launches), None),
        label=".".join(str(index) for index in indices if index is not None),
        submit_dir=next(filter(None, map(facts.folder, job.submit_dirs)), None),
        cpus=cpus,
        cpus_source=cpus_source,
        end_time=_end_time(job, facts),
        local_rank=local_rank,
        local_ranks=local_ranks,
    )


def _launch(row: _Row, facts: Facts) -> str | None:
    index = facts.number(row.index)
    name = None if index is None or index < row.first_index else row.launch(facts)
    if not name:
        return None
    safe = re.sub(r"^\W|[^\w.-]", "_", name, flags=re.ASCII)[:MAX_LAUNCH_CHARS]
    return name if safe == name else f"{safe}-{_checksum(name)}"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def _first_count(sources: list[tuple[str, _Counter]], facts: Facts) -> tuple[int, str]:
    counts = ((read(facts, name), name) for name, read in sources)
    return next((found for found in counts if found[0]), (0, ""))


def _own_cpus(job: _Row, starters: list[_Row], facts: Facts) -> tuple[int | None, str]:
    ranks, ranks_source = _first_count([row.local_ranks for row in starters], facts)
    node, node_source = _first_count(list(job.node_cpus), facts)
    if not node and ranks:  # with no allocation, the ranks divide the machine
        node, node_source = os.cpu_count() or 1, ranks_source
    share = max(1, node // (ranks or 1)) if node else 0
    task = facts.count(job.task_cpus)
    if task and (not share or task <= share):
        return task, job.task_cpus
    return share or None, node_source


def _place_on_host(starters: list[_Row], facts: Facts) -> tuple[int, int]:
    for row in starters:
        rank, (ranks, _) = facts.number(row.local_rank), _first_count([row.local_ranks], facts)
        if rank is not None and rank < ranks:
            return rank, ranks
    return 0, 1


def _end_time(job: _Row, facts: Facts) -> float | None:
    if end := facts.count(job.end_time):
        return float(end)
    # The job began a little earlier than now, so this errs on the late side.
    duration_s = facts.count(job.duration_s)
    return time.time() + duration_s if duration_s else None
