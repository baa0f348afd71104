"""What the simulated script asks for, and what each of its calls does when it is run."""

import enum
import math
from dataclasses import dataclass, field, replace
from random import Random

from swimpool.stealing.ids import JobId, blob_id, digest
from swimpool.stealing.ledger.entries import Blob, Job
from swimpool.stealing.resources import NO_NEEDS, Needs, Size, host_key

MAX_JOB_CALLS = 4096
DATA_COPIES = 3


def host_name(index: int) -> str:
    return f"node{index:04}.cluster.example.org"


class CallFault(enum.Enum):
    RAISES = "raises"
    HANGS = "never ends"
    CRASHES = "crashes its worker"
    CRASHES_ONCE = "crashes its first worker"
    KILLS_ELEMENT = "kills its element"
    UNLOADABLE = "has an argument that no worker can load"


@dataclass(frozen=True, slots=True)
class Workload:
    calls: int = 100
    call_s: float = 1.0  # the mean
    spread: float = 0.0  # the standard deviation over the mean; the times are log-normal
    generations: int = 1  # each is submitted when the one before it is complete
    think_s: float = 0.001  # before each generation, and before the end
    job_calls: int = MAX_JOB_CALLS
    singles: int = 0  # calls of each generation that are submitted one by one
    blob_bytes: int = 0  # of an argument that each job has to itself
    cancel_after_s: float = math.inf  # then the script cancels half of a generation's last job
    call_faults: dict[int, CallFault] = field(default_factory=dict)  # by call
    needs: Needs = NO_NEEDS
    sizes: tuple[Size, ...] = ()  # the jobs have these in turn
    data_hosts: int = 0  # each input lies on DATA_COPIES of so many hosts, and is a job of its own


class Program:
    """A workload as jobs. Calls are numbered from 0 across all of them."""

    def __init__(self, workload: Workload, rng: Random) -> None:
        self.workload = workload
        self.blobs: dict[bytes, Blob] = {}
        self.first_call: dict[JobId, int] = {}
        self.jobs: dict[JobId, Job] = {}
        self._rng = rng
        self._function = self._blob(b"def f(x): ...")
        sigma = math.sqrt(math.log1p(workload.spread**2))
        self.seconds = [
            workload.call_s * rng.lognormvariate(-(sigma**2) / 2, sigma)
            for _ in range(workload.calls)
        ]
        count = min(workload.generations, workload.calls)
        edges = [workload.calls * g // count for g in range(count + 1)]
        self.generations = [self._jobs(edges[g], edges[g + 1]) for g in range(count)]

    def calls(self, job: JobId, start: int, stop: int) -> range:
        first = self.first_call[job]
        return range(first + start, first + stop)

    def _jobs(self, start: int, stop: int) -> list[Job]:
        workload, jobs = self.workload, list[Job]()
        while start < stop:
            single = len(jobs) < workload.singles or workload.data_hosts
            count = 1 if single else min(workload.job_calls, stop - start)
            inputs = f"{start}+{count}".encode()
            blobs: tuple[bytes, ...] = (self._function,)
            if workload.blob_bytes:
                blobs += (self._blob(inputs.ljust(workload.blob_bytes)),)
            job_id = digest(self._function, inputs, b"repeat 0")
            function, needs = self._function, self._needs()
            jobs.append(Job(job_id, "f", count, function, inputs, blobs, function, needs))
            self.jobs[job_id] = jobs[-1]
            self.first_call[job_id] = start
            start += count
        return jobs

    def _needs(self) -> Needs | None:
        workload, needs = self.workload, self.workload.needs
        if workload.sizes:
            needs = replace(needs, size=workload.sizes[len(self.jobs) % len(workload.sizes)])
        if hosts := workload.data_hosts:
            indices = self._rng.sample(range(hosts), min(hosts, DATA_COPIES))
            needs = replace(needs, hosts=tuple(host_key(host_name(index)) for index in indices))
        return None if needs == NO_NEEDS else needs

    def _blob(self, data: bytes) -> bytes:
        name = blob_id(data)
        self.blobs[name] = Blob(name, data)
        return name
