"""A farm for the benchmarks, which have no fixtures."""

import contextlib
import tempfile
from pathlib import Path

from tests.farm import Farm, wait_for


@contextlib.contextmanager
def scratch_farm():
    """Shows its elements' logs only after a failure."""
    with tempfile.TemporaryDirectory(prefix="swimpool-bench-") as folder:
        farm = Farm(Path(folder))
        try:
            yield farm
        except BaseException:
            farm.clean_up()
            raise
        farm.kill_all()
        wait_for(lambda: not any(e.processes() for e in farm.elements), "all processes to go")
