"""Local modules and whole scripts, mostly in processes of their own."""

import importlib.util
import os
import pickle
import subprocess
import sys
import textwrap

import pytest

from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code
from swimpool.capture.sources import syntax

PROJECT = {
    "helper.py": "def twice(x):\n    from pkg import deep\n    return deep.FACTOR * x",
    "pkg/__init__.py": "",
    "pkg/deep.py": "from .space.leaf import (  # a comment :)\n    FACTOR as FACTOR,\n)",
    "pkg/space/leaf.py": "FACTOR = 2",
    "pkg/unused.py": "",
    "plots.py": "class Style: pass",
    "stranger.py": "",
}
WORKER = """
    import pickle, sys
    from swimpool.capture import errors, loader
    block = pickle.load(open(sys.argv[1], "rb"))
    worker = loader.Loader(block.blobs)
    worker.take_over()
    call, items = worker.load(block.function, block.inputs, 0, 1)
    try:
        print(call(items[0]))
    except Exception as error:
        print(errors.error_text(errors.pack_error(error, "here")))
    print(*sorted({"trio", "cloudpickle", "numpy"} & sys.modules.keys()))
"""


def python(*arguments, cwd, seed=0):
    env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = [sys.executable, *map(textwrap.dedent, map(str, arguments))]
    done = subprocess.run(arguments, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("start", [["sweep.py"], ["-m", "sweep"]])
def test_a_scan_finds_what_the_script_may_import_and_pins_it(folder, tmp_path, start):
    sweep = """
        import json, os, helper
        # import stranger
        from swimpool.capture.code import Code
        def later(): import plots, missing
        code = Code.scan()
        pins = code.pins()
        print(*(source.module for source in pins.sources))
        open("pkg/space/leaf.py", "w").write("FACTOR = 3")
        print(*(now.module for now in Code.scan().pins().sources if now not in pins.sources))
        pins.install()
        print(helper.twice(5))
        from pkg import deep
        print(os.path.relpath(deep.__file__))
    """
    folder(PROJECT | {"sweep.py": sweep})
    assert python(*start, cwd=tmp_path).splitlines() == [
        "__main__ helper pkg pkg.deep pkg.space.leaf plots",
        "pkg.space.leaf",
        "10",
        "pkg/deep.py",
    ]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (b"try: import a.b as c\nexcept OSError:\n  def f(): from . import d", "a.b pkg pkg.d"),
        (b"# coding: latin-1\rimport caf\xe9", "caf\xe9"),
        (b"'''\nimport prose\n'''", ""),
        (b"import a\nf = (1 +\n2)\nnot parsed at all", "a"),
        (b"try:\n  import a\nexcept OSError:\n  pass", "a"),
        (b"CODE = '''\n  import a\n  a.f(\n'''\nexec(CODE + ')')", "a"),
    ],
)
def test_imports_are_found_in_statements_and_in_strings_that_may_be_run(text, names):
    assert sorted(syntax.imports_in(text, "pkg")) == names.split()


def test_a_worker_runs_the_pinned_source_even_when_the_files_are_gone(folder, tmp_path):
    sweep = """
        import dataclasses, pickle, helper
        from swimpool.capture.capturer import Capturer
        from swimpool.capture import code
        def f(x): return 10 // helper.twice(x)
        function = Capturer(None, (), code.Code.scan()).function(f)
        for x in (0, 1):
            block = dataclasses.replace(function.one((x,), {}), subject=None)
            pickle.dump(block, open(f"{x}.block", "wb"))
    """
    folder({f"project/{name}": text for name, text in (PROJECT | {"sweep.py": sweep}).items()})
    python("project/sweep.py", cwd=tmp_path)
    (tmp_path / "project").rename(tmp_path / "moved")
    assert python("-c", WORKER, "1.block", cwd=tmp_path) == "5"
    assert "return 10 // helper.twice(x)" in python("-c", WORKER, "0.block", cwd=tmp_path)


@pytest.mark.parametrize(
    ("body", "edited", "same"),
    [
        ("helper.twice(1)", "pkg/space/leaf.py", False),
        ("helper.twice(1)", "pkg/unused.py", True),
        ("helper.twice(1)", "stranger.py", True),
        ("None; import stranger", "stranger.py", False),
        ("None; from pkg import unused", "pkg/unused.py", False),
        ("None", "helper.py", True),
        ("None", "plots.py", False),  # the module of the argument's class
    ],
)
def test_keys_cover_the_local_modules_in_reach(folder, script, body, edited, same):
    folder(PROJECT)

    def keys():
        for name in [name for name in sys.modules if name.startswith(("helper", "plots", "pkg"))]:
            del sys.modules[name]
        main = script(f"import helper, plots\ndef f(style): {body}")
        block = Capturer(None, (), Code()).function(main.f).one((main.plots.Style(),), {})
        return block.function_key, block.inputs_key

    before = keys()
    folder({edited: "# import stranger; import_module\n\n" + PROJECT[edited] + "  # a comment"})
    assert keys() == before
    folder({edited: PROJECT[edited] + "\nEDITED = True"})
    assert (keys() == before) is same


def test_keys_cover_the_versions_of_packages(folder, tmp_path, monkeypatch):
    def f():
        import shortname  # noqa: F401

    keys = []
    for place, version in enumerate(["1.0", "1.0", "1.1"]):
        site = f"{place}/site-packages"
        record = f"{site}/long_name-{version}.dist-info/RECORD"
        folder({f"{site}/shortname/__init__.py": "", record: "shortname/__init__.py,,"})
        monkeypatch.syspath_prepend(tmp_path / site)
        keys.append(Capturer(None, (), Code()).function(f).one((), {}).function_key)
    assert keys[0] == keys[1] != keys[2]


def test_a_module_that_cannot_be_imported_travels_by_value(
    folder, tmp_path, monkeypatch, capturer, worker
):
    folder({"elsewhere/plugin.py": "K = 3\ndef f(x): return K * x"})
    spec = importlib.util.spec_from_file_location("plugin", tmp_path / "elsewhere/plugin.py")
    plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    block = capturer.function(lambda x: plugin.f(x)).one((2,), {})
    del sys.modules["plugin"]
    assert worker.run(block) == [6]


@pytest.mark.slow
def test_optimisers_ask_for_the_same_keys_in_every_process(tmp_path):
    text = """
        import pickle, random, sys, emcee, numpy as np, scipy.optimize, scipy.stats
        from swimpool.capture.capturer import Capturer
        from swimpool.capture import code
        np.random.seed(1)
        DATA = np.random.rand(5000)
        PRIOR = scipy.stats.norm(0, 2)
        capturer, keys = Capturer(None, (), code.Code.scan()), []
        class Pool:
            def map(self, f, xs):
                xs = list(xs)
                for block in capturer.function(f).stream([xs]):
                    keys.append((block.function_key, block.inputs_key))
                return list(map(f, xs))
        def cost(x, data): return ((data.mean() - x) ** 2).sum() - PRIOR.logpdf(x[0])
        scipy.optimize.differential_evolution(
            cost, [(0, 1)] * 2, (DATA,), maxiter=2, popsize=3, seed=1, polish=False,
            workers=Pool().map, updating="deferred",
        )
        sampler = emcee.EnsembleSampler(4, 2, lambda x, d: -cost(x, d), args=[DATA], pool=Pool())
        sampler.run_mcmc(np.random.rand(4, 2), 2)
        pickle.dump(keys, open(sys.argv[1], "wb"))
    """
    found = []
    for seed in (1, 2):
        python("-c", text, "keys", cwd=tmp_path, seed=seed)
        found.append(pickle.loads((tmp_path / "keys").read_bytes()))
    assert found[0] == found[1]
    assert len(set(found[0])) == len(found[0]) > 5
    assert len({function for function, _ in found[0]}) == 2
