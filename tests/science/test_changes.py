"""No result is stale after a change of code, and no launch mixes two versions."""

import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap

import pytest

from tests.farm import wait_for

ELEMENT = {"SLURM_JOB_ID": 5, "SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 1}
SWEEP = """
{above}
import ctypes, importlib, importlib.util, os, pickle, runpy, sys
import swimpool
from probe import hold, note
{below}

def plain(x):
    note("plain")
    return x

def f(x):
    note(x)
    if x == 2:
        hold("go")
    {body}

with swimpool.Pool() as pool:
    pool.submit(plain, 1).result()
    print(*pool.map(f, [1, 2, 3]))
"""
FROM_FILE = "import json\nK = json.load(open('k.json'))"
HIDDEN_READ = (
    "import numpy\ndef _table(name): return numpy.loadtxt(name + '.txt')\nK = int(_table('k'))"
)
BY_LOCATION = """spec = importlib.util.spec_from_file_location("m", "far/m.py")
    spec.loader.exec_module(m := importlib.util.module_from_spec(spec))
    return m.K * x"""
LIBRARY = {"k.c": "int k(void) { return @; }"}
EXTENSION = """
    #include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
    PyMODINIT_FUNC PyInit_native(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "K", @);
        return module;
    }
"""
PACKAGE = {
    "site-packages/mine/__init__.py": "K = @",
    "site-packages/mine-0.1.dist-info/direct_url.json": '{"url": "file:///mine", "dir_info": {}}',
    "site-packages/mine-0.1.dist-info/RECORD": "mine/__init__.py,sha256=@,5",
}
WRAPPER = {
    "site-packages/wrapper/__init__.py": "from mine import K",
    "site-packages/wrapper-1.0.dist-info/RECORD": "wrapper/__init__.py,sha256=1,5",
}

# Each has its files, in which @ is the factor, the lines above and below swimpool, and the body.
KINDS = {
    "the script": ({}, "", "K = @", "return K * x"),
    "a module": ({"m.py": "K = @"}, "", "import m", "return m.K * x"),
    "a module's variable": ({"m.py": "K = 0"}, "", "import m; m.K = @", "return m.K * x"),
    "a variable at an import": (
        {"c.py": "K = 0", "m.py": "from c import K"},
        "",
        "import c; c.K = @; import m; c.K = 0",
        "return m.K * x",
    ),
    "a module that patches a library": (
        {"m.py": "import fractions\nfractions.Fraction.scaled = lambda self: @ * self"},
        "",
        "import fractions, m",
        "return fractions.Fraction(x).scaled()",
    ),
    "import_module": ({"m.py": "K = @"}, "", "", "return importlib.import_module('m').K * x"),
    "a path that the call extends": (
        {"far/m.py": "K = @"},
        "",
        "",
        "sys.path.append('far'); import m; return m.K * x",
    ),
    "a module that a pickle names": (
        {"m.py": "K = @"},
        "",
        "import m",
        "return pickle.loads(b'cm\\nK\\n.') * x",
    ),
    "a class that a pickle names": (
        {},
        "",
        "class State: K = @",
        "return pickle.loads(b'c__main__\\nState\\n.').K * x",
    ),
    "a module by its location": ({"far/m.py": "K = @"}, "", "", BY_LOCATION),
    "runpy": ({"far/m.py": "K = @"}, "", "", "return runpy.run_path('far/m.py')['K'] * x"),
    "exec": ({"m.py": "K = @"}, "", "", "exec(open('m.py').read(), v := {}); return v['K'] * x"),
    "a file read at import": ({"m.py": FROM_FILE, "k.json": "@"}, "", "import m", "return m.K * x"),
    "one read before swimpool": (
        {"m.py": FROM_FILE, "k.json": "@"},
        "import m",
        "",
        "return m.K * x",
    ),
    "one that only workers see read": (
        {"m.py": HIDDEN_READ, "k.txt": "@"},
        "import m",
        "",
        "return m.K * x",
    ),
    "one that a call's import reads": (
        {"m.py": FROM_FILE, "k.json": "@"},
        "",
        "",
        "import m; return m.K * x",
    ),
    "the environment": (
        {},
        "",
        "os.environ['FACTOR'] = '@'",
        "return int(os.getenv('FACTOR')) * x",
    ),
    "a variable that a module sets": (
        {"m.py": "import os\nos.environ.setdefault('FACTOR', '@')"},
        "",
        "import m",
        "return int(os.getenv('FACTOR')) * x",
    ),
    "one that it sets from a file": (
        {"m.py": "import os\nos.environ.setdefault('FACTOR', open('.env').read())", ".env": "@"},
        "",
        "import m",
        "return int(os.getenv('FACTOR')) * x",
    ),
    "pkgutil.get_data": (
        {"p/__init__.py": "import pkgutil\nK = int(pkgutil.get_data('p', 'k'))", "p/k": "@"},
        "",
        "import p",
        "return p.K * x",
    ),
    "a native library": (LIBRARY, "", "", "return ctypes.CDLL('./k.so').k() * x"),
    "a module's native library": (
        LIBRARY | {"m.py": "import ctypes\nlib = ctypes.CDLL('./k.so')"},
        "import m",
        "",
        "return m.lib.k() * x",
    ),
    "an extension module": ({"native.c": EXTENSION}, "", "import native", "return native.K * x"),
    "a reinstalled package": (PACKAGE, "", "import mine", "return mine.K * x"),
    "a package that another imports": (
        PACKAGE | WRAPPER,
        "",
        "import wrapper",
        "return wrapper.K * x",
    ),
}
CANNOT_BE_PUT_BACK = [kind for kind in KINDS if "native" in kind or "package" in kind]
CANNOT_BE_PUT_BACK += ["an extension module", "a module by its location", "runpy", "exec"]


def write(farm, kind, factor, comment=""):
    files, above, below, body = KINDS[kind]
    files = files | {"sweep.py": SWEEP.format(above=above, below=below, body=body)}
    for name, text in files.items():
        text = textwrap.dedent(text).replace("@", str(factor))
        farm.write(comment * name.endswith(".py") + text, name, prelude="")
        if name.endswith(".c"):
            assert shutil.which("cc"), "this test needs a C compiler"
            include = "-I" + sysconfig.get_path("include")
            command = ["cc", "-shared", "-fPIC", include, name, "-o", name[:-1] + "so"]
            subprocess.run(command, cwd=farm.folder, check=True)


def start(farm, *arguments, **variables):
    path = farm.folder / "site-packages"
    return farm.start(*arguments, PYTHONPATH=path, PYTHONDONTWRITEBYTECODE=1, **variables)


def finish(farm, *arguments, **variables):
    """Runs one peer to its end. Returns it, and the calls that it made."""
    before = len(farm.notes())
    peer = start(farm, *arguments, **variables)
    assert peer.wait() == 0, peer.err
    return peer, sorted(note.what for note in farm.notes()[before:])


def array(number):
    return ELEMENT | {"SLURM_JOB_ID": number, "SLURM_ARRAY_JOB_ID": number}


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_launch_recomputes_after_a_change_and_not_after_a_comment(farm, kind):
    farm.open("go")
    write(farm, kind, 2)
    assert finish(farm, **array(1))[0].out == "2 4 6\n"
    write(farm, kind, 2, comment="# a comment\n\n")
    peer, calls = finish(farm, **array(2))
    assert (peer.out, calls) == ("2 4 6\n", [])
    write(farm, kind, 3, comment="# a comment\n\n")
    peer, calls = finish(farm)  # by hand, which makes a new launch only if something has changed
    assert (peer.out, calls, "warning" in peer.err) == ("3 6 9\n", ["1", "2", "3"], False)


def test_a_change_that_is_undone_brings_the_earlier_results_back(farm):
    farm.open("go")
    for number, (factor, calls) in enumerate([(2, 4), (3, 3), (2, 0), (3, 0)]):
        write(farm, "import_module", factor)
        peer, made = finish(farm, **array(number + 1))
        assert (peer.out.split()[0], len(made)) == (str(factor), calls)
        assert ("m.py changed, so the calls" in peer.err) == (number == 1)


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_during_a_launch_neither_strands_it_nor_mixes_versions(farm, kind):
    write(farm, kind, 2)
    seed = start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    farm.wait_until_synced()
    seed.kill()
    write(farm, kind, 3)
    farm.open("go")
    peer, calls = finish(farm, **ELEMENT)
    if kind in CANNOT_BE_PUT_BACK:
        assert peer.out == "3 6 9\n"
    else:
        assert (peer.out, calls) == ("2 4 6\n", ["2", "3"])


OVERRIDE = "import os\nK = int(open('k.txt').read()) if os.path.exists('k.txt') else 2"
OPTIONAL = "K = 2\ntry:\n    from local import K\nexcept ImportError:\n    pass"


@pytest.mark.parametrize("joins", [True, False], ids=["a worker", "a new seed"])
@pytest.mark.parametrize(
    ("module", "name", "before", "after", "warning"),
    [
        (OVERRIDE, "k.txt", None, "3", "k.txt was added or changed during this launch"),
        (OVERRIDE, "k.txt", "3", None, "k.txt was removed during this launch"),
        (OPTIONAL, "local.py", None, "K = 3", "local.py was added or changed during this launch"),
        ("K = 2", "k.env", "2", "3", "variable FACTOR the same value in all elements"),
    ],
    ids=["a new file", "a removed file", "a new module", "a variable from the script's file"],
)
def test_an_edit_that_cannot_be_undone_gets_a_warning(
    farm, joins, module, name, before, after, warning
):
    farm.write(module, "m.py", prelude="")
    farm.write("2", "k.env", prelude="")
    below = "import m; os.environ['FACTOR'] = open('k.env').read()"
    farm.write(SWEEP.format(above="", below=below, body="return m.K, os.getenv('FACTOR')"))
    if before:
        farm.write(before, name, prelude="")
    seed = start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    farm.wait_until_synced()
    assert "warning" not in seed.err
    if after:
        farm.write(after, name, prelude="")
    else:
        (farm.folder / name).unlink()
    if not joins:
        seed.kill()
    late = start(farm, **ELEMENT)
    farm.wait_for_notes(4)
    farm.open("go")
    farm.finish()
    assert warning in late.err


@pytest.mark.parametrize("kind", [kind for kind in KINDS if " sets" in kind])
def test_the_workers_of_an_edited_element_get_the_launchs_variables(farm, kind):
    write(farm, kind, 2)
    start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    write(farm, kind, 3)
    late = start(farm, **ELEMENT)
    assert farm.wait_for_notes(4)[-1].element == late.pid
    farm.open("go")
    assert (farm.finish(), "warning" in late.err) == ("2 4 6\n", False)


def test_a_module_that_extends_another_library_is_neither_imported_nor_counted(farm):
    farm.open("go")
    body = "return x, 'plots' in sys.modules"
    farm.write(SWEEP.format(above="", below="import plots", body=body), prelude="")
    for number, calls in [(1, 4), (2, 0)]:
        plots = f"import atexit, csv\ncsv.register_dialect('d{number}')\natexit.register(int)"
        farm.write(plots, "plots.py", prelude="")
        peer, made = finish(farm, **array(number))
        assert ("True" in peer.out, len(made)) == (False, calls)


def test_a_script_that_rewrites_a_module_is_told_that_the_launch_keeps_the_first(farm):
    farm.write("K = 1", "m.py", prelude="")
    text = """
        with swimpool.Pool() as pool:
            open("m.py", "w").write("K = 2")
            import m
    """
    farm.write(text)
    assert "m.py has changed since this launch first read it" in finish(farm)[0].err


def test_a_comment_during_a_launch_needs_no_restart(farm):
    write(farm, "a module", 2)
    seed = start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    farm.wait_until_synced()
    seed.kill()
    write(farm, "a module", 2, comment="# a comment\n")
    farm.open("go")
    peer, calls = finish(farm, **ELEMENT)
    assert (peer.out, calls, "warning" in peer.err) == ("2 4 6\n", ["2", "3"], False)


def test_a_worker_that_finds_another_library_is_benched_by_its_name(farm):
    write(farm, "a native library", 2)
    seed = start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    write(farm, "a native library", 3)
    start(farm, **ELEMENT).says("k.so is not what it was when the launch first used it")
    farm.open("go")
    assert (seed.wait(), seed.out) == (0, "2 4 6\n")


@pytest.mark.parametrize(
    ("body", "same"),
    [
        ("return cli.K * x", False),
        ("return cli.parse() * x", False),
        ("return int(sys.argv[1]) * x", False),
        ("return other.double(x)", True),
    ],
)
def test_the_command_line_counts_only_for_calls_that_read_it(farm, body, same):
    parse = "def parse():\n    p = argparse.ArgumentParser()\n    p.add_argument('k', type=int)\n"
    parse = f"import argparse\n{parse}    return p.parse_args().k\n"
    farm.write(parse + "K = parse()" * ("cli.K" in body), "cli.py", prelude="")
    main = "def double(x): return 2 * x\nif __name__ == '__main__': parse()"
    farm.write(parse + main, "other.py", prelude="")
    farm.write(SWEEP.format(above="", below="import cli, other", body=body), prelude="")
    farm.open("go")
    assert finish(farm, 2, **array(1))[0].out == "2 4 6\n"
    assert finish(farm, 2, **array(2))[1] == []
    peer, calls = finish(farm, 3, **array(3))
    assert (peer.out, calls) == (("2 4 6\n", []) if same else ("3 6 9\n", ["1", "2", "3"]))


def test_a_restarted_seed_begins_as_its_element_did_and_can_be_evicted(farm):
    text = """
        os.chdir("data")
        os.environ["TRAIL"] = os.environ.get("TRAIL", "") + "."
        from . import helper
        with swimpool.Pool() as pool:
            note(f"{helper.NAME} {sys.argv[1:]} {os.environ['TRAIL']} {sys.warnoptions}", "script")
            hold("go")
            print(pool.submit(helper.twice, 2).result())
    """
    (farm.folder / "data").mkdir()
    farm.write("", "sim/__init__.py", prelude="")
    farm.write(text, "sim/sweep.py")
    farm.write("NAME = 'old'\ndef twice(x): return 2 * x", "sim/helper.py", prelude="")

    def element(argument):
        peer = farm.start("ignore", "-m", "sim.sweep", argument, script="-W", **ELEMENT)
        wait_for(lambda: peer.pid in {note.element for note in farm.notes("script")})
        farm.wait_until_synced()
        return peer

    element("a").kill()
    farm.write("NAME = 'new'", "sim/helper.py", prelude="")
    second = element("b")
    second.signal(signal.SIGTERM)
    assert (second.wait(), wait_for(lambda: not second.processes())) == (-signal.SIGTERM, True)
    third = element("c")
    farm.open("go")
    assert farm.finish([third]) == "4\n"
    assert farm.runs("script") == {"old ['a'] . ['ignore']": 3}
    status = farm.command("status", "run")
    assert status.wait() == 0
    assert "sim/helper.py and the command line changed" in " ".join(status.out.split())


def test_a_module_that_is_run_is_held_though_its_package_imports_swimpool_first(farm):
    farm.write("import swimpool", "sim/__init__.py", prelude="")
    text = SWEEP.format(above="", below="K = @", body="return K * x")
    farm.write(text.replace("@", "2"), "sim/sweep.py", prelude="")
    seed = start(farm, "sim.sweep", script="-m", **ELEMENT)
    farm.wait_for_notes(3)
    farm.wait_until_synced()
    seed.kill()
    farm.write(text.replace("@", "3"), "sim/sweep.py", prelude="")
    farm.open("go")
    peer, calls = finish(farm, "sim.sweep", script="-m", **ELEMENT)
    assert (peer.out, calls) == ("2 4 6\n", ["2", "3"])


def test_a_module_that_caches_a_table_as_it_is_imported_keeps_its_results(farm):
    cache = """
        import json, os
        if os.path.exists("cache.json"):
            K = json.load(open("cache.json"))
        else:
            K = 2
            with open("cache.json", "w") as file:
                json.dump(K, file)
        print("imported", file=open("imports.txt", "a"))
    """
    farm.write(cache, "m.py", prelude="")
    farm.write(SWEEP.format(above="", below="import m", body="return m.K * x"), prelude="")
    seed = start(farm, **ELEMENT)
    farm.wait_for_notes(3)
    farm.wait_until_synced()
    seed.kill()
    farm.open("go")
    peer, calls = finish(farm, **ELEMENT)
    assert (peer.out, calls, "warning" in peer.err) == ("2 4 6\n", ["2", "3"], False)


@pytest.mark.parametrize("target", ["site-packages", pytest.param("deps", marks=pytest.mark.slow)])
def test_a_package_that_pip_installs_again_counts_by_its_content(farm, target):
    farm.write('[project]\nname = "mine"\nversion = "0.1"', "source/pyproject.toml", prelude="")
    below = "import mine; assert 'swimpool' not in type(mine.__loader__).__module__  # not local"
    above = f"import sys; sys.path.append({target!r})"
    farm.write(SWEEP.format(above=above, below=below, body="return mine.K * x"), prelude="")
    farm.open("go")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--upgrade"]
    install += ["--no-build-isolation", "--no-compile", "--target", target, "./source"]
    for number, (factor, calls) in enumerate([(2, 4), (2, 0), (3, 3)], 1):
        farm.write(f"K = {factor}", "source/mine/__init__.py", prelude="")
        shutil.rmtree(farm.folder / "source/build", ignore_errors=True)
        subprocess.run(install, cwd=farm.folder, check=True)
        peer, made = finish(farm, **array(number))
        assert (peer.out.split()[0], len(made)) == (str(factor), calls)


def test_once_does_not_give_a_value_from_before_a_variable_was_changed(farm):
    farm.write("K = 0\ndef read(): return K", "m.py", prelude="")
    for number, factor in enumerate([2, 3], 1):
        farm.write(f"import m\nm.K = {factor}\nprint(swimpool.Pool().once(m.read))")
        assert finish(farm, **array(number))[0].out == f"{factor}\n"
