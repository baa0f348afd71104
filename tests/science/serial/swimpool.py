"""Stands in for swimpool, and makes each call in the script's own process, there and then."""

from concurrent.futures import Executor, Future
from pathlib import Path


class Pool(Executor):
    def submit(self, fn, /, *args, **kwargs):
        future = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    def joblib(self):
        return "sequential"

    def output(self, name):
        return Path(name)
