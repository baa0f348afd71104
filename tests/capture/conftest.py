import contextlib
import importlib
import sys
import textwrap
import types

import pytest

from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code
from swimpool.capture.errors import pack_error, unpack_error
from swimpool.capture.loader import Loader
from swimpool.capture.results import PLAIN, seal, unpack_values, value_pieces


def pack_values(items):
    return b"".join(value_pieces(items))


@contextlib.contextmanager
def main_module(module):
    before, sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        yield
    finally:
        sys.modules["__main__"] = before


class Worker:
    """A loader that cannot see the script, with what a worker does around it."""

    def __init__(self):
        self.blobs = {}
        self.loader = Loader(self.blobs)

    def load(self, block):
        self.blobs.update(block.blobs)
        with main_module(types.ModuleType("__main__")):
            return self.loader.load(block.function, block.inputs, 0, block.count)

    def run(self, *blocks):
        results = []
        for block in blocks:
            call, items = self.load(block)
            with main_module(types.ModuleType("__main__")):
                try:
                    sealed = [v if type(v) in PLAIN else seal(v)[0] for v in map(call, items)]
                    error = None
                except Exception as raised:
                    error = pack_error(raised, "the test's worker")
            if error:
                raise unpack_error(error)
            results += unpack_values(pack_values(sealed))[0]
        return results


@pytest.fixture
def worker():
    return Worker()


@pytest.fixture
def script():
    """Runs source text as a new `__main__`, and returns that module."""
    with contextlib.ExitStack() as stack:

        def run(text):
            module = types.ModuleType("__main__")
            stack.enter_context(main_module(module))
            code = compile(textwrap.dedent(text), "sweep.py", "exec", dont_inherit=True)
            exec(code, vars(module))
            return module

        yield run


@pytest.fixture
def shared():
    return Capturer(None, (), Code())


@pytest.fixture(params=["private", "shared"])
def code(request):
    return Code() if request.param == "shared" else None


@pytest.fixture
def capturer(code):
    return Capturer(None, (), code)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Writes local modules, which are unloaded afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in repr(getattr(module, "__spec__", "")):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # a loader changes it
