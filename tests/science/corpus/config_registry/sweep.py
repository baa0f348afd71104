"""The script adds its own models to the registry of a local module, by a decorator."""

import math

import swimpool
from models import evaluate, register


@register
def logistic(x):
    return 1 / (1 + math.exp(-x))


@register
def softplus(x):
    return math.log1p(math.exp(x))


with swimpool.Pool() as pool:
    for name in ("linear", "logistic", "softplus"):
        print(name, *pool.map(evaluate, [name] * 3, [-1, 0.5, 2]))
