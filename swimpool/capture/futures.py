"""Puts the values of futures into a call whose arguments were pickled with their numbers."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from inspect import ismodule

from swimpool import notices
from swimpool.capture import naming, stored
from swimpool.capture.bundle import Bundle, Cache
from swimpool.capture.calls import Block
from swimpool.capture.fingerprints.encoder import MODULE, Encoder
from swimpool.capture.inputs import pack_rows, unpack
from swimpool.capture.limits import LARGE_BYTES, check_size
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.functions import is_definition
from swimpool.capture.pickling.steps import NUMBERS, PROTOCOL, SCOPE, Global, Step
from swimpool.capture.pickling.values import dump_with_functions
from swimpool.stealing.ids import BlobId, blob_id, digest
from swimpool.store.bodies import Reference


@dataclass(eq=False)
class Input:
    """A future's value, as any number of calls get it."""

    step: object  # what the pickle holds
    key: bytes
    blobs: dict[BlobId, bytes] = field(default_factory=dict)
    reference: Reference | None = None

    @classmethod
    def by_reference(cls, reference: Reference) -> "Input":
        step = Step(stored.referred_input, SCOPE, tuple(reference))
        return cls(step, reference.digest, reference=reference)

    @classmethod
    def by_value(cls, value: object, *, with_key: bool) -> "Input":
        if type(value) in NUMBERS:
            return cls(value, pickle.dumps(value, PROTOCOL))
        data, functions = dump_with_functions(value)
        if functions:  # the call may lack these
            bundle = Bundle(value, catalog := Catalog(), Cache(None))
            _warn_of_variables(catalog)
            name, blobs = blob_id(bundle.data), bundle.blobs()
            step = Step(stored.bundled, SCOPE, name)
            return cls(step, digest(name) if with_key else b"", blobs | {name: bundle.data})
        check_size(len(data), "argument")
        key = _key_of(value, data) if with_key else b""
        if len(data) < LARGE_BYTES:
            return cls(Step(stored.unseal, data), key)
        return cls(Step(stored.large_value, SCOPE, name := blob_id(data)), key, {name: data})


def with_inputs(block: Block, inputs: Sequence[Input]) -> Block:
    """The call's fingerprint then goes by their values, whichever calls have made those."""
    old, blobs = unpack(block.inputs), block.blobs.copy()
    for each in inputs:
        blobs |= each.blobs
    row = _dump(Step(stored.with_inputs, SCOPE, old.rows[0], tuple([each.step for each in inputs])))
    if len(row) > LARGE_BYTES:
        check_size(len(row), "call, with the values of its futures,")
        blobs[name := blob_id(row)] = row
        row = _dump(Step(stored.large_value, SCOPE, name))
    key = old.keys[0] and digest(old.keys[0], *[each.key for each in inputs])
    packed, inputs_key = pack_rows([row], [key]), key and digest(key)
    return replace(block, inputs=packed, blobs=blobs, inputs_key=inputs_key, futures=())


def _warn_of_variables(catalog: Catalog) -> None:
    read = (each for each in catalog.things.values() if isinstance(each, Global))
    if names := [e.key for e in read if not (is_definition(e.value) or ismodule(e.value))]:
        notices.warn(
            f"a future's value holds a function of the script that reads {', '.join(names)}. A "
            "call that takes this future gets that as it is when the value arrives, which may be "
            "after its submit. Return functools.partial(function, value), or pass future.result()."
        )


def _key_of(value: object, data: bytes) -> bytes:
    """One that goes by the pickle may differ in a replay, which costs a recomputation."""
    try:
        encoded = Encoder(catalog := Catalog()).value(value)
    except Exception:
        return digest(data)
    # The call's own key covers the script's top-level classes, but no other definition.
    things = (catalog.things.get(name) for name in encoded.needs if not name.startswith(MODULE))
    is_covered = all(isinstance(each, type) and naming.is_top_level(each) for each in things)
    return encoded.data if is_covered else digest(data)


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: object) -> object:
        return stored.SCOPE_ID if obj is SCOPE else None


def _dump(step: Step) -> bytes:
    file = io.BytesIO()
    _Pickler(file, PROTOCOL).dump(step)
    return file.getvalue()
