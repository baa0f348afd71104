"""`multiprocessing.Pool`'s interface on a swimpool run, so that porting is one import."""

from multiprocessing import TimeoutError, cpu_count

from swimpool.multiprocessing.pool import Pool
from swimpool.multiprocessing.results import AsyncResult

__all__ = ["AsyncResult", "Pool", "TimeoutError", "cpu_count"]
