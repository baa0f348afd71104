"""Checksums that tell whether an object has changed within one process. They never raise."""

import pickle
import sys
import types
import zlib
from typing import Any, NamedTuple

from swimpool.capture.pickling.libraries import rule_for
from swimpool.capture.pickling.random_warnings import is_generator
from swimpool.capture.pickling.steps import PROTOCOL
from swimpool.capture.state.members import attributes

SAMPLED_BYTES = 64 << 10
SAMPLES = 1024  # of an array's items
MAX_PICKLED_BYTES = 64 << 20  # what lies beyond is not compared
MAX_ARRAY_BYTES = 1 << 30  # a larger one is only ever sampled
MAX_LINKS = 1024

_DEFINITIONS = (type, types.FunctionType, types.ModuleType, types.CodeType)
_DEVICE_ARRAYS = ("torch", "jaxlib", "cupy")


class Checksum(NamedTuple):
    value: int
    is_whole: bool  # nothing was left out
    links: list[Any]  # the definitions that the object refers to


def is_definition(value: object) -> bool:
    """A function, a class or a module, or a wrapper such as numba's, whose state is a cache."""
    kind = type(value)
    if issubclass(kind, _DEFINITIONS):
        return True
    return callable(value) and "__wrapped__" in attributes(value)


def checksum(value: Any, *, sampled: bool = False) -> Checksum:
    sink = _Sink(SAMPLED_BYTES if sampled else MAX_PICKLED_BYTES)
    pickler = _Pickler(sink, sampled)
    try:
        pickler.dump((len(value) if type(value) in (list, set, dict) else 0, value))
    except Exception:
        return Checksum(sink.value, False, pickler.links)
    return Checksum(sink.value, pickler.is_whole, pickler.links)


class _Sink:
    def __init__(self, room_bytes: int) -> None:
        self.value = 0
        self._room_bytes = room_bytes

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        self.value = zlib.crc32(view[: self._room_bytes], self.value)
        self._room_bytes -= len(view)
        if self._room_bytes < 0:
            raise OverflowError


class _Pickler(pickle.Pickler):
    """What cannot or need not be pickled stands for itself, by its address."""

    def __init__(self, sink: _Sink, sampled: bool) -> None:
        super().__init__(sink, PROTOCOL)
        self._sampled = sampled
        self.is_whole = True
        self.links: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if obj is int or obj is tuple:
            return NotImplemented
        by_address = int, (id(obj),)
        if is_definition(obj):
            if len(self.links) < MAX_LINKS:
                self.links.append(obj)
            return by_address
        numpy = sys.modules.get("numpy")
        if numpy and type(obj) in (numpy.ndarray, numpy.memmap) and not obj.dtype.hasobject:
            return by_address if type(obj) is numpy.memmap else self._array(obj)
        if is_generator(obj):
            return by_address
        try:
            may_be_on_device = type(obj).__module__.startswith(_DEVICE_ARRAYS)
            if may_be_on_device and getattr(obj, "nbytes", 0) > SAMPLED_BYTES:
                return tuple, ((id(obj), getattr(obj, "_version", 0)),)
            if watched := rule_for(type(obj)).watched:
                return tuple, ((id(obj),),), watched(obj)
            reduction = obj.__reduce_ex__(PROTOCOL)
        except Exception:
            return by_address
        if isinstance(reduction, str):
            return by_address
        # The state comes after the object is in the memo, so it may refer back to the object.
        return tuple, (reduction[:2],), (reduction[2:3], *(list(i or ()) for i in reduction[3:5]))

    def _array(self, array: Any) -> Any:
        layout = array.dtype.str, array.shape
        if array.nbytes > (SAMPLED_BYTES if self._sampled else MAX_ARRAY_BYTES):
            self.is_whole = False
            array = array.flat[:: max(1, array.size // SAMPLES)]
        return tuple, ((*layout, zlib.crc32(array.ravel("K").view("u1"))),)
