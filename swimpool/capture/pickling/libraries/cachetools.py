"""Functions under `cachetools.cached`. As with `functools.cache`, they arrive with an empty cache.

A cache of any other class than a plain mapping or one of cachetools's may be a file or a database.
It travels as any other value does, and its contents count in the fingerprint.
"""

import _thread
import collections
import copy
import threading
import weakref
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.libraries import Pickler, Rule
from swimpool.capture.pickling.named_objects import attributes_of, reduce_object
from swimpool.capture.pickling.steps import SCOPE, Plan, Reduction, Step

_MAPPINGS = (dict, collections.OrderedDict, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)


def _define(wrapper: Any, name: str | None, pickler: Pickler) -> Reduction:
    attributes = attributes_of(wrapper)
    locks: dict[int, Step] = {}
    for key, value in attributes.items():
        if key == "cache":
            attributes[key] = _emptied(value)
            pickler.emptied.append((wrapper, key))
        elif key in ("cache_lock", "cache_condition"):
            attributes[key] = _new_lock(value, locks)
        elif key.endswith(("Mixin__hits", "Mixin__misses", "Mixin__pending")):
            attributes[key] = type(value)()
    return reduce_object(wrapper, name, attributes)


def _emptied(cache: Any) -> Any:
    kind = type(cache)
    if kind in _MAPPINGS:
        return kind()
    if kind.__module__.partition(".")[0] == "cachetools" and hasattr(kind, "__copy__"):
        cache = copy.copy(cache)
        cache.clear()
    return cache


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
            del plan.attributes[key]
            made = Step(object.__new__, type(method))
            state = attributes_of(method) | {"_MethodDescriptor__unbound": None}  # a cache
            plan.registrations.append(Step(stored.set_attributes, made, state))
            plan.registrations.append(Step(stored.fill_class, SCOPE, cls, {key: made}))


RULES = {"_WrapperBase": Rule(define=_define)}
