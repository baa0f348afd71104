"""What later versions of Python have added: type parameters, deferred annotations, lazy imports."""

import sys
import textwrap

import pytest

from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


def key(function):
    return Capturer(None, (), Code()).function(function).one((), {}).function_key


@pytest.fixture
def check(script, shared, worker):
    """The worker agrees with the script, and using the definitions leaves their key as it was."""

    def run(text, expression):
        main = script(textwrap.dedent(text) + f"\ndef f(): return {expression}")
        block = shared.function(main.f).one((), {})
        assert worker.run(block) == [main.f()]
        assert key(main.f) == block.function_key

    return run


GENERICS = """
    import typing
    class Node[T: Node, *Ts, **P]:
        def first[U: (int, str)](self, x: U) -> U: return x
    type Tree[T] = T | list[Tree[T]]
    type Row[*Ts] = tuple[int, *Ts]
    type Json = int | list[Json]
    type Unknown = Missing
    def same[T: Missing](x: T) -> T: return x
"""


@since(12)
@pytest.mark.parametrize(
    "expression",
    [
        "Node().first(1), Node.__type_params__[0].__bound__, repr(Node.__parameters__)",
        "Node.first.__type_params__[0].__constraints__, same(2), Unknown.__name__",
        "repr(Tree.__value__), Tree.__value__.__parameters__ == Tree.__type_params__",
        "repr(Row.__value__), typing.get_args(Json.__value__)[1] == list[Json]",
    ],
)
def test_type_parameters_and_aliases(check, expression):
    check(GENERICS, expression)


@since(13)
def test_defaults_of_type_parameters(check):
    text = "import typing\nclass Box[T = int]: pass\nU = typing.TypeVar('U', default=str)"
    check(text, "Box.__type_params__[0].__default__, U.__default__")


DEFERRED = """
    import abc, dataclasses, enum, functools, threading, typing
    if typing.TYPE_CHECKING:
        import numpy as np
        from collections.abc import Sequence

    guard = threading.Lock()  # a forward reference holds all of the script's globals

    def total(xs: Sequence[int], like: np.ndarray | None = None) -> Later: return sum(xs)

    @functools.cache
    def twice(x: Sequence) -> int: return 2 * x

    class Model(abc.ABC):
        scale: float = 2.0
        next: Later
        @abc.abstractmethod
        def run(self, x: Sequence[int]) -> Model: ...
        @classmethod
        def name(cls, x: Sequence) -> str: return cls.__name__

    class Later(Model):
        def run(self, x): return self.scale * x

    @dataclasses.dataclass(slots=True)
    class Point:
        x: list[Sequence]
        y: np.ndarray[int] | None = None

    class Pair(typing.NamedTuple):
        a: Sequence[int]
        b: int = 1

    class Options(typing.TypedDict):
        a: Later
        b: typing.NotRequired[Sequence]

    @typing.runtime_checkable
    class Scaled(typing.Protocol):
        scale: Sequence

    class Colour(enum.Enum):
        note: Sequence
        RED = 1
"""


@since(14)
@pytest.mark.parametrize(
    "expression",
    [
        "total([1, 2]), twice(2), Later().run(2), Later.name(0), typing.get_type_hints(Later)",
        "Point([1]), [each.name for each in dataclasses.fields(Point)], Pair(()), Colour.RED",
        "Options(a=1), Options.__required_keys__, isinstance(Later(), Scaled)",
    ],
)
def test_deferred_annotations(check, expression):
    check(DEFERRED, expression)


LAZY = """
    lazy import json, no_such_module
    lazy import lazily.first, lazily.second
    lazy from fractions import Fraction

    def optional():
        try:
            return no_such_module.value
        except ImportError as error:
            return error.name
"""


@since(15)
@pytest.mark.parametrize(
    "expression",
    ["json.dumps(str(Fraction(1, 2)))", "optional()", "lazily.first.X, lazily.second.X"],
)
def test_lazy_imports(check, folder, expression):
    folder({"lazily/__init__.py": "", "lazily/first.py": "X = 1", "lazily/second.py": "X = 2"})
    check(LAZY, expression)


def test_the_line_of_a_class_in_a_function_is_in_no_fingerprint(script, shared, worker):
    text = "def f():{}\n  class A:\n    n = {}\n    class B: m = 300\n  return A.n, A.B.m"
    keys = {key(script(text.format("\n# a comment" * n, 3)).f) for n in (0, 1, 2, 296, 298, 400)}
    assert len(keys) == 1
    changed = script(text.format("", 4)).f
    assert key(changed) not in keys
    assert worker.run(shared.function(changed).one((), {})) == [(4, 300)]


def test_reading_the_annotations_of_a_modules_class_changes_no_fingerprint(script, folder):
    folder({"boxes.py": "class Box:\n    content: int"})
    main = script("import boxes\ndef f(): return boxes.Box()")
    before = key(main.f)
    assert main.boxes.Box.__annotations__ == {"content": int}
    assert key(main.f) == before
