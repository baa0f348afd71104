"""Gradient descent from random starts, on parameters that are a registered dataclass."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

import swimpool


@jax.tree_util.register_dataclass
@dataclass
class Line:
    slope: jax.Array
    offset: jax.Array


xs = jnp.linspace(0, 1, 16)
ys = 3 * xs - 1
predict = jax.vmap(lambda line, x: line.slope * x + line.offset, in_axes=(None, 0))


def loss(line):
    return jnp.mean((predict(line, xs) - ys) ** 2)


@partial(jax.jit, static_argnames="rate")
def update(line, rate):
    return jax.tree.map(lambda value, slope: value - rate * slope, line, jax.grad(loss)(line))


def fit(key):
    line = Line(*jax.random.normal(key, (2,)))
    for _ in range(20):
        line = update(line, rate=0.3)
    return line


with swimpool.Pool() as pool:
    for line in pool.map(fit, jax.random.split(jax.random.key(0), 6)):
        print(float(line.slope), float(line.offset), isinstance(line, Line))
