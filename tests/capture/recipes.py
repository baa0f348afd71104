"""Builds values from recipes. As a program, it answers each batch of them with their keys."""

import collections
import dataclasses
import json
import sys

import numpy as np

from swimpool.capture.calls import call_keys
from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


def build(recipe, variant):
    """Variants differ only in what must not count: identity, layout and the order of sets."""
    kind, content = recipe
    if kind == "atom":
        value = eval(content)
        return sys.intern(value) if variant and type(value) is str else value
    if kind == "array":
        dtype, shape, fill = content
        array = (np.arange(np.prod(shape)) + fill).reshape(shape).astype(dtype)
        return np.asfortranarray(array) if variant else array.repeat(2, -1)[..., ::2]
    if kind in ("alias", "twins"):
        first = [build(content, variant)]
        return [first, first if kind == "alias" else [build(content, variant)]]
    if kind == "box":
        return Box(build(content, variant))
    if kind == "closure":
        captured = build(content, variant)
        return lambda: captured
    items = [build(each, variant) for each in content]
    if kind in ("set", "frozenset"):
        return eval(kind)(items[::-1] if variant else items)
    if kind == "dict":
        return {f"key{n}": item for n, item in enumerate(items)}
    return Pair(items[:1], tuple(items[1:])) if kind == "pair" else eval(kind)(items)


def keys(capturer, value):
    block = capturer.function(id).one((value,), {})
    captured = capturer.function(lambda: value).one((), {})
    return [key.hex() for key in (*call_keys(block.inputs), captured.function_key)]


def serve():
    capturer = Capturer(None, (), Code())
    for line in sys.stdin:
        answers = [keys(capturer, build(recipe, int(sys.argv[1]))) for recipe in json.loads(line)]
        print(json.dumps(answers), flush=True)


if __name__ == "__main__":
    serve()
