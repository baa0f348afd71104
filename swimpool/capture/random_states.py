"""Reads and sets the states of random generators: those of `random`, NumPy and torch."""

import pickle
import random
import sys
from typing import Any


def global_generators() -> dict[str, Any]:
    """Those of the libraries that are loaded."""
    found = {"random": getattr(random.random, "__self__", None)}
    if draw := _loaded("numpy.random", "rand"):
        found["numpy.random"] = draw.__self__
    if generator := _loaded("torch", "default_generator"):
        found["torch"] = generator
    return found


def has_state(value: object) -> bool:
    """Whether it is a generator whose state can be read and set here."""
    kinds = [_loaded("numpy.random", name) for name in ("Generator", "BitGenerator", "RandomState")]
    kinds += [_loaded("torch", "Generator"), random.Random]
    bases = type(value).__mro__
    return any(kind in bases for kind in kinds) and random.SystemRandom not in bases


def state_of(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, _loaded("torch", "Generator") or ()):
        return bytes(generator.get_state().tolist())
    if isinstance(generator, _loaded("numpy.random", "RandomState")):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


def set_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(pickle.loads(state))
    elif isinstance(generator, _loaded("torch", "Generator") or ()):
        generator.set_state(_loaded("torch", "ByteTensor")(list(state)))
    elif isinstance(generator, _loaded("numpy.random", "RandomState")):
        generator.set_state(pickle.loads(state))
    else:
        getattr(generator, "bit_generator", generator).state = pickle.loads(state)


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
