"""What a job array asked its scheduler for, as far as an element's environment tells."""

from collections.abc import Mapping

from swimpool.discovery.schedulers import Element, Facts

_QUEUES = {
    "slurm": "SLURM_JOB_PARTITION",
    "gridengine": "QUEUE",
    "lsf": "LSB_QUEUE",
    "pbs": "PBS_O_QUEUE",
    "torque": "PBS_O_QUEUE",
    "htcondor": "",
}


def launch_options(element: Element, environ: Mapping[str, str]) -> list[str]:
    """The options with which `swimpool launch` submits an array like this element's."""
    if element.scheduler not in _QUEUES:
        return []
    facts = Facts(environ)
    found: list[tuple[str, object]] = [
        ("--on", element.scheduler),
        ("-n", _count(element.scheduler, facts)),
        ("--cpus", element.cpus),
        ("--queue", facts.text(_QUEUES[element.scheduler])),
    ]
    if element.scheduler == "slurm":
        per_cpu_mib = facts.count("SLURM_MEM_PER_CPU") * (element.cpus or 1)
        memory_mib = facts.count("SLURM_MEM_PER_NODE") or per_cpu_mib
        began, ends = facts.count("SLURM_JOB_START_TIME"), facts.count("SLURM_JOB_END_TIME")
        account, qos = facts.text("SLURM_JOB_ACCOUNT"), facts.text("SLURM_JOB_QOS")
        found += [
            ("--gpus", facts.count("SLURM_GPUS_ON_NODE")),
            ("--memory", memory_mib and f"{memory_mib}M"),
            ("--time", 0 < began < ends and f"{ends - began}s"),
            ("--option", account and f"--account={account}"),
            ("--option", qos and f"--qos={qos}"),
        ]
    elif element.scheduler == "torque" and (time_s := facts.count("PBS_WALLTIME")):
        found.append(("--time", f"{time_s}s"))
    return [word for option, value in found if value for word in (option, str(value))]


def _count(scheduler: str, facts: Facts) -> int:
    if scheduler == "gridengine":
        first, last = facts.count("SGE_TASK_FIRST"), facts.count("SGE_TASK_LAST")
        return len(range(first, last + 1, facts.count("SGE_TASK_STEPSIZE") or 1))
    if scheduler == "htcondor":
        return facts.count("_CONDOR_JOB_AD:TotalSubmitProcs")
    return facts.count("SLURM_ARRAY_TASK_COUNT") if scheduler == "slurm" else 0
