"""What has been set up inside a native library reaches calls, or gets a warning."""

import subprocess

import pytest

SOURCE = """
static int size = 1;
void set_size(int value) { size = value; }
int init_size(void) { return size = 5; }
int times(int a) { return a * size; }
"""
LOAD = "import ctypes, os\nlib = ctypes.CDLL(os.path.abspath('libsize.so'))\n"
SWEEP = """
with swimpool.Pool(1) as pool:
    print(times(1), pool.submit(lambda: times(1)).result())
"""


@pytest.fixture
def run(farm):
    command = ["cc", "-shared", "-fPIC", "-xc", "-o", farm.folder / "libsize.so", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)

    def run(module, script):
        farm.write(module, "size.py", prelude="")
        farm.write(script + SWEEP)
        element = farm.start(SWIMPOOL_RUN=None)
        assert element.wait() == 0
        return element.out, element.err.splitlines()

    return run


@pytest.mark.parametrize(
    ("module", "script"),
    [
        ("", "from size import lib\ndef times(a): return lib.times(a)"),
        ("times = lib.times\ndel lib", "from size import times"),
        ("ALL = {'times': lib.times}\ndel lib", "from size import ALL\ntimes = ALL['times']"),
        ("", LOAD + "import size\ntimes = lib.times"),
    ],
)
def test_a_module_sets_its_library_up_in_the_worker_too(run, module, script):
    assert run(LOAD + "lib.set_size(3)\n" + module, script) == ("3 3\n", [])


@pytest.mark.parametrize(
    "script",
    [
        LOAD + "lib.set_size(5)",
        LOAD + "lib.init_size()",
        "from size import lib\nlib.set_size(5)",
        "import size\nsize.lib.set_size(5)\nlib = size.lib",
    ],
)
def test_what_the_script_sets_in_a_library_gets_a_warning(run, script):
    output, (warning,) = run(LOAD, script + "\ntimes = lib.times")
    assert output == "5 1\n"
    assert "_size(...) changes a setting of " in warning
    assert "initializer=" in warning


def test_declaring_and_using_a_library_gets_no_warning(run):
    script = LOAD + "lib.set_size.argtypes = [ctypes.c_int]\nlib.times(2)\ntimes = lib.times"
    assert run("", script) == ("1 1\n", [])
