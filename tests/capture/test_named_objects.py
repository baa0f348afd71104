"""Objects of the script's whose `__reduce__` returns a name."""

import pickle

import cachetools
import pytest

from swimpool.capture.calls import call_keys
from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code
from swimpool.capture.pickling.values import dump_value
from tests.capture.conftest import main_module

needs_wrapper_objects = pytest.mark.skipif(
    type(cachetools.cached({})(len)).__name__ == "function",
    reason="this cachetools wraps in plain functions",
)

CACHED = """
    import cachetools, cachetools.func, threading
    from cachetools import cached
    SHARED = cachetools.LRUCache(99)

    @{}
    def g(n: int): return n if n < 2 else g(n - 1) + g(n - 2)

    def f(h): return g(60), h is g, g
"""
DECORATORS = [
    "cached(cache={})",
    "cached(SHARED)",
    "cached(cachetools.LFUCache(99), lock=threading.Lock(), info=True)",
    "cached(cachetools.TLRUCache(99, lambda k, v, t: t + 99), condition=threading.Condition())",
    "cachetools.func.ttl_cache(None)",
    "cachetools.func.rr_cache",
]


def key(function):
    return Capturer(None, (), Code()).function(function).one((), {}).function_key


@needs_wrapper_objects
@pytest.mark.parametrize("decorator", DECORATORS)
def test_a_cached_function_travels(script, capturer, worker, decorator):
    main = script(CACHED.format(decorator))
    assert worker.run(capturer.function(main.f).one((main.g,), {})) == [main.f(main.g)]
    assert worker.run(capturer.function(main.g).one((10,), {})) == [55]
    assert worker.run(capturer.function(lambda h: h(10)).one((main.g,), {})) == [55]


@needs_wrapper_objects
@pytest.mark.parametrize("decorator", DECORATORS)
def test_its_code_counts(script, decorator):
    text = CACHED.format(decorator)
    before = key(script(text).f)
    assert key(script(text).f) == before
    assert key(script(text.replace("n < 2", "n < 3")).f) != before


@needs_wrapper_objects
def test_a_cache_that_was_filled_by_hand_travels_and_counts(script, capturer, worker):
    text = CACHED.format("cached({(0,): 2})")
    main = script(text)
    assert worker.run(capturer.function(main.g).one((5,), {})) == [11]
    assert key(main.f) != key(script(text.replace(": 2}", ": 3}")).f)


@needs_wrapper_objects
def test_the_code_of_a_cached_argument_counts(script):
    def argument_key(text):
        g = script(text).g
        return call_keys(Capturer(None, (), Code()).function(id).one((g,), {}).inputs)

    text = CACHED.format("cached({})")
    assert argument_key(text) == argument_key(text) != argument_key(text.replace("< 2", "< 3"))


@needs_wrapper_objects
@pytest.mark.parametrize("names", ["g, CACHE", "CACHE, g"])
@pytest.mark.parametrize("entries", [1, 20000])
def test_a_cache_that_the_code_names_is_the_functions_own(script, capturer, worker, names, entries):
    main = script(f"""
        import cachetools
        CACHE = {{}}
        @cachetools.cached(CACHE)
        def g(n): return n
        def f():
            {names}
            return g.cache is CACHE, len(CACHE)
        for n in range({entries}): g(n)
    """)
    assert worker.run(capturer.function(main.f).one((), {})) == [(True, entries)]


@needs_wrapper_objects
def test_cached_closures_and_methods(script, capturer, worker):
    main = script("""
        import cachetools, math
        def scaler(by):
            @cachetools.cached({})
            def scale(x): return by * x
            return scale
        double, root = scaler(2), cachetools.cached({})(math.sqrt)

        class Model:
            def __init__(self): self.cache = {}
            @cachetools.cached({})
            def slow(self, x): return x + 1
            @cachetools.cachedmethod(lambda self: self.cache)
            def slower(self, x): return x + USED.slow(x)
        USED = Model()
        USED.slower(1)

        def f(m): return double(4), root(9), m.slow(1), m.slower(2), Model.slower(USED, 3)
    """)
    blocks = [capturer.function(main.f).one((each,), {}) for each in (main.Model(), main.USED)]
    assert worker.run(*blocks) == [(8, 3.0, 2, 5, 7)] * 2
    (triple,) = worker.run(capturer.function(main.scaler).one((3,), {}))
    assert triple(2) == 6


@needs_wrapper_objects
def test_a_modules_cached_function_is_imported(script, folder, capturer, worker):
    folder({"slow.py": "import cachetools\n@cachetools.cached({})\ndef g(n): return n"})
    main = script("from slow import g\ndef f(): return id(g)")
    assert worker.run(capturer.function(main.f).one((), {})) == [id(main.g)]


SINGLETONS = {
    "plain": """
        class Kind:
            def __reduce__(self): return "IT"
            def is_it(self): return self is IT
        IT = Kind()
        IT.size = 3
    """,
    "slots and no hash": """
        class Kind:
            __slots__ = ("size",)
            __hash__ = None
            def __reduce_ex__(self, protocol): return "IT"
        IT = Kind()
        IT.size = 3
    """,
    "text": """
        class Kind(str):
            size = property(len)
            def __reduce__(self): return "IT"
        IT = Kind("3" * 3)
    """,
    "dict": """
        class Kind(dict):
            size = property(lambda self: self["size"])
            def __reduce__(self): return "IT"
        IT = Kind(size=3)
    """,
    "enum": """
        import enum
        class Kind(enum.Enum):
            IT = 3
            size = property(lambda self: self.value)
            def __reduce_ex__(self, protocol): return self.name
        IT = Kind.IT
    """,
    "decorator": """
        import functools
        class Kind:
            def __init__(self, function): functools.update_wrapper(self, function)
            size = property(lambda self: self.__wrapped__())
            def __reduce__(self): return self.__qualname__
        @Kind
        def IT(): return 3
    """,
}
USE = "\n        def f(x): return x is IT, x.size, IT"


def call(worker, block):
    """Unlike `worker.run`, it leaves the function's `__main__` in place, as a real worker does."""
    worker.blobs.update(block.blobs)
    with main_module(None):
        function, (item,) = worker.loader.load(block.function, block.inputs, 0, 1)
        data = dump_value(function(item))
    return pickle.loads(data)


@pytest.mark.parametrize("text", SINGLETONS.values(), ids=SINGLETONS)
def test_an_object_that_pickles_by_name_stays_one_object(script, capturer, worker, text):
    main = script(text + USE)
    is_same, size, returned = call(worker, capturer.function(main.f).one((main.IT,), {}))
    assert (is_same, size) == (True, 3)
    assert returned is main.IT
    assert call(worker, capturer.function(lambda x: x).one((main.IT,), {})) is main.IT


@pytest.mark.parametrize("text", SINGLETONS.values(), ids=SINGLETONS)
def test_its_state_counts(script, text):
    first, again, edited = (key(script(t + USE).f) for t in (text, text, text.replace("3", "4")))
    assert first == again != edited


class Missing:
    def __reduce__(self):
        return "MISSING"


MISSING = Missing()


def test_it_may_live_in_a_module_that_travels_by_value(capturer, worker):
    block = capturer.function(lambda x: (x is MISSING, x)).one((MISSING,), {})
    assert worker.run(block) == [(True, MISSING)]


def test_an_initializer_may_change_it(script, code, worker):
    main = script(SINGLETONS["plain"] + "\n        def init(): IT.size = 5" + USE)
    main.g = eval("lambda: IT.size", vars(main))
    assert worker.run(Capturer(main.init, (), code).function(main.g).one((), {})) == [5]


def test_what_cannot_be_rebuilt_is_refused_in_the_script(script, capturer):
    main = script("""
        import collections
        class Kind(collections.deque):
            def __reduce__(self): return "IT"
        IT, OTHER = Kind(), Kind()
    """)
    with pytest.raises(pickle.PicklingError, match="Move it to a module"):
        capturer.function(id).one((main.IT,), {})
    with pytest.raises(pickle.PicklingError, match="not the same object"):
        capturer.function(id).one((main.OTHER,), {})
