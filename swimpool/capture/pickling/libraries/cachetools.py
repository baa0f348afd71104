"""Functions under `cachetools.cached`. They arrive with new locks and counters.

The cache travels and counts in the fingerprint like any other value, since the script may have
filled it by hand.
"""

import _thread
import threading
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.libraries import Pickler, Rule, rule_for
from swimpool.capture.pickling.named_objects import attributes_of, reduce_object
from swimpool.capture.pickling.steps import SCOPE, Plan, Reduction, Step


def _define(wrapper: Any, name: str | None, pickler: Pickler) -> Reduction:
    attributes = attributes_of(wrapper)
    locks: dict[int, Step] = {}
    for key, value in attributes.items():
        if key in ("cache_lock", "cache_condition"):
            attributes[key] = _new_lock(value, locks)
        elif key.endswith(("Mixin__hits", "Mixin__misses", "Mixin__pending")):
            attributes[key] = type(value)()
    return reduce_object(wrapper, name, attributes)


def _new_lock(lock: Any, made: dict[int, Step]) -> Any:
    """`made` has the steps so far, since a condition may share its lock with the wrapper."""
    if type(lock) is _thread.LockType:
        step = Step(_thread.allocate_lock)
    elif type(lock) is _thread.RLock:
        step = Step(_thread.RLock)
    elif type(lock) is threading.Condition:
        step = Step(threading.Condition, _new_lock(vars(lock)["_lock"], made))
    else:
        return lock
    return made.setdefault(id(lock), step)


def amend_class(_: Any, cls: type, plan: Plan) -> None:
    """A `cachedmethod` is pickled as its name in the class, so the class must bring it by value."""
    for key, method in list(plan.attributes.items()):
        if type(method).__name__ == "_MethodDescriptor" and method.__reduce__()[1] == (cls, key):
            made = Step(object.__new__, type(method))
            del plan.attributes[key]
            state = attributes_of(method) | {"_MethodDescriptor__unbound": None}  # a cache
            plan.registrations.append(Step(stored.set_attributes, made, state))
            plan.registrations.append(Step(stored.fill_class, SCOPE, cls, {key: made}))
    for key, method in list(plan.attributes.items()):  # instances in their caches need the above
        if rule_for(type(method)).define is _define:
            fill = Step(stored.fill_class, SCOPE, cls, {key: plan.attributes.pop(key)})
            plan.registrations.append(fill)


RULES = {"_WrapperBase": Rule(define=_define)}
