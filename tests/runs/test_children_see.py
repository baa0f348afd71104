"""What a child gets of its parent, and when it is computed again because of that."""

import pytest

pytestmark = pytest.mark.slow

LIB = """
import threading

SCALE, TABLE, CONFIG, LOCK = 1, [1], None, None
_is_loaded, _model = False, None

def product():
    return SCALE * TABLE[0] * (CONFIG or {"a": 1})["a"]

def set_table(table):
    global TABLE
    TABLE = table

def set_scale(scale):
    global SCALE
    SCALE = scale

def lock():
    global LOCK
    LOCK = threading.Lock()

def model():
    global _is_loaded, _model
    if not _is_loaded:
        _is_loaded, _model = True, [os.getpid()]
    return _model[0] == os.getpid()
"""
SEEN = """
import lib
K = int(sys.argv[1])

def below(depth):
    if not depth:
        return lib.product()
    return pool.submit(below, depth - 1).result()

def seen():
    children = [pool.submit(below, depth) for depth in (0, 0, 1)]
    return {{lib.product(), children[0].result(), *(each.result(60) for each in children)}}

def parent():
    {parent}
    return seen()

with swimpool.Pool() as pool:
    {script}
    print(*pool.submit(parent).result())
"""
CASES = {
    "assigned": ("pass", "lib.SCALE = K"),
    "set by the module": ("pass", "lib.set_table([K])"),
    "changed in place": ("lib.CONFIG = {'a': 9}", "seen(); lib.CONFIG['a'] = K"),
    "set back": ("lib.SCALE = 9", "lib.SCALE = 1; lib.TABLE[0] = K"),
    "left over": ("pool.submit(lib.set_scale, K).result()", "lib.set_scale(K)"),
}


def launch(farm, *arguments):
    return farm.finish([farm.start(*arguments)])


def privately(farm, text):
    farm.write(LIB, "lib.py")
    farm.write(text)
    script = farm.start(SWIMPOOL_RUN=None)
    assert script.wait() == 0
    return script


@pytest.mark.parametrize(("script", "parent"), CASES.values(), ids=CASES)
def test_descendants_see_a_modules_variables_as_the_parent_has_them(farm, script, parent):
    farm.write(LIB, "lib.py")
    farm.write(SEEN.format(script=script, parent=parent))
    assert [launch(farm, k) for k in (3, 4)] == ["3\n", "4\n"]


def test_an_earlier_calls_cache_is_not_sent_and_what_cannot_be_sent_is_named(farm):
    script = privately(
        farm,
        """
    import lib

    def parent(prepare):
        prepare()
        return pool.submit(lib.model).result(60)

    with swimpool.Pool() as pool:
        pool.submit(lib.model).result()
        print([pool.submit(parent, prepare).result() for prepare in (int, lib.lock)])
    """,
    )
    assert script.out == "[True, True]\n"
    assert "a call has changed lib.LOCK, but its value (a lock) cannot be pickled" in script.err


def test_a_childs_change_is_not_passed_on_and_children_that_are_left_are_named(farm):
    script = privately(
        farm,
        """
    import lib

    def parent():
        pool.submit(lib.set_scale, 5).result()
        seen = pool.options(timeout=60).submit(lib.product).result()
        pool.submit(time.sleep, 90)
        return seen

    with swimpool.Pool() as pool:
        print(pool.submit(parent).result())
    """,
    )
    assert script.out == "1\n"
    assert "a call has returned without waiting for its calls of sleep" in script.err


def test_the_scripts_variables_enums_and_functions_work_in_trees_and_pipelines(farm):
    farm.write("FOUND = 7", "extra/far.py")
    script = privately(
        farm,
        """
    import enum
    SCRATCH = [0]
    Colour = enum.Flag("Colour", "RED GREEN")

    class Planet(enum.Enum):
        EARTH = 6, 7

        def __init__(self, mass, radius):
            self.density = mass / radius

    def recurse(n):
        child = pool.submit(recurse, n - 1) if n else None
        SCRATCH[0] = n
        return (child.result() if child else []) + SCRATCH

    def enums():
        return pool.submit(lambda: (~Colour.RED, Planet.EARTH.density)).result(60)

    def far():
        sys.path.insert(0, "extra")
        return pool.submit(lambda: __import__("far").FOUND).result(60)

    def double(x):
        return 2 * x

    with swimpool.Pool() as pool:
        print(pool.submit(recurse, 3).result(), pool.submit(far).result())
        print(pool.submit(enums).result() == (Colour.GREEN, 6 / 7))
        print(pool.submit(lambda f: f(4), pool.submit(lambda: double)).result())
    """,
    )
    assert script.out == "[0, 1, 2, 3] 7\nTrue\n8\n"


def test_a_version_and_a_local_class_count_wherever_they_are_given(farm):
    farm.write("""
    def read():
        return open("data").read()

    def middle():
        return pool.submit(read).result()

    def top(version):
        return pool.options(version=version or sys.argv[1]).submit(middle).result()

    def fit(k):
        class Model:
            factor = k

        return Model()

    with swimpool.Pool() as pool:
        model = pool.submit(fit, sys.argv[1])
        print(pool.submit(top, None).result(), pool.submit(lambda m: m.factor, model).result())
    """)
    for text in "34":
        (farm.folder / "data").write_text(text)
        assert launch(farm, text) == f"{text} {text}\n"


def test_equal_parents_have_children_of_their_own_however_they_are_grouped(farm):
    farm.write("""
    def parent(x):
        return pool.submit(os.urandom, 8).result().hex()

    with swimpool.Pool() as pool:
        print(*pool.map(parent, [0, 1] * (len(sys.argv) - 1)), pool.submit(parent, 0).result())
    """)
    [first], second = launch(farm).split(), launch(farm, "more").split()
    assert (second[0], len(set(second))) == (first, 3)
