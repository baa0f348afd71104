"""`pool.once`: which recorded value belongs to a call.

A value is stored under the fingerprint of its call, and that is all that a later launch goes by.
Within a launch the code is the same, but what a function captures may differ under each seed or
have no fingerprint. So each call also leaves a receipt, by which a later seed of the launch knows
it from its position in the script and its arguments. A parent's next attempt does the same.
"""

import contextlib
import os
import pickle
import threading
import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.describing import name_of
from swimpool.capture.fingerprints.encoder import Encoder
from swimpool.capture.fingerprints.paths import own_hash
from swimpool.capture.fingerprints.walk import Node, Parts, Walk
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.steps import ATOMS, array_type
from swimpool.capture.random_states import global_generators, has_state, set_state, state_of
from swimpool.script.replay.position import position
from swimpool.script.replay.recorded_values import RecordedValues
from swimpool.stealing.ids import DIGEST_BYTES, digest

RECEIPT_KEY = b"once:"  # then the key of the value
DRAWS_KEY = b"draws:"  # likewise: the states in which the call left random generators
MAX_SURVEYED = 20_000  # objects in a function or an argument

T = TypeVar("T")
KeyOf: TypeAlias = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], bytes]


class _Call(NamedTuple):
    fingerprint: bytes
    place: bytes  # its position in the script, the function's name and the arguments
    captured: bytes  # a hash of what the function holds, less generators and locks


class _Receipt(NamedTuple):
    number: int  # in the order in which the launch's calls ended
    key: bytes
    was_computed: bool  # in this launch
    call: _Call


class _Captures(Walk):
    """Stops at random generators, and looks for them in the user's modules too."""

    max_nodes = max_items = MAX_SURVEYED

    def parts(self, value: Any, *, is_named: bool) -> Parts:
        if has_state(value) or _is_data(value):
            return ()
        if type(value) is types.FunctionType and not naming.is_library(value.__module__ or ""):
            return self.variables_of(value)
        if type(value) is types.ModuleType and not naming.is_library(value.__name__):
            return [(key, each) for key, each in vars(value).items() if not key.startswith("__")]
        return super().parts(value, is_named=is_named)


class Once:
    def __init__(self, records: RecordedValues, key_of: KeyOf) -> None:
        self._records = records
        self._key_of = key_of
        self._lock = threading.Lock()
        self._repeats: Counter[bytes] = Counter()
        self._open: dict[bytes, _Receipt] = {}  # those that no call of this script has taken
        self._queues: defaultdict[tuple[bytes, ...], deque[bytes]] = defaultdict(deque)
        for number, key, was_computed, call in sorted(records.under(RECEIPT_KEY).values()):
            self._open[key] = _Receipt(number, key, was_computed, _Call(*call))
            for mark in _marks(_Call(*call)):
                self._queues[mark].append(key)
        self._claimed = set(self._open)
        self._count = len(self._open)
        self._guessed: set[bytes] = set()  # `captured` of the receipts that went to another call
        self._latest: dict[int, tuple[int, object]] = {}  # the last receipt to set each generator

    def call(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], salt: bytes
    ) -> T:
        fingerprint = self._key_of(fn, args, kwargs)
        here, generators = position(), global_generators()
        arguments = [
            digest(str(name).encode(), self._identity(value, f"argument {name}", generators))
            for name, value in [*enumerate(args), *kwargs.items()]
        ]
        call = _Call(
            digest(fingerprint, salt) if salt else fingerprint,
            digest(here.text.encode(), ascii(name_of(fn)).encode(), _code_of(fn), *arguments),
            _survey(fn, "function", generators),
        )
        with self._lock:
            receipt = self._take(call, name_of(fn), may_guess=here.is_exact)
            key = receipt.key if receipt else self._next_key(call.fingerprint)
        if key not in self._records:
            return self._compute(lambda: fn(*args, **kwargs), key, call, generators)
        with self._lock:
            self._redraw(receipt or self._issue(key, call, was_computed=False), generators)
        value: T = self._records.take(key)
        return value

    def _identity(self, value: object, name: str, generators: dict[str, Any]) -> bytes:
        """An argument's fingerprint, or its survey if it has none or holds a generator."""
        count = len(generators)
        rough = _survey(value, name, generators)
        if len(generators) > count:
            return rough
        first = self._key_of(tuple, (value,), {})
        is_stable = type(value) in ATOMS or first == self._key_of(tuple, (value,), {})
        return first if is_stable else rough

    def _take(self, call: _Call, name: str, *, may_guess: bool) -> _Receipt | None:
        """The first open receipt among those that are most like the call."""
        if call.captured in self._guessed:
            notices.warn(
                f"pool.once({name}) is reached in another order than before this replay, and an "
                "earlier call has got this one's value, so the answer may be wrong. Pass what "
                f"tells the calls apart as arguments, as in pool.once({name}, x), and launch again."
            )
        *sure, guess = marks = _marks(call)
        for mark in marks if may_guess else sure:
            queue = self._queues.get(mark)
            while queue:
                if receipt := self._open.pop(queue.popleft(), None):
                    if mark is guess and not any(each in self._queues for each in sure):
                        self._guessed.add(receipt.call.captured)
                    return receipt
        return None

    def _next_key(self, fingerprint: bytes) -> bytes:
        while True:
            self._repeats[fingerprint] += 1
            key = digest(fingerprint, self._repeats[fingerprint].to_bytes(8))
            if key not in self._claimed:
                return key

    def _issue(self, key: bytes, call: _Call, *, was_computed: bool) -> _Receipt:
        self._count += 1
        fields = self._count, key, was_computed, tuple(call)
        self._records.add(RECEIPT_KEY + key, fields, lasting=False)
        return _Receipt(self._count, key, was_computed, call)

    def _compute(
        self, compute: Callable[[], T], key: bytes, call: _Call, generators: dict[str, Any]
    ) -> T:
        before = {path: state_of(generator) for path, generator in generators.items()}
        value = compute()
        with self._lock:
            draws = {
                path: (digest(before[path]), state)
                for path, generator in generators.items()
                if (state := state_of(generator)) != before[path]
            }
            if draws:  # first, so that no value is ever found without them
                self._records.add(DRAWS_KEY + key, draws, lasting=True)
            self._records.add(key, value, lasting=True)
            self._issue(key, call, was_computed=True)
        return value

    def _redraw(self, receipt: _Receipt, generators: dict[str, Any]) -> None:
        """Leaves the generators as the call did, so that the draws after it are the same too.

        One that another launch began with another seed keeps its own course.
        """
        key = DRAWS_KEY + receipt.key
        draws = self._records.take(key) if key in self._records else {}
        due = [
            (generators[path], after)
            for path, (before, after) in draws.items()
            if path in generators
            and (receipt.was_computed or before == digest(state_of(generators[path])))
        ]
        for generator, state in due:
            if receipt.number >= self._latest.get(id(generator), (0,))[0]:  # threads may overtake
                set_state(generator, state)
                self._latest[id(generator)] = receipt.number, generator


def _marks(call: _Call) -> list[tuple[bytes, ...]]:
    """What a call may have in common with a receipt, from the surest sign to the weakest."""
    return [
        (call.place, call.fingerprint),
        (call.fingerprint,),
        (call.place, call.captured),
        (call.place,),
    ]


def _survey(value: object, name: str, generators: dict[str, Any]) -> bytes:
    """A hash of the value, less the generators in it and whatever cannot be pickled.

    The generators are added to `generators`. A value with too many objects matches no other.
    """
    hashes, walk = [], _Captures()
    for node in walk.nodes({name: value}):
        hashes.append(_hash(node))
        if has_state(node.value):
            generators[ascii(node.path)] = node.value
    return digest(*hashes) if walk.room else os.urandom(DIGEST_BYTES)


def _hash(node: Node) -> bytes:
    with contextlib.suppress(Exception):  # such as a set that holds a lock
        if type(node.value) is pickle.PickleBuffer:
            return digest(bytes(node.value.raw()))
        if _is_data(node.value):
            return Encoder(Catalog()).value(node.value).data
    return own_hash(node)


def _is_data(value: Any) -> bool:
    """Whether it is hashed whole, and not part by part."""
    kind = type(value)
    if kind is list or kind is tuple:
        return ATOMS.issuperset(map(type, value))
    if kind is dict:
        return ATOMS.issuperset(map(type, (*value, *value.values())))
    if kind is array_type():
        return bool(value.dtype.kind != "O")
    return kind in (str, bytes, bytearray, set, frozenset, Handle)


def _code_of(fn: object) -> bytes:
    """Tells one lambda from another."""
    code = getattr(fn, "__code__", None)
    return ascii((code.co_firstlineno, code.co_names)).encode() if code else b""
