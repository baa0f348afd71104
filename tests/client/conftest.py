import contextlib

import psutil
import pytest

from tests.client.kernel import Kernel, processes_of


@pytest.fixture(autouse=True)
def marked(tmp_path, monkeypatch):
    """Peers outlive their clients, so they are found by a variable, and ended after the test."""
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
    yield
    for process in processes_of(tmp_path):
        with contextlib.suppress(psutil.Error):
            process.kill()
    for log in tmp_path.glob("**/logs/*.out"):  # pytest shows this if the test failed
        print(f"--- {log}\n{log.read_text()[-2000:]}")


@pytest.fixture
def kernel(farm):
    kernel = Kernel(farm.folder)
    yield kernel
    kernel.close()
