"""A call sees what the script has changed in its process and in its local modules."""

import sys
import textwrap

import pytest

MODULES = {
    "config.py": """
        import argparse, dataclasses, enum, functools, os, threading, types
        import numpy

        size = 8
        STEPS = [1, 2]
        CFG = {"k": 1, "pid": os.getpid(), "lock": threading.Lock(), "solver": {"tol": 0.1}}
        ORDER = {"a": 1, "b": 2}
        TAGS = {"a"}
        TABLE = numpy.zeros(100_000)
        args = argparse.Namespace(rate=1)
        pid = os.getpid()
        connection = None
        unread = 0
        REGISTRY = {}

        class Base:
            scale = 1
        class Model(Base):
            def run(self): return self.scale * size
        @dataclasses.dataclass
        class Settings:
            tries: int = 3
        settings = Settings()

        def area(): return size ** 2
        def load(**more): CFG.update(more)
        def update(**more): globals().update(more)
        def total(steps=STEPS): return sum(steps)
        def helper(): return "original"
        def helped(): return helper()
        def connect():
            global connection
            connection = threading.Lock()
        def register(function):
            REGISTRY[function.__name__] = function
            return function
        def counter():
            count = 0
            def bump(by=0):
                nonlocal count
                count += by
                return count
            return bump
        bump = counter()
        @functools.cache
        def cached(x): return size * x
    """,
    "model.py": """
        import config
        from config import CFG
        GRID = list(range(config.size))
        def f(): return CFG["k"], CFG["solver"]["tol"]
        def late():
            import lazy
            return lazy.read()
    """,
    "lazy.py": "import config\nK = 1\ndef read(): return K, config.size",
    "plugin.py": "import config\n@config.register\ndef cubic(x): return x ** 3",
    "setup_run.py": "import config\nconfig.size = 3",
    "device.py": """
        import os, config
        config.CFG["device"] = os.getpid()
        def f(): return config.CFG
    """,
    "physics/__init__.py": "",
    "physics/units.py": "SCALE = 1.0",
    "physics/solver.py": "from . import units\ndef solve(x=1): return x * units.SCALE",
    "noise.py": """
        import time, numpy
        DATA, GRID, BEGAN = numpy.random.rand(9), numpy.linspace(0, 1, 99_999), time.time()
        def f(): return DATA.sum() + GRID.sum()
    """,
    "cli.py": "import sys\nWORDS = sys.argv[1:]\ndef f(): return WORDS",
    "third.py": "import decimal\nTHIRD = decimal.Decimal(1) / 3\ndef f(): return THIRD, THIRD / 7",
    "precise.py": """
        import decimal
        decimal.getcontext().prec = 40
        def f(): return decimal.Decimal(2).sqrt()
    """,
    "nested.py": "import derived",
    "derived.py": "import model\nTOL = model.f()",
    "app/__init__.py": """
        import swimpool
        from . import options
        options.LEVELS["pid"] = __import__("os").getpid()
        __scale = 1
        def load(**more): options.LEVELS.update(more)
        def f(): return __scale, options.LEVELS["k"]
    """,
    "app/options.py": "LEVELS = {'k': 1}",
    "filled/__init__.py": "import os\nfrom . import table\ntable.PID = os.getpid()",
    "filled/table.py": "PID = 0",
    "kinds.py": """
        import functools
        @functools.singledispatch
        def kind(x): return "any"
        def use_math():
            global backend
            import math as backend
        def pi(): return backend.pi
    """,
    "whole_numbers.py": "import kinds\nkinds.kind.register(int, lambda x: 'whole')",
    "replaced.py": """
        import sys, types
        sys.modules[__name__] = types.ModuleType(__name__)
        vars(sys.modules[__name__]).update(globals(), size=1)
    """,
    "codec.py": """
        import codecs
        def _install():
            codecs.register(lambda name: codecs.lookup("utf-16") if name == "wide" else None)
        _install()
    """,
    "patches.py": "import fractions\nfractions.Fraction.half = lambda self: self / 2",
    "waits.py": "import config\nconfig.began.set()\nconfig.changed.wait()",
    "changes.py": "import config\nconfig.began.wait()\nconfig.size = 3\nconfig.changed.set()",
    "odd.py": """
        import importlib.util, sys, weakref
        class Proxy:
            def __call__(self): pass
            def __getattribute__(self, name): raise RuntimeError(name)
        class Options:
            def __getattr__(self, name): raise KeyError(name)
        class Unhashable(type):
            def __eq__(self, other): raise RuntimeError
        proxy, options, instance = Proxy(), Options(), Unhashable("Odd", (), {})()
        dead = weakref.proxy(lambda: None)
        spec = importlib.util.find_spec("broken")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        spec.loader.exec_module(lazy := importlib.util.module_from_spec(spec))
        globals()[1] = 2
        def f(): return getattr(1, "real")
    """,
    "broken.py": "raise ImportError",
}
CHECK = """
def check(f, *args):
    got = pool.submit(f, *args).result()
    assert repr(got) == repr(f(*args)), (got, f(*args))
    print("same")
"""


@pytest.fixture
def run(farm):
    for name, text in MODULES.items():
        farm.write(text, name, prelude="")

    def run(above, below, *, shared=False, pool="swimpool.Pool(1)"):
        text = f"import os, sys\n{above}\n{CHECK}\npool = {pool}\n{textwrap.dedent(below)}"
        farm.write(text, prelude="")
        script = farm.start("x") if shared else farm.spawn(sys.executable, "sweep.py", "x")
        assert script.wait() == 0, script.err
        return script

    return run


# Each is checked before the change and after it.
CHANGES = """
config.size = 64                          | config.area
config.update(size=5)                     | lambda: config.size
config.size = numpy.ones(2)               | config.area
config.size = 7                           | config.Model().run
config.size = 11                          | lambda: getattr(config, "si" + "ze")
config.size = 12                          | model.late
config.Base.scale = 2                     | lambda: config.Model().run()
config.load(k=5)                          | model.f
config.CFG["solver"]["tol"] = 1e-9        | model.f
del config.CFG["solver"]                  | lambda: sorted(config.CFG)
config.ORDER["a"] = config.ORDER.pop("a") | lambda: config.ORDER
config.STEPS.append(3)                    | config.total
config.STEPS[0] = 10                      | lambda: config.STEPS
config.TAGS.add("b")                      | lambda: sorted(config.TAGS)
config.TABLE[12345] = 1                   | lambda: config.TABLE.sum()
config.args.rate = 2                      | lambda: config.args
config.settings.tries = 9                 | lambda: config.settings
config.helper = lambda: N                 | config.helped
config.ORDER["c"] = config.ORDER.pop("a") | lambda: config.ORDER
config.total.__defaults__ = ([7],)        | config.total
config.bump(4)                            | config.bump
config.new = 1                            | lambda: getattr(config, "new", None)
physics.units.SCALE = 2.0                 | physics.solver.solve
physics.units.SCALE = 3.0                 | lambda: physics.solver.solve(2)
os.environ["MODE"] = "fast"               | lambda: os.environ.get("MODE")
del os.environ["MODE"]                    | lambda: os.environ.get("MODE")
sys.argv.append("y")                      | lambda: sys.argv[1:]
os.chdir("physics")                       | os.getcwd
"""


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("imports", ["swimpool, {}", "{}, swimpool"])
def test_a_call_sees_each_change_that_the_script_has_made(run, imports, shared):
    rows = [[cell.strip() for cell in row.split("|")] for row in CHANGES.strip().splitlines()]
    steps = [f"f = {f}; check(f); before = repr(f()); {change}; check(f)" for change, f in rows]
    below = "".join(f"{step}; assert repr(f()) != before\n" for step in steps)
    above = "import " + imports.format("functools, numpy, config, model, physics.solver")
    script = run(f"{above}\nN = 5", below, shared=shared)
    assert (script.out.count("same"), "warning" in script.err) == (2 * len(rows), False)


CASES = {
    "a change that is taken back": (
        "import swimpool, config",
        "for config.size in (64, 8, 64): check(config.area)",
    ),
    "a wrapped function": ("import swimpool, config", "config.size = 3; check(config.cached, 2)"),
    "a module that only an argument leads to": (
        "import swimpool, config",
        "config.size = 3; check(lambda m: m.run(), config.Model())",
    ),
    "a module that only a handle leads to": (
        "import swimpool, config",
        "config.size = 3; m = pool.put(config.Model())\n"
        "assert pool.submit(lambda m: m.run(), m).result() == 3; print('same')",
    ),
    "a dict that the script and the module share": (
        "import swimpool, config; from config import ORDER",
        "def f(x):\n    ORDER['a'] = x\n    return config.ORDER\ncheck(f, 7)",
    ),
    "a change before an import": (
        "import swimpool, config; config.size = 2; import model; config.size = 5",
        "check(lambda: (model.GRID, config.size))",
    ),
    "a change after an import": (
        "import swimpool, config, model; config.size = 2",
        "check(lambda: (model.GRID, config.size))",
    ),
    "a precision before an import": (
        "import swimpool, decimal; decimal.getcontext().prec = 5; import third",
        "decimal.getcontext().prec = 50; check(third.f)",
    ),
    "a precision after an import": (
        "import swimpool, decimal, third; decimal.getcontext().prec = 50",
        "check(third.f)",
    ),
    "a module's precision that the script takes back": (
        "import swimpool, decimal, precise; decimal.getcontext().prec = 28",
        "check(precise.f)",
    ),
    "a module that the call imports": (
        "import swimpool, model, lazy; lazy.K = 2",
        "check(model.late)",
    ),
    "a call's own assignment and a later import": (
        "import swimpool, config, model, lazy; config.size = 2",
        "def f():\n    config.size = 3\n    return model.late()\ncheck(f)",
    ),
    "a plug-in": ("import swimpool, config, plugin", "check(lambda: config.REGISTRY['cubic'](2))"),
    "a plug-in before swimpool": (
        "import config, plugin, swimpool",
        "check(lambda: config.REGISTRY['cubic'](2))",
    ),
    "a module that sets up others": (
        "import swimpool, setup_run, model",
        "check(lambda: model.GRID)",
    ),
    "one that does so before swimpool": (
        "import setup_run, config, swimpool",
        "check(config.area)",
    ),
    "an assignment before swimpool": (
        "import config; config.size = 2; config.settings.tries = 1; import swimpool",
        "check(lambda: (config.area(), config.settings))",
    ),
    "a call before swimpool": (
        "import config; from config import STEPS as S; S.append(5); import swimpool",
        "check(lambda: config.STEPS)",
    ),
    "a change that a nested import reads through another module": (
        "import swimpool, config, model; config.CFG['k'] = 2; import nested, derived",
        "check(lambda: derived.TOL)",
    ),
    "a package that imports swimpool": (
        "import app; app.__scale = 2; app.load(k=3); import swimpool",
        "check(app.f)",
    ),
    "what a package does to its own modules": (
        "import swimpool, filled",
        "assert pool.submit(lambda: filled.table.PID == os.getpid()).result(); print('same')",
    ),
    "a module in a zip file": (
        "import swimpool, zipfile\n"
        "with zipfile.ZipFile('z.zip', 'w') as file: file.writestr('zipped.py', 'size = 1')\n"
        "sys.path.append('z.zip'); import zipped; zipped.size = 2",
        "check(lambda: zipped.size)",
    ),
    "a module that replaces itself": (
        "import swimpool, replaced; replaced.size = 2",
        "check(lambda: replaced.size)",
    ),
    "cases of singledispatch": (
        "import swimpool, kinds, whole_numbers",
        "check(kinds.kind, 1); kinds.kind.register(str, lambda x: 'text'); check(kinds.kind, '')",
    ),
    "a late import into a variable": (
        "import swimpool, kinds; kinds.use_math()",
        "check(kinds.pi)",
    ),
    "a codec": ("import codec, swimpool", "check(lambda: 'a'.encode('wide'))"),
    "a patched library": (
        "import swimpool, fractions, patches",
        "check(lambda x: x.half(), fractions.Fraction(1))",
    ),
    "imports in two threads": (
        "import swimpool, config, threading\n"
        "config.began, config.changed = threading.Event(), threading.Event()\n"
        "other = threading.Thread(target=__import__, args=['changes']); other.start()\n"
        "import waits; other.join()",
        "check(config.area)",
    ),
    "objects that defy a look": ("import swimpool, odd, config", "check(odd.f)"),
    "a module that reads the command line": ("import cli, swimpool", "check(cli.f)"),
    "a command line that is replaced for an import": (
        "import swimpool; sys.argv[1:] = ['y']; import cli; sys.argv[1:] = ['z']",
        "check(cli.f)",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_call_returns_what_it_would_in_the_script(run, case):
    script = run(*CASES[case])
    assert "same" in script.out and script.err == ""


def test_a_private_run_keeps_the_code_that_the_script_has_and_follows_a_reload(run):
    below = """
        import importlib
        open("physics/units.py", "w").write("SCALE = 2.0")
        check(physics.solver.solve)
        importlib.reload(physics.units)
        check(physics.solver.solve)
        print(physics.solver.solve())
    """
    assert run("import swimpool, physics.solver", below).out == "same\nsame\n2.0\n"


@pytest.mark.parametrize("imports", ["swimpool, config, device", "config, device, swimpool"])
def test_what_imports_compute_from_the_host_stays_the_workers_own(run, imports):
    below = """
        config.load(k=5)
        os.environ.update(TMPDIR="/nowhere", OMP_NUM_THREADS="7", CUDA_VISIBLE_DEVICES="3")
        def f():
            own = {config.pid, device.f()["pid"], device.f()["device"], os.getpid()}
            names = "TMPDIR", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"
            return len(own), config.CFG["k"], {"/nowhere", "7", "3"} & set(map(os.getenv, names))
        print(*pool.submit(f).result())
    """
    script = run(f"import {imports}", below)
    assert (script.out, script.err) == ("1 5 set()\n", "")


def test_what_the_initializer_sets_wins(run):
    above = textwrap.dedent("""
        import decimal, swimpool, config
        config.size = config.args.rate = 2
        def init():
            config.size = 2
            config.load(k="worker's", seen=config.args.rate)
            decimal.getcontext().prec = 9
            os.environ["MODE"] = "worker's"
    """)
    below = """
        config.size = config.args.rate = config.CFG["k"] = decimal.getcontext().prec = 3
        config.CFG["solver"] = os.environ["MODE"] = "script's"
        def f():
            found = [config.CFG[key] for key in ("k", "seen", "solver")]
            found += decimal.getcontext().prec, os.environ["MODE"]
            return config.size, config.args.rate, *found
        print(*pool.submit(f).result())
    """
    script = run(above, below, pool="swimpool.Pool(1, initializer=init)")
    assert (script.out, script.err) == ("2 3 worker's 2 script's 9 worker's\n", "")


def test_a_change_that_cannot_be_sent_gets_one_warning_that_names_it(run):
    below = """
        config.connect()
        config.unread = config.connection
        check(config.area)
        for _ in range(2):
            print(pool.submit(lambda: config.connection).result())
    """
    script = run("import swimpool, config", below)
    assert script.out == "same\nNone\nNone\n"
    (warning,) = script.err.splitlines()
    assert "config.connection" in warning and "initializer=" in warning


def test_a_table_that_each_import_draws_anew_gets_a_warning(run):
    script = run(
        "import swimpool, noise",
        "list(pool.map(lambda _: noise.f(), range(9)))",
        pool="swimpool.Pool(2)",
    )
    (warning,) = script.err.splitlines()
    assert "noise.DATA is not the same in a worker" in warning


def test_a_change_that_a_sampled_check_has_missed_is_told(run):
    below = """
        from swimpool.capture.state import comparing
        comparing.FULL_CHECKS_S = comparing.FULL_CHECKS_SHARE = 0
        config.TABLE[12345] = 1
        pool.submit(lambda: config.TABLE.sum())
        pool.shutdown()
    """
    assert "has changed a part of config.TABLE" in run("import swimpool, config", below).err


def test_a_folder_that_a_worker_lacks_gets_a_warning(run):
    below = """
        pool.submit(__import__("time").sleep, 0).result()
        os.mkdir("gone"); os.chdir("gone"); function = pool._backend._capturer.function(abs)
        os.chdir(".."); os.rmdir("gone")
        pool._backend._capturer.function = lambda *_, **__: function
        print(*pool.map(abs, [-1]))
    """
    script = run("import swimpool", below)
    assert (script.out, "gone, which workers on" in script.err) == ("1\n", True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_inside_a_call_finds_the_scripts_definitions(run, method):
    below = f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore")
        class Point:
            def __init__(self, x): self.x = x
        def area(point): return Point(point.x * config.size)
        def f():
            with multiprocessing.get_context({method!r}).Pool(1) as inner:
                return [point.x for point in inner.map(area, [Point(1), Point(2)])], __file__[-8:]
        config.size = 5
        print(*pool.submit(f).result())
    """
    assert run("import swimpool, config", below).out == "[5, 10] sweep.py\n"


def test_a_call_can_unpickle_a_class_of_the_scripts_that_it_does_not_name(run):
    below = """
        import pickle
        K = 3
        class State:
            def value(self): return K
        def f(data):
            state = pickle.loads(data)
            return state.value(), pickle.loads(pickle.dumps(state)).value(), type(state)
        check(f, pickle.dumps(State()))
    """
    assert run("import swimpool", below).out == "same\n"


def test_the_work_of_importing_a_package_grows_with_its_size(farm, run):
    for number in range(50):
        text = f"from . import part{number - 1}" if number else "TABLE = {}"
        farm.write(text + "\nimport large.part0", f"large/part{number}.py", prelude="")
    farm.write("from . import part49", "large/__init__.py", prelude="")
    below = """
        from swimpool.capture.state.comparing import Comparison
        looks, look = [], Comparison.changes
        Comparison.changes = lambda *args: looks.append(1) or look(*args)
        import large
        for number in range(50):
            open(f"flat{number}.py", "w").close()
            __import__("importlib").invalidate_caches()
            __import__(f"flat{number}")
        print(len(looks))
    """
    assert int(run("import swimpool", below).out) <= 2 * 100
