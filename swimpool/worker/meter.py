"""Measures the CPU time and peak memory of a worker's calls, with the programs that they run."""

import contextlib
import resource
from time import perf_counter

from swimpool.ipc.worker_messages import Used
from swimpool.process import peak_bytes

LEAST_S = 0.01  # less work than this is counted with the next, to keep quick calls quick


class Meter:
    def __init__(self) -> None:
        self._began = self._worked_s = self._cpu_s = 0.0
        self._childs_peak_bytes = 0
        self._is_new = True

    def begin(self) -> None:
        """Call before a chunk, and `end` after it."""
        if self._is_new:
            self._cpu_s = _cpu_s()
        self._began = perf_counter()

    def end(self) -> Used | None:
        self._worked_s += perf_counter() - self._began
        if self._worked_s < LEAST_S and not self._is_new:
            return None
        # The kernel keeps only the largest of all children so far. It counts a child that was not
        # given memory of its own as large as this process.
        ours, childs = peak_bytes(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
        has_grown = childs > max(self._childs_peak_bytes, ours)
        used = Used(self._worked_s, (cpu_s := _cpu_s()) - self._cpu_s, ours + childs * has_grown)
        self._worked_s, self._cpu_s, self._childs_peak_bytes = 0.0, cpu_s, childs
        self._is_new = False
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", 0) as file:
            file.write(b"5")  # the peak begins anew
        return used


def _cpu_s() -> float:
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)
