import dataclasses
import functools
import gc
import random
import threading
import weakref
from concurrent.futures import BrokenExecutor

import pytest

from swimpool.capture.capturer import Capturer
from swimpool.capture.errors import error_text, unpack_error
from swimpool.capture.loader import CannotLoad

CLASSES = """
    import abc, collections, dataclasses, datetime, enum, functools, typing

    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int
        tags: tuple = dataclasses.field(default_factory=tuple)
        def near(self): return self in NEAR

    NEAR = {Point(1)}

    @dataclasses.dataclass(frozen=True, slots=True)
    class Slim:
        x: int = 0

    class Color(enum.Enum):
        RED = 1
        CRIMSON = 1
        BLUE = 2
        def other(self): return OTHER[self]

    OTHER = {Color.RED: Color.BLUE}

    class Bits(enum.IntFlag):
        A = 4
        B = 8

    class Word(enum.StrEnum):
        YES = enum.auto()

    class Day(datetime.date, enum.Enum):
        FIRST = 2020, 1, 2

    class Planet(enum.Enum):
        EARTH = (6.0, 3.0)
        def __init__(self, mass, radius): self.density = mass / radius

    Pair = collections.namedtuple("Pair", "a b", defaults=[7])
    T = typing.TypeVar("T")
    Metres = typing.NewType("Metres", float)

    class Typed(typing.NamedTuple):
        a: Metres
        b: typing.Optional["Typed"] = None

    @dataclasses.dataclass
    class Holder:
        pair: Pair = Pair(2)
        def times(self, n): return n * self.pair.a
        twice = functools.partialmethod(times, 2)

    class Options(typing.TypedDict):
        a: int

    class Sized(typing.Protocol):
        def size(self) -> int: ...

    class Shape(abc.ABC, typing.Generic[T]):
        def __init_subclass__(cls, *, key): KINDS[key] = cls
        @abc.abstractmethod
        def area(self): ...
        @classmethod
        def make(cls, key): return KINDS[key]()

    KINDS = {}

    class Square(Shape[int], key="square"):
        def __init__(self): super().__init__()
        def area(self): return self.side ** 2
        @functools.cached_property
        def side(self): return 3
        @property
        def name(self): return self.title()
        @staticmethod
        def title(): return "square"

    class Meta(type):
        def __new__(meta, name, bases, body):
            body["twice"] = 2 * body["once"]
            return super().__new__(meta, name, bases, body)

    class Made(metaclass=Meta):
        once = 2

    @functools.cache
    def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)

    @functools.singledispatch
    def kind(x): return "other"
    kind.register(Point, lambda x: "point")
"""


@pytest.mark.parametrize(
    "expression",
    [
        "Point(1).near(), dataclasses.replace(Point(1), x=2), repr(Point(3))",
        "[f.default is dataclasses.MISSING for f in dataclasses.fields(Point)]",
        "Slim(2), hasattr(Slim(), '__dict__'), dataclasses.asdict(Slim())",
        "Color.CRIMSON.other(), list(Color), Color(2), Color['RED'].name",
        "Bits.A | Bits.B, Bits.A + 1, ~Bits.A, list(Bits(12))",
        "Word.YES, Word.YES.upper(), Day.FIRST.year, Planet.EARTH.density, Planet((6.0, 3.0))",
        "Pair(1), Pair(1)._replace(b=2).b, Typed(Metres(1.0)), Options(a=1), Sized",
        "Shape.make('square').area(), Square().name, Shape.__abstractmethods__",
        "Made.twice, type(Made)",
        "Holder(), Holder().twice()",
        "fib(80), fib, kind(Point(1)), kind(1)",
    ],
)
def test_the_scripts_definitions_behave_as_at_home(script, code, capturer, worker, expression):
    main = script(CLASSES + f"\n    def f(): return {expression}")
    block = capturer.function(main.f).one((), {})
    assert worker.run(block) == [main.f()]
    again = script(CLASSES + f"\n    def f(): return {expression}")
    if "Slim" not in expression:  # slots=True leaves a first version of the class, which is counted
        key = Capturer(None, (), code).function(again.f).one((), {}).function_key
        assert key == block.function_key


def test_arguments_and_globals_name_the_same_classes_and_functions(script, capturer, worker):
    main = script(
        CLASSES + "\n    def f(p, c, g): return type(p) is Point, c is Color.RED, g is fib"
    )
    columns = [[main.Point(1)], [main.Color.RED], [main.fib]]
    assert worker.run(*capturer.function(main.f).stream(columns)) == [(True, True, True)]


def test_a_class_that_only_arguments_name_is_sent_once(script, capturer, worker):
    main = script(CLASSES)
    points = [main.Point(x) for x in range(200)]
    (block,) = capturer.function(lambda p: (p, p.near())).stream([points])
    assert b"NEAR" not in block.inputs
    method = main.Point.near
    assert worker.run(block) == [(p, p.x == 1) for p in points]
    assert main.Point.near is method


def test_closures_partials_and_methods(capturer, worker):
    def counter():
        count = 0

        def bump():
            nonlocal count
            count += 1

        def read(depth):
            bump()
            return count if depth == 0 else read(depth - 1)

        return read

    class Local:
        def scale(self, x, *, by=2):
            return x * by, Local()

    assert worker.run(capturer.function(counter()).one((2,), {})) == [3]
    function = capturer.function(functools.partial(Local().scale, by=5))
    assert function.name == "Local.scale"
    ((value, made),) = worker.run(function.one((), {"x": 2}))
    assert (value, type(made)) == (10, Local)
    adders = [lambda x, n=n: x + n + OFFSET for n in range(3)]
    assert worker.run(*capturer.function(lambda g: g(1)).stream([adders])) == [11, 12, 13]


OFFSET = 10


def test_each_capture_has_its_own_globals(script, capturer, worker):
    main = script("""
        class Model:
            def heat(self): return T
        def f(model): return T, model.heat()
    """)
    loaded = []
    for main.T in (1, 2):
        loaded.append(worker.load(capturer.function(main.f).one((main.Model(),), {})))
    assert [call(items[0]) for call, items in loaded * 2] == [(1, 1), (2, 2)] * 2


def test_the_global_generator_is_the_workers_own(script, capturer, worker):
    main = script("from random import random\ndef f(): return random()")
    block = capturer.function(main.f).one((), {})
    random.seed(5)
    assert worker.run(block) == [random.Random(5).random()]


def test_an_unpicklable_global_is_named(script, capturer):
    main = script("import threading\nguard = threading.Lock()\ndef f(): return guard")
    with pytest.raises(TypeError) as raised:
        capturer.function(main.f)
    assert "f -> guard" in raised.value.__notes__[-1]


def test_nothing_keeps_the_inputs_alive(capturer):
    class Thing(list):
        pass

    captured, argument = Thing(range(20000)), Thing(range(30000))
    references = [weakref.ref(captured), weakref.ref(argument)]
    gc.disable()
    try:
        function = capturer.function(functools.partial(max, captured))
        blocks = [function.one((argument,), {}), *function.stream([[argument] * 2])]
        blocks = [dataclasses.replace(block, subject=None) for block in blocks]  # as they are sent
        del captured, argument, function
        assert blocks and [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


INITIALIZED = """
    import enum, threading
    model = None
    guard = threading.Lock()
    STATE = {}
    T = 1

    class Mode(enum.Enum):
        FAST = 1

    class Model:
        handle = None
        def heat(self): return T

    def init(m, log):
        global model, mode, guard, calls
        model, mode, guard, calls = Model(), m, threading.Lock(), 0
        STATE["db"] = threading.Lock()
        Model.handle = T + 41
        g.label = "set"
        log("ran")

    def f():
        with guard, STATE["db"]:
            return isinstance(model, Model), mode is Mode.FAST, Model.handle, model.heat(), T

    def g():
        global calls
        calls += 1
        return calls, g.label

    def h(): return calls, model.heat()
"""


def test_what_the_initializer_leaves_overrides_what_was_captured(script, code, worker, capsys):
    main = script(INITIALIZED)
    capturer = Capturer(main.init, (main.Mode.FAST, print), code)
    blocks = []
    for main.T in (2, 3):
        blocks.append(capturer.function(main.f).one((), {}))
    assert worker.run(*blocks * 2) == [(True, True, 42, t, t) for t in (2, 3, 2, 3)]
    g, h = (capturer.function(each).one((), {}) for each in (main.g, main.h))
    assert worker.run(g, g, h) == [(1, "set"), (2, "set"), (2, 1)]
    assert capsys.readouterr().out == "ran\n"


def test_the_initializer_runs_once_for_each_pool(code, worker, capsys):
    pools = [Capturer(print, ("ran",), code) for _ in range(2)]
    for capturer in pools * 2:
        block = capturer.function(abs).one((-1,), {})
        assert worker.run(block) == [1]
        worker.loader.forget(block.function)
    assert capsys.readouterr().out == "ran\nran\n"


def test_a_failed_initializer_breaks_the_pool_and_is_not_retried(code, worker, capsys):
    def init():
        print("ran")
        raise OSError("no licence")

    block = Capturer(init, (), code).function(abs).one((1,), {})
    for _ in range(2):
        with pytest.raises(CannotLoad) as raised:
            worker.load(block)
        assert type(unpack_error(raised.value.body)) is BrokenExecutor
        assert "OSError: no licence" in error_text(raised.value.body)
    assert capsys.readouterr().out == "ran\n"


class Explodes:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def test_a_missing_module_means_that_this_worker_cannot_load(capturer, worker):
    missing = Explodes(__import__, ("no_such_module",))
    with pytest.raises(CannotLoad) as raised:
        worker.load(capturer.function(lambda: missing).one((), {}))
    assert type(unpack_error(raised.value.body)) is ModuleNotFoundError

    (block,) = capturer.function(id).stream([[missing, Explodes(int, ("x",))]])
    call, items = worker.load(block)
    with pytest.raises(CannotLoad):
        call(items[0])
    with pytest.raises(ValueError, match="invalid literal"):
        call(items[1])


def test_an_unpicklable_argument_raises_at_once(capturer):
    with pytest.raises(TypeError, match="lock"):
        capturer.function(id).one((threading.Lock(),), {})


def test_a_class_stays_registered_with_a_modules_generic_function(script, folder, shared, worker):
    folder({"shapes.py": "import functools\n@functools.singledispatch\ndef area(shape): return 0"})
    main = script("""
        import shapes
        class Square: pass
        shapes.area.register(Square, lambda square: 4)
    """)
    block = shared.function(main.shapes.area).one((main.Square(),), {})
    assert worker.run(block) == [4]


def test_using_a_generic_function_leaves_its_fingerprint_alone(script, shared):
    main = script("""
        import functools, numbers
        @functools.singledispatch
        def kind(x): return "other"
        kind.register(numbers.Real, lambda x: "real")
    """)
    before = shared.function(main.kind).one((), {}).function_key
    main.numbers.Real.register(type("New", (), {}))
    assert main.kind(1.5) == "real"
    assert shared.function(main.kind).one((), {}).function_key == before


STRICT_BASES = """
    class Solver:
        def __init_subclass__(cls, *, order):
            cls.title = f"{cls.name} of order {order}"

    class Checked(type):
        def __new__(meta, name, bases, body):
            return super().__new__(meta, name, bases, body | {"twice": 2 * body["once"]})
"""


def test_a_modules_hooks_may_need_the_body_of_the_class(script, folder, capturer, worker):
    folder({"strict.py": STRICT_BASES})
    main = script("""
        import strict
        class Euler(strict.Solver, order=1): name = "Euler"
        class Made(metaclass=strict.Checked): once = 2
        def f(): return Euler.title, Made.twice, type(Made)
    """)
    assert worker.run(capturer.function(main.f).one((), {})) == [main.f()]
