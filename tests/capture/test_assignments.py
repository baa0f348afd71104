"""A script that sets a local module's variable is told that workers will not see it."""

import sys
import textwrap

import pytest

from swimpool.capture.state import assignments

MODULES = {
    "config.py": """
        import os
        size = 8
        sizes: list = [1, 2]
        verbose = False
        home = os.path.abspath(".")
        calls = 0
        CACHE = {}
        model = None

        def area(): return size ** 2
        def load():
            global model
            model = model or object()
            return model
        def update(**settings): globals().update(settings)

        class Grid:
            @property
            def cells(self): return size
    """,
    "layered.py": "SCALE = 5\nfrom physics.units import *",
    "grown.py": "STEPS = [1]\nSTEPS.append(2)",
    "physics/__init__.py": "",
    "physics/units.py": "SCALE = 1.0",
    "physics/solver.py": "from . import units\ndef solve(x): return x * units.SCALE",
}
PRELUDE = """
import functools, numpy, config, config as cfg, physics.solver, layered, grown
from swimpool.capture.calls import Capturer
def send(f):
    pool = Capturer(None, (), None)
    pool.call(f, (), {}, None), pool.function(f)
"""


@pytest.fixture
def warned(folder, script, tmp_path, monkeypatch, capsys):
    """Runs a script, and returns the variables of which it was warned."""
    monkeypatch.setattr(assignments, "_told", set())

    def run(text):
        text = f"__file__ = {str(tmp_path / 'sweep.py')!r}{PRELUDE}{textwrap.dedent(text)}"
        folder(MODULES | {"sweep.py": text})
        script(text)
        return [line.split()[5].rstrip(",") for line in capsys.readouterr().err.splitlines()]

    return run


@pytest.mark.parametrize(
    ("assignment", "function"),
    [
        ("config.size = 64", "lambda: config.size"),
        ("cfg.size *= 2", "config.area"),
        ("config.size = numpy.ones(2)", "functools.partial(lambda: cfg.area())"),
        ("config.size = 64", "functools.partial(lambda grid: grid.cells, config.Grid())"),
        ("config.size = 64", "functools.cache(config.area)"),
        ("config.sizes = [numpy.ones(2), 2]", "lambda: config.sizes"),
        ("physics.units.SCALE = 2", "physics.solver.solve"),
        ("physics.units.SCALE = 2", "lambda: physics.solver.solve(1)"),
    ],
)
def test_an_assignment_that_a_call_would_miss_gets_one_warning(warned, assignment, function):
    name = assignment.split()[0].replace("cfg", "config")
    assert warned(f"{assignment}\nsend({function})\nsend({function})") == [name]


def test_a_function_may_import_the_module_itself(warned):
    text = """
        def f():
            from config import size
            return size
        config.size = 64
        send(f)
    """
    assert warned(text) == ["config.size"]


@pytest.mark.parametrize("key", ["size", "home"])
def test_an_assignment_between_two_submits_is_noticed(warned, key):
    text = f"""
        pool, f = Capturer(None, (), None), lambda: config.{key}
        for value in (config.{key}, config.{key}, 5):
            config.{key} = value
            pool.call(f, (), {{}}, None)
    """
    assert warned(text) == [f"config.{key}"]


HARMLESS = {
    "the same value": "config.sizes = [1, 2]\nsend(lambda: config.sizes)",
    "a branch not taken": "if False:\n    config.size = 1\nsend(config.area)",
    "a computed value": "if False:\n    config.home = 1\nsend(lambda: config.home)",
    "an overridden default": "if False:\n    layered.SCALE = 1\nsend(lambda: layered.SCALE)",
    "an extended default": "if False:\n    grown.STEPS = 1\nsend(lambda: grown.STEPS)",
    "not read by the call": "config.verbose = True\nsend(config.area)",
    "another object's attribute": "config.size = 1\nsend(lambda: numpy.ones(2).size)",
    "a cache": "config.CACHE = {}\nconfig.CACHE[1] = 2\nsend(lambda: config.CACHE)",
    "the module's own state": "config.model = None\nconfig.load()\nsend(config.load)",
    "a counter": "def f():\n    config.calls += 1\nf()\nsend(f)",
    "set by the call": "def f():\n    config.size = 3\n    return config.area()\nf()\nsend(f)",
    "set by name": "config.size = 1\nsend(lambda: config.update(size=1) or config.area())",
    "an initializer": """
        def init():
            config.size = 64
        init()
        Capturer(init, (), None).function(config.area)
    """,
}


@pytest.mark.parametrize("case", HARMLESS)
def test_there_is_no_false_alarm(warned, case):
    assert warned(HARMLESS[case]) == []


def test_a_script_without_a_file_is_not_watched(script):
    script("")
    assert assignments.Assignments.of_script() is None


@pytest.mark.parametrize("shared", [False, True])
def test_a_real_pool_warns_on_stderr(farm, shared):
    farm.write("size = 8", "config.py", prelude="")
    path = farm.write("""
        import config
        config.size = 64
        with swimpool.Pool(1) as pool:
            print(*pool.map(lambda x: x * config.size, [1, 2]))
    """)
    script = farm.start() if shared else farm.spawn(sys.executable, path)
    assert (script.wait(), script.out) == (0, "8 16\n")
    assert script.err.count("the script has set config.size") == 1
