"""The protocol cores touch nothing outside themselves."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORES = ("stealing/**/*.py", "p2p/swim/**/*.py", "p2p/wire.py", "p2p/codec.py", "p2p/record.py")
IMPURE = {
    *("time", "datetime", "sched", "timeit"),
    *("socket", "ssl", "select", "selectors"),
    *("os", "pathlib", "shutil", "tempfile", "signal", "subprocess", "importlib"),
    *("threading", "_thread", "multiprocessing", "concurrent", "queue", "asyncio"),
    *("random", "secrets", "uuid"),
}
PURE_LIBRARIES = {"cachetools", "cbor2"}


def files(*patterns):
    return sorted(path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern))


def imports(source, path):
    """The full dotted name of everything that is imported, at any depth."""
    package = ".".join(("swimpool", *path.parent.parts))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_core(name):
    """A core that imports an impure module of ours is no longer pure."""
    cores = ("stealing", "p2p.swim", "p2p.wire", "p2p.codec", "p2p.record")
    return f"{name}.".startswith(tuple(f"swimpool.{core}." for core in cores))


def is_pure(name):
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names:
        return top not in IMPURE or name == "random.Random"
    return top in PURE_LIBRARIES or is_core(name)


def impurities(source, path):
    found = [name for name in imports(source, path) if not is_pure(name)]
    nodes = list(ast.walk(ast.parse(source)))
    generators = {
        n.asname or n.name for n in nodes if isinstance(n, ast.alias) and n.name == "Random"
    }
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            seeds = [ast.unparse(a) for a in (*node.args, *(k.value for k in node.keywords))]
            unseeded = node.func.id in generators and seeds in ([], ["None"])
            if unseeded or node.func.id in ("open", "__import__"):
                found.append(ast.unparse(node))
        elif (
            isinstance(node, ast.keyword)
            and node.arg == "default_factory"
            and ast.unparse(node.value) in generators
        ):
            found.append(ast.unparse(node))
    return found


@pytest.mark.parametrize("pattern", CORES)
def test_a_core_has_no_clock_socket_thread_or_global_random(pattern):
    assert files(pattern), "the core has moved, so nothing was checked"
    found = {str(path): impurities((ROOT / path).read_bytes(), path) for path in files(pattern)}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import time",
        "from time import monotonic",
        "from datetime import datetime",
        "import math, socket as s",
        "import os.path",
        "import threading",
        "import asyncio",
        "def f():\n    import trio",
        "import random",
        "from random import Random, choice",
        "from random import SystemRandom",
        "from random import Random\nRandom()",
        "from random import Random as R\nR(None)",
        "from random import Random\nrng = field(default_factory=Random)",
        "from swimpool.p2p import transport",
        "from ..p2p.transport import Transport",
        "__import__('time')",
        "open('ledger')",
    ],
)
def test_a_planted_impurity_is_caught(source):
    assert len(impurities(source, Path("stealing/planted.py"))) == 1


def test_a_seeded_generator_and_other_cores_are_allowed():
    source = "from random import Random\nfrom swimpool.p2p import wire\nimport math\nRandom(7)"
    assert impurities(source, Path("stealing/planted.py")) == []
