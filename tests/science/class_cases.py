"""Scripts whose classes come from libraries. Each has `make()`, `use(x)` and edits that matter."""

from typing import NamedTuple


class Case(NamedTuple):
    text: str
    edits: tuple[tuple[str, str], ...]


CASES = {}

CASES["pydantic"] = Case(
    """
import enum, functools, pathlib, typing, pydantic
from typing import Annotated, Literal
from pydantic import BaseModel, Field

LIMIT = 100

class Mode(enum.Enum):
    FAST = "fast"

class Grid(BaseModel, frozen=True):
    n: Annotated[int, Field(gt=0), pydantic.AfterValidator(lambda n: n + n % 2)] = 4
    ref: dict = Field(default_factory=dict, exclude=True)
    metadata: dict = {"type": "a", "ref": "b"}

class Euler(BaseModel):
    kind: Literal["euler"] = "euler"

class Leap(BaseModel):
    kind: Literal["leap"] = "leap"

class Settings(BaseModel, validate_assignment=True):
    t: float = 1.5
    grid: Grid = Grid()
    other: Grid | None = None
    mode: Mode = Mode.FAST
    out: pathlib.Path = pathlib.Path("out")
    solver: Euler | Leap = Field(Euler(), discriminator="kind")
    _seen: list = pydantic.PrivateAttr(default_factory=list)

    @pydantic.field_validator("t")
    @classmethod
    def bounded(cls, value): return min(value, LIMIT)

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_number(cls, data): return {"t": data} if isinstance(data, int) else data

    @pydantic.model_validator(mode="after")
    def note(self):
        self._seen.append(self.t)
        return self

    @pydantic.field_serializer("t")
    def kelvin(self, value): return f"{value} K"

    @pydantic.computed_field
    @property
    def beta(self) -> float: return 1 / self.t

    @functools.cached_property
    def slow(self): return 7

class Hot(Settings):
    t: float = 99

class Key(BaseModel, frozen=True):
    name: str

TABLE = {Key(name="a"): 1}

def make(): return Hot(t="500", other={"n": 3})

def use(x):
    x = x.model_copy(deep=True)
    x.t = 300
    try:
        Grid(n=0)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["type"]
    class Inner(Settings):
        extra: Grid = Grid(n=1)
    return (
        x, x._seen, x.model_dump_json(), Settings.model_validate(7), problem, Grid().metadata,
        Settings.model_json_schema(), TABLE[Key(name="a")], Inner(t=200).model_dump(), x.slow,
    )
""",
    (("min(", "max("), ("gt=0", "gt=1"), ("= 1.5", "= 2.5"), ("= 100", "= 9"), ('"b"}', '"c"}')),
)

CASES["pydantic generic and recursive"] = Case(
    """
import typing, typing_extensions, pydantic
from pydantic import BaseModel
T = typing.TypeVar("T")

class Box(BaseModel, typing.Generic[T]):
    item: T

class Tree(BaseModel):
    children: list["Tree"] = []
    leaf: "Leaf | None" = None

    @pydantic.field_validator("children")
    @classmethod
    def first_two(cls, children): return children[:2]

class Leaf(BaseModel):
    box: Box[int] = Box[int](item=1)
    parent: Tree | None = None

Count = typing_extensions.TypeAliasType("Count", pydantic.PositiveInt)

class Late(BaseModel, defer_build=True):
    x: Count = 1

class Broken(BaseModel):
    x: "Missing"

Row = pydantic.RootModel[list[int]]
Made = pydantic.create_model("Made", x=(int, 3))

def local():
    lock = __import__("threading").Lock()
    class Local(BaseModel):
        x: int = 5
    return Local

Local = local()

def make(): return Box[float](item=2)

def use(x):
    tree = Tree(children=[{}, {"leaf": {"box": {"item": "4"}}}, {}])
    return (
        x, isinstance(x, Box[float]), tree, type(Leaf().box) is Box[int], Box[str](item="a"),
        Late(x="2"), Row(["1"]), Made(), Local(), Broken.__name__,
    )
""",
    (("[:2]", "[:1]"), ("item=1", "item=2")),
)

CASES["pydantic without models"] = Case(
    """
import dataclasses, threading, typing, pydantic
guard = threading.Lock()

@pydantic.dataclasses.dataclass(frozen=True)
class Point:
    x: int = pydantic.Field(1, ge=0)
    next: "Later | None" = None

    @pydantic.field_validator("x")
    @classmethod
    def even(cls, x): return x - x % 2

@dataclasses.dataclass
class Later:
    y: float

POINTS = pydantic.TypeAdapter(list[Point])

@pydantic.validate_call(validate_return=True)
def scale(point: Point, by: typing.Annotated[int, pydantic.Field(lt=9)] = 2) -> float:
    return point.x * by

@dataclasses.dataclass
class Problem:
    error: Exception
    def __eq__(self, other): return self.error.errors() == other.error.errors()

def make(): return Point("5")

def use(x):
    points = POINTS.validate_python([{"x": "3", "next": {"y": "1"}}])
    try:
        Point(-1)
    except pydantic.ValidationError as error:
        problem = Problem(error)
    return x, problem, points, POINTS.dump_json(points), scale({"x": 7}, "3"), Point(9)
""",
    (("ge=0", "ge=1"), ("lt=9", "lt=8"), ("x % 2", "x % 3")),
)

CASES["attrs"] = Case(
    """
import functools, attr, attrs

@attrs.frozen(cache_hash=True)
class Key:
    name: str = attrs.field(converter=str.lower, validator=attrs.validators.min_len(1))

    @functools.cached_property
    def size(self): return len(self.name)

@attr.s(frozen=True, cache_hash=True, hash=True)
class Old:
    name = attr.ib(default="old")

@attrs.define
class Run:
    key: Key
    steps: int = attrs.field(default=3, converter=int)
    log: list = attrs.Factory(list)
    twice: int = attrs.field()

    @twice.default
    def _twice(self): return 2 * self.steps

    @steps.validator
    def _positive(self, _, value):
        if value < 0: raise ValueError(value)

TABLE = {Key("A"): 1}
OLD = Old()

def make(): return Run(Key("A"), "4")

def use(x):
    y = attrs.evolve(x, log=[1])
    y.steps = "5"
    return y, TABLE[x.key], Key("Bc").size, attrs.asdict(Run(Key("c"))), OLD in {Old()}
""",
    (("value < 0", "value < 1"), ("default=3", "default=2"), ("min_len(1)", "min_len(0)")),
)

CASES["standard library"] = Case(
    """
import collections.abc, copy, copyreg, ctypes, dataclasses, functools, threading

@dataclasses.dataclass(slots=True, frozen=True)
class Slim:
    x: int = 1

class Guarded:
    def __init__(self, n): self.n, self.lock = n, threading.Lock()
    def __eq__(self, other): return self.n == other.n

copyreg.pickle(Guarded, lambda guarded: (Guarded, (guarded.n,)))

@functools.singledispatch
def kind(x): return "other"

@kind.register
def _(x: collections.abc.Sequence): return "sequence"

class Shower:
    @functools.singledispatchmethod
    def show(self, x): return "other"
    @show.register
    def _(self, x: Slim): return "slim"

class Vector(ctypes.Structure):
    _pack_ = 1
    _layout_ = "ms"
    _fields_ = [("tag", ctypes.c_char), ("xs", ctypes.c_double * 3)]
    def __eq__(self, other): return bytes(self) == bytes(other)

class Either(ctypes.Union):
    _fields_ = [("i", ctypes.c_int), ("f", ctypes.c_float)]

Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)

class Link(ctypes.Structure):
    _anonymous_ = ["either"]

Link._fields_ = [("next", ctypes.POINTER(Link)), ("either", Either), ("call", Callback)]
ORIGIN = Vector(b"o")

def make(): return Vector(b"v", (1, 2, 3))

def use(x):
    link = Link(ctypes.pointer(Link(i=4)), call=Callback(lambda n: n + 1))
    return (
        x, ctypes.sizeof(ORIGIN), link.next[0].i, link.call(1), Slim(), copy.deepcopy(Guarded(1)),
        kind([]), kind(Slim()), Shower().show(Slim()), type(x.xs) is ctypes.c_double * 3,
    )
""",
    (("_pack_ = 1", "_pack_ = 2"), ('"sequence"', '"list"'), ("(guarded.n,)", "(0,)")),
)

CASES["torch"] = Case(
    """
import torch

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x ** 3
    @staticmethod
    def backward(context, gradient): return 3 * gradient * context.saved_tensors[0] ** 2

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = torch.nn.ReLU()
    def forward(self, x): return Cube.apply(self.relu(x))
    def __eq__(self, other): return repr(self) == repr(other)
    __hash__ = object.__hash__

def make(): return Net()

def use(net):
    x = torch.tensor(2.0, requires_grad=True)
    Net()(net(x)).backward()
    return net, x.grad.item()
""",
    (("3 * gradient", "2 * gradient"),),
)

CASES["scikit-learn and scipy"] = Case(
    """
import numpy as np, scipy.stats, sklearn.base, sklearn.pipeline

class Shift(sklearn.base.TransformerMixin, sklearn.base.BaseEstimator):
    def __init__(self, by=1): self.by = by
    def fit(self, X, y=None, sample_weight=None):
        self.mean_ = float(np.mean(X))
        return self
    def transform(self, X): return np.asarray(X) - self.mean_ + self.by
    def __eq__(self, other): return vars(self) == getattr(other, "__dict__", None)

class Ramp(scipy.stats.rv_continuous):
    def _pdf(self, x, k): return (k + 1) * x ** k

ramp = Ramp(a=0, b=1, name="ramp")
frozen = ramp(2)

def make(): return Shift(2)

def use(x):
    fitted = sklearn.base.clone(x).fit([[1.0]])
    shifted = sklearn.pipeline.make_pipeline(Shift()).fit_transform([[1.0], [3.0]])
    return fitted, shifted.tolist(), ramp.cdf(0.5, 1), frozen.pdf(0.5), Ramp(a=0, b=1).pdf(0.5, 1)
""",
    (("x ** k", "x ** -k"),),
)

CASES["sympy"] = Case(
    """
import sympy
t = sympy.Symbol("t")
g = sympy.Function("g", positive=True)

class Ramp(sympy.Function):
    is_nonnegative = True
    @classmethod
    def eval(cls, x):
        if x.is_Number: return max(x, 0)
    def fdiff(self, argindex=1): return sympy.Heaviside(self.args[0])
    def _eval_is_integer(self): return self.args[0].is_integer

def make(): return Ramp(t) + g(t)

def use(x):
    h = sympy.Function("h")
    return x.diff(t), x.subs(t, 2), Ramp(t).is_real, Ramp.nargs, g(t).is_positive, h(t), x.has(g)
""",
    (("is_nonnegative", "is_positive"), ("positive=True", "real=True")),
)

CASES["astropy"] = Case(
    """
import numpy as np
from astropy.modeling import Fittable1DModel, Parameter, custom_model, fitting

@custom_model
def Line(x, slope=1.0, offset=0.0): return slope * x + offset

class Decay(Fittable1DModel):
    rate = Parameter(default=2.0, min=0)
    @staticmethod
    def evaluate(x, rate): return np.exp(-rate * x)
    def bounding_box(self, width=3): return 0, width / self.rate
    @property
    def inverse(self): return Line(2)
    def __eq__(self, other): return self.rate == other.rate
    __hash__ = object.__hash__

def make(): return Decay(3)

def use(x):
    xs = np.arange(4.0)
    fitted = fitting.LMLSQFitter()(Line(), xs, 2 * xs + 1)
    box = x.bounding_box(width=6)
    return x, round(fitted.slope.value, 6), (Decay() + Line(3))(1), x.inverse(1), box, Decay(1)
""",
    (("default=2.0", "default=3.0"),),
)

CASES["jax"] = Case(
    """
import dataclasses, typing, jax
from jax import tree_util

@tree_util.register_dataclass
@dataclasses.dataclass
class State:
    x: float
    name: str = dataclasses.field(default="s", metadata={"static": True})

@tree_util.register_pytree_node_class
class Pair:
    def __init__(self, a, b): self.a, self.b = a, b
    def tree_flatten(self): return (self.a, self.b), None
    @classmethod
    def tree_unflatten(cls, _, children): return cls(*children)

class Named:
    def __init__(self, w): self.w = w

tree_util.register_pytree_with_keys(
    Named, lambda n: ([(tree_util.GetAttrKey("w"), n.w)], None), lambda _, ws: Named(*ws)
)

class Both(Named): pass

tree_util.register_pytree_with_keys(
    Both,
    lambda both: ([(tree_util.DictKey("u"), both.w)], None),
    lambda _, ws: Both(*ws),
    lambda both: ([both.w], None),
)

@tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Size:
    n: int

def make(): return State(1.0)

def use(x):
    leaves = jax.tree.leaves_with_path([x, Pair(2, 3), Named(4), Size(5), Both(6)])
    paths = [(tree_util.keystr(path), leaf) for path, leaf in leaves]
    return jax.tree.map(lambda v: v + 1, x), paths, float(jax.grad(lambda s: s.x ** 2)(x).x)
""",
    (('GetAttrKey("w")', 'GetAttrKey("v")'),),
)
