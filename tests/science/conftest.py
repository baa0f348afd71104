import fcntl
import os
import pickle

import pytest


def pytest_itemcollected(item):
    """Once a test has used JAX, it warns of each fork, though an element's is followed by exec."""
    item.add_marker(pytest.mark.filterwarnings("ignore:os.fork:RuntimeWarning"))


@pytest.fixture(scope="session")
def computed_once(tmp_path_factory):
    """Gives `compute(folder)`, which only the first of pytest's processes to need it works out."""
    base = tmp_path_factory.getbasetemp()
    common = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, compute):
        with (common / f"{name}.pickle").open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.fstat(file.fileno()).st_size:
                file.write(pickle.dumps(compute(tmp_path_factory.mktemp(name))))
            file.seek(0)
            return pickle.load(file)

    return get
