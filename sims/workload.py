"""What the simulated script asks for, and what each of its calls does when it is run."""

import enum
import math
from dataclasses import dataclass, field
from random import Random

from swimpool.stealing.entries import Blob, Job
from swimpool.stealing.names import JobId, blob_id, digest

MAX_JOB_CALLS = 4096


class Quirk(enum.Enum):
    RAISES = "raises"
    CRASHES = "crashes its worker"
    CRASHES_ONCE = "crashes its first worker"
    KILLS_ELEMENT = "kills its element"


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
    quirks: dict[int, Quirk] = field(default_factory=dict)  # by call


class Program:
    """A workload as jobs. Calls are numbered from 0 across all of them."""

    def __init__(self, workload: Workload, rng: Random) -> None:
        self.workload = workload
        self.blobs: dict[bytes, Blob] = {}
        self.first_call: dict[JobId, int] = {}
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
            count = 1 if len(jobs) < workload.singles else min(workload.job_calls, stop - start)
            inputs = f"{start}+{count}".encode()
            blobs: tuple[bytes, ...] = (self._function,)
            if workload.blob_bytes:
                blobs += (self._blob(inputs.ljust(workload.blob_bytes)),)
            job_id = digest(self._function, inputs, b"repeat 0")
            jobs.append(Job(job_id, "f", count, self._function, inputs, blobs, self._function))
            self.first_call[job_id] = start
            start += count
        return jobs

    def _blob(self, data: bytes) -> bytes:
        name = blob_id(data)
        self.blobs[name] = Blob(name, data)
        return name
