"""Every element runs the code above `Pool()`. That must neither lose a result nor go unremarked."""

import json
import linecache
import os
import subprocess
import sys
import textwrap

import pytest

from swimpool.discovery.schedulers import INDEX_VARIABLES
from swimpool.script.preamble import ELEMENT_VARIABLES, route
from tests.runs.test_start import array_element

WRITER = """
import model
note(sys.argv[1:], "above")
if "--read" in sys.argv:
    print(len(list(swimpool.results())))
    sys.exit()
with open("results.csv", "w") as out, swimpool.Pool() as pool:
    print(*pool.map(abs, [-1, -2]), file=out)
"""
PARSED = """\
import argparse, pathlib
parser = argparse.ArgumentParser()
parser.add_argument("out", type=pathlib.Path)
args = parser.parse_args(["done.csv"])
"""
EMPTIES = "results.csv for writing above Pool()"


def status(farm, *run):
    command = farm.command("status", "--json", *run)
    command.wait()
    return json.loads(command.out)


def passes_import(farm, *arguments, **variables):
    before = len(farm.notes("above"))
    element = farm.start(*arguments, **variables)
    assert element.wait() == 0, element.err
    return len(farm.notes("above")) > before


@pytest.fixture
def writer(farm):
    farm.write("SCALE = 1", "model.py", prelude="")
    farm.write(WRITER)
    return farm


@pytest.mark.slow
def test_only_elements_of_the_ended_launch_leave_at_import(writer):
    farm, element = writer, array_element(writer, 2)
    seed = farm.start(**array_element(farm, 1))
    assert seed.wait() == 0
    assert seed.err.count(EMPTIES) == 2
    assert [EMPTIES in warning for warning in status(farm)["warnings"]] == [True]

    assert not passes_import(farm, **element)
    assert "the run has finished already" in farm.elements[-1].err
    farm.write(WRITER + "print('edited while elements were queued')")
    assert not passes_import(farm, **element)

    [run] = (farm.folder / ".swimpool").iterdir()
    named = element | {"SWIMPOOL_RUN": run}
    assert passes_import(farm, "--read", **named)
    assert farm.elements[-1].out == "2\n"
    farm.write("note(len(list(swimpool.results())), 'above')", "plot.py")
    assert passes_import(farm, script="plot.py", **named)
    assert farm.command("status", **named).wait() == 0
    assert farm.elements[-1].out.startswith("finished")
    assert (farm.folder / "results.csv").read_text() == "1 2\n"

    assert passes_import(farm, **named, _SWIMPOOL_TAKEN=f"{run}\n77")  # a peer's child
    assert passes_import(farm, **named | {"SLURM_ARRAY_JOB_ID": 78})
    for other in ("False", "'another'"):
        farm.write(WRITER.replace("Pool()", f"Pool(run={other})"))
        assert passes_import(farm, **named)
    assert (farm.folder / "another/stdout").exists()
    assert not passes_import(farm, **named)  # by now that run has ended too


def test_by_hand_a_script_leaves_at_import_unless_it_would_be_a_new_launch(writer):
    farm = writer
    assert passes_import(farm)
    assert not passes_import(farm)
    assert (farm.folder / "results.csv").read_text() == "1 2\n"
    farm.write("SCALE = 2", "model.py", prelude="")
    assert passes_import(farm)
    assert farm.elements[-1].term
    assert not passes_import(farm)


def test_by_hand_another_name_of_the_same_python_leaves_at_import_too(writer):
    farm = writer
    assert passes_import(farm)
    other = "python3" if os.path.basename(sys.executable) == "python" else "python"
    python = os.path.join(os.path.dirname(sys.executable), other)
    assert farm.spawn(python, "sweep.py", SWIMPOOL_RUN=farm.run).wait() == 0
    assert (farm.folder / "results.csv").read_text() == "1 2\n"


def test_by_hand_a_script_that_leaves_only_at_pool_names_the_file_that_it_has_emptied(writer):
    farm = writer
    assert passes_import(farm)
    assert passes_import(farm, PYTHONPATH=farm.folder / "elsewhere")
    assert "the run has finished already" in farm.elements[-1].err
    assert EMPTIES in farm.elements[-1].err


def test_an_element_of_a_failed_launch_leaves_even_while_the_next_is_at_work(farm):
    farm.write("""
    note("here", "above")
    with swimpool.Pool() as pool:
        assert os.environ["SLURM_ARRAY_JOB_ID"] == "78", "bad input"
        hold("go")
    """)
    old, new = (array_element(farm, 1, job) | {"SWIMPOOL_RUN": farm.run} for job in (77, 78))
    assert farm.start(**old).wait() == 1
    assert not passes_import(farm, **old)
    assert "has failed: the script raised AssertionError: bad input" in farm.elements[-1].err
    farm.start(**new).joined()
    assert not passes_import(farm, **old)
    assert "launch has ended" in farm.elements[-1].err


def test_a_module_whose_package_imports_swimpool_leaves_there(farm):
    farm.write("note('here', 'above')", "study/__init__.py")
    farm.write("swimpool.Pool()", "study/sweep.py")
    for index in (1, 2):
        passed = passes_import(farm, "study.sweep", script="-m", **array_element(farm, index))
        assert passed == (index == 1)


def test_outside_an_element_the_import_loads_nothing_for_this():
    code = "import sys; sys.argv = ['sweep.py']; import swimpool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [name for name in loaded if "preamble." in name or "discovery" in name]
    assert {name.partition(":")[0] for name in INDEX_VARIABLES} <= set(ELEMENT_VARIABLES)


def at_pool(source, look):
    """Runs a script whose `Pool()` only calls `look` with the steps that have led there."""

    def pool(*_, **__):
        frames, frame = [], sys._getframe(1)
        while frame.f_code is not at_pool.__code__:
            frames += [frame] * (frame.f_globals["__name__"] == "__main__")
            frame = frame.f_back
        found.append(look(route.steps_of(frames)))

    found, source = [], "import os, sys\n" + textwrap.dedent(source)
    linecache.cache["<sweep>"] = (0, None, source.splitlines(keepends=True), "<sweep>")
    exec(compile(source, "<sweep>", "exec"), {"__name__": "__main__", "Pool": pool})
    return found[0]


@pytest.mark.parametrize(
    ("source", "is_certain"),
    [
        ("Pool(os.cpu_count() or 2, run='here')", True),
        ("def main():\n  Pool()\n  return 0\nif __name__ == '__main__': main()", True),
        ("mode = sys.argv[0]\nif mode == 'plot': sys.exit()\nif mode != 'x': Pool()", True),
        ("if not os.path.exists('.'): sys.exit('no input')\nfor _ in 'a': Pool()", True),
        ("Pool(run=os.getenv('WHERE'))", False),
        ("Pool(**{})", False),
        ("if not os.path.exists('done.csv'): Pool()", False),
        ("mode = os.getenv('MODE')\nNone if mode == 'plot' else Pool()", False),
        ("if os.getenv('PLOT'): raise SystemExit\nPool()", False),
        ("if __name__ == '__main__':\n  if os.getenv('PLOT'): sys.exit(0)\n  Pool()", False),
        ("def main():\n  if os.getenv('PLOT'): return\n  Pool()\nmain()", False),
        ("try: open('done.csv')\nexcept OSError: Pool()", False),
        (PARSED + "if args.out: Pool()", True),
        (PARSED + "if not args.out.exists(): Pool()", False),
        ("args = os.environ\nif 'PLOT' not in args: Pool()", False),
        ("os.getenv('PLOT') and sys.exit()\nPool()", False),
        ("for _ in range(2): Pool()", True),
        ("todo = {'a'} - set(os.listdir())\nfor _ in todo: Pool()", False),
        ("while not os.path.exists('done.csv'):\n  Pool()\n  break", False),
        ("def plot():\n  if os.getenv('PLOT'): sys.exit()\nplot()\nPool()", False),
        ("def main():\n  Pool()\n  if os.getenv('X'): sys.exit()\nmain()", True),
        ("if sys.argv:\n  for _ in 'a':\n    if os.getenv('PLOT'): sys.exit()\nPool()", False),
        ("import joblib\njoblib.Memory().cache(lambda: Pool())()", False),
        ("import click\nclick.command()(lambda: Pool())([], standalone_mode=False)", True),
    ],
)
def test_a_script_that_may_choose_to_read_or_to_run_elsewhere_is_not_ended(source, is_certain):
    assert at_pool(source, route.is_certain) == is_certain


@pytest.mark.parametrize(
    ("source", "reads"),
    [
        ("i = os.getenv('INDEX')\nprint(Pool([i]))", True),
        ("i = int(os.getenv('INDEX', 0))\nprint(f'element {i}')\nPool()", False),
        ("def index(): return os.getenv('INDEX')\ndef main(): Pool(index())\nmain()", True),
        ("def f(x): return os.getenv('INDEX')\nPool(f)", False),
        ("print(os.getenv('INDEX'))\nin_job = 'INDEX' in os.environ\nPool()", False),
    ],
)
def test_an_index_that_is_only_shown_or_read_in_calls_does_not_count(source, reads):
    used = at_pool(source, lambda steps: route.texts_used(steps[0].tree, steps[0].scope))
    assert ("INDEX" in used) == reads


def test_only_files_that_another_element_would_empty_are_named(farm):
    farm.write("""
    import logging, sqlite3, tempfile
    index, job = os.environ["SLURM_ARRAY_TASK_ID"], os.environ["SLURM_JOB_ID"]
    emptied = [open("a.bin", "wb"), open("b.txt", "w+"), open("c.bin", "w+b")]
    kept = [open("log", "a"), open("old", "r+b"), open("old", "r+"), open("new", "x"), open("old")]
    own = [open(f"{name}.txt", "w") for name in (f"part{index}", job, os.getpid())]
    temporary = [tempfile.TemporaryFile(), tempfile.NamedTemporaryFile("w", dir=".")]
    logging.basicConfig(filename="sweep.log")
    database = sqlite3.connect("db")
    database.execute("create table t (x)")
    with swimpool.Pool() as pool:
        below = open("below.txt", "w")
    """)
    farm.write("", "old", prelude="")
    os.utime(farm.folder / "old", (0, 0))
    seed = farm.start(**array_element(farm, 3))
    assert seed.wait() == 0
    names = ", ".join(str(farm.folder / name) for name in ("a.bin", "b.txt", "c.bin"))
    assert f"the script opens {names} for writing" in seed.err


def test_an_array_may_run_one_script_with_different_arguments_unremarked(farm):
    farm.write("""
    swimpool.Pool().submit(int, os.environ["SLURM_ARRAY_TASK_ID"])
    """)
    elements = [farm.start(f"--T={index}", **array_element(farm, index)) for index in (1, 2)]
    assert [element.wait() for element in elements] == [0, 0]
    assert not [element.err for element in elements if "warning" in element.err]


def test_an_element_whose_arguments_were_never_run_says_so(farm):
    farm.write("note('here', 'above'); swimpool.Pool()")
    for index, name in enumerate(("input1.dat", "input2.dat", "input1.dat"), 1):
        variables = array_element(farm, index) | {"SWIMPOOL_RUN": farm.run}
        assert passes_import(farm, name, f"/scratch/{1000 + index}", **variables) == (index < 3)
    told = "not run with this element's arguments (input2.dat /scratch/1002), but only with"
    assert told in farm.elements[1].err
    [group] = status(farm)["elements"]
    assert (group["elements"], told in group["cause"]) == (["2"], True)
