"""torch's tensors, whose own pickles hold addresses, lose gradients and part views from their base.

A tensor travels as an empty storage, which its views share, and the bytes that it has there. So a
row of a large tensor costs only that row, and the bytes of a large one are cut out like any array.
"""

import sys
import weakref
from typing import Any

from swimpool import notices
from swimpool.capture.pickling.libraries import Pickler, Rule, imported
from swimpool.capture.pickling.steps import PROTOCOL, Reduction, Step, Unkeyed
from swimpool.capture.stored import libraries as rebuild

torch = sys.modules["torch"]

# Picklers tell what is shared by identity. Entries last only while a pickler holds them.
_storages: "weakref.WeakValueDictionary[int, _EmptyStorage]" = weakref.WeakValueDictionary()
_spans: weakref.WeakValueDictionary[tuple[int, ...], Any] = weakref.WeakValueDictionary()


class _EmptyStorage:
    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def __reduce__(self) -> Reduction:
        return rebuild.torch_storage, (Unkeyed(self._storage.nbytes()),)


class _Span:
    """Shows bytes of a storage to NumPy. `Tensor.numpy` would forbid resizing it from then on."""

    def __init__(self, storage: Any, address: int, size: int) -> None:
        self._storage = storage
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1"}


def _tensor(tensor: Any, pickler: Pickler) -> Any:
    kind = type(tensor)
    if kind.__reduce_ex__ not in (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__):
        return NotImplemented
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # it wraps other tensors
        return NotImplemented
    is_weight = isinstance(tensor, torch.nn.Parameter)
    if is_weight and not pickler.for_script and _is_shared(tensor):
        notices.warn(
            "a model is in shared memory, but workers get copies of it, so the script will not see "
            "how calls change its parameters. Have the calls return their changes.",
            "shared tensors",
        )
    with torch._C.DisableTorchFunctionSubclass():
        data = _data(tensor.detach())
        grad = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
        hooks = tuple((tensor._backward_hooks or {}).values())
        state = (grad, hooks, torch._utils._get_obj_state(tensor) or None)
        arguments = (kind, data, tensor.requires_grad)
    return rebuild.torch_tensor, arguments, state, None, None, rebuild.torch_fill


def _is_shared(tensor: Any) -> bool:
    return bool(tensor.is_cpu and tensor.layout is torch.strided and tensor.is_shared())


def _data(tensor: Any) -> Step:
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if not (is_dense and tensor.is_cpu and tensor.numel() and "numpy" in sys.modules):
        make, arguments = tensor.__reduce_ex__(PROTOCOL)
        return Step(make, *arguments)
    storage = tensor.untyped_storage()
    empty = _storages.setdefault(id(storage), _EmptyStorage(storage))
    shape, strides = tuple(tensor.shape), tensor.stride()
    reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    layout = (tensor.dtype, tensor.storage_offset(), shape, strides)
    flags = (tensor.is_conj(), tensor.is_neg())
    if has_gaps := reach > tensor.numel():
        items = tensor.new_empty(0).set_(storage, *layout[1:]).contiguous()
        content = _bytes(items, items.numel())
    else:
        content = _bytes(tensor, reach)
    return Step(rebuild.torch_view, empty, *layout, content, has_gaps, *flags)


def _bytes(tensor: Any, items: int) -> Any:
    storage = tensor.untyped_storage()
    place = (tensor.data_ptr(), items * tensor.element_size())
    span = sys.modules["numpy"].asarray(_Span(storage, *place))
    return _spans.setdefault((id(storage), *place), span)


def _storage_key(storage: Any) -> Reduction:
    untyped = getattr(storage, "_untyped_storage", storage)
    content = torch.empty(0, dtype=torch.uint8).set_(untyped.cpu())
    return type(storage), (
        getattr(storage, "dtype", None),
        untyped.device,
        content.numel() and content,
    )


def _generator(generator: Any, _: Pickler) -> Any:
    if generator is torch.default_generator:
        return imported("torch", "default_generator")
    return NotImplemented


def _optimizer(optimizer: Any, _: Pickler) -> Any:
    """Its own pickle drops the attributes of subclasses, such as LBFGS."""
    if type(optimizer).__getstate__ is not torch.optim.Optimizer.__getstate__:
        return NotImplemented
    # A scheduler wraps `step`, only to warn of calls in the wrong order.
    state = {key: value for key, value in vars(optimizer).items() if key != "step"}
    return object.__new__, (type(optimizer),), state


RULES = {
    "Tensor": Rule(_tensor),
    "TypedStorage": Rule(key=_storage_key),
    "UntypedStorage": Rule(key=_storage_key),
    "Generator": Rule(_generator),
    "Optimizer": Rule(_optimizer),
}
