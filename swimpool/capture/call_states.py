"""A long call's state as bytes: the global random generators, and then the user's value."""

import importlib
import io
import pickle
import sys
from typing import Any

from swimpool.capture import random_states
from swimpool.capture.pickling.steps import PROTOCOL
from swimpool.capture.pickling.values import dump_value, load_value


def dump_state(value: object) -> list[bytes]:
    """In pieces, so that a large value is not copied again."""
    generators = random_states.global_generators()
    states = {name: random_states.state_of(each) for name, each in generators.items()}
    cuda = sys.modules.get("torch.cuda")
    on_gpus = cuda.get_rng_state_all() if cuda and cuda.is_initialized() else []
    return [pickle.dumps((states, on_gpus), PROTOCOL), dump_value(value)]


def load_state(data: bytes) -> Any:
    """Returns the value. The generators are set last, since rebuilding it may draw from them."""
    file = io.BytesIO(data)
    states, on_gpus = pickle.load(file)
    value = load_value(memoryview(data)[file.tell() :])
    for name, state in states.items():
        importlib.import_module(name)
        random_states.set_state(random_states.global_generators()[name], state)
    if on_gpus:
        cuda = importlib.import_module("torch.cuda")
        cuda.set_rng_state_all(on_gpus[: cuda.device_count()])
    return value


def reseed_generators() -> None:
    """After a state was used or left behind: another attempt may draw the same numbers from it."""
    for name in random_states.global_generators():
        sys.modules[name].seed()
