"""The functions that rebuild libraries' values. Stored pickles name them: add, but never rename."""

import functools
from collections.abc import Callable
from typing import Any

from swimpool.capture.lru import Lru
from swimpool.capture.stored import Scope, module

MAX_BUILT = 256  # compiled functions and the like that a process keeps, so as to build each once

# By token. Equal tokens stand for equal values, and None is equal to nothing.
_built: Lru[bytes | None, Any] = Lru(MAX_BUILT)


def _once(token: bytes | None, build: Callable[[], Any]) -> Any:
    found = _built.get(token)
    if found is None:
        found = build()
        if token is not None:
            _built.put(token, found)
    return found


def numba_function(scope: Scope, name: str | None, token: bytes | None, cls: Any) -> Any:
    """A compiled function that this process has already, or else an empty one."""
    return scope.define(name, _built.get(token) or cls.__new__(cls))


def numba_initialize(function: Any, code: Any, options: dict[str, Any]) -> None:
    if not hasattr(function, "__wrapped__"):
        function.__init__(code, **options)


def numba_compile(function: Any, token: bytes | None, signatures: Any) -> None:
    """With signatures, it takes no others. Without, it is compiled when it is called."""
    is_ufunc = hasattr(function, "add")
    if signatures and not (function._frozen if is_ufunc else not function._can_compile):
        for returned, *arguments in signatures:
            signature = tuple(arguments) if returned is None else returned(*arguments)
            if is_ufunc:
                function.add(signature)
            else:
                with module("numba.core.typeinfer").register_dispatcher(function):
                    function.compile(signature)
        function.disable_compile()
        if hasattr(function, "gufunc_builder"):
            function.build_ufunc()
    _once(token, lambda: function)


def numba_overload(function: Any, choose: Any, options: Any, strict: bool, inline: Any) -> None:
    module("numba.extending").overload(function, options, strict, inline)(choose)


def numba_cfunc(
    token: bytes | None, code: Any, signature: Any, options: Any, *loaded_first: object
) -> Any:
    returned, *arguments = signature
    return _once(token, lambda: module("numba").cfunc(returned(*arguments), **options)(code))


def numba_class(
    scope: Scope, name: str | None, token: bytes | None, plain: Any, fields: Any, *first: object
) -> Any:
    jitclass = module("numba.experimental").jitclass
    return scope.define(name, _once(token, lambda: jitclass(plain, list(fields))))


def numba_instance_type(cls: Any) -> Any:
    return cls.class_type.instance_type


def numba_instance(cls: Any) -> Any:
    """An instance of a jitclass whose constructor has not run. Its fields are still to be set."""
    return _numba_allocator(cls.class_type.instance_type)()


@functools.lru_cache(MAX_BUILT)
def _numba_allocator(kind: Any) -> Any:
    """numba allocates only on the way to `__init__`, so that is swapped for a moment."""
    njit, methods = module("numba").njit, kind.class_type.jit_methods
    cls = next(
        cls for cls, each in module("numba.extending").as_numba_type.lookup.items() if each is kind
    )
    constructor, methods["__init__"] = methods["__init__"], njit(lambda self: None)
    try:
        return njit(kind())(lambda: cls())
    finally:
        methods["__init__"] = constructor


def torch_storage(size: int) -> Any:
    """Zeros, which take no memory until they are written."""
    torch = module("torch")
    if size < 1 << 20:
        return torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage()
    pages = module("mmap").mmap(-1, size, flags=module("mmap").MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()


def torch_view(
    storage: Any,
    dtype: Any,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    content: Any,
    has_gaps: bool,
    is_conjugate: bool,
    is_negative: bool,
) -> Any:
    """`content` is its items in order if it has gaps, and else its stretch of the storage."""
    torch = module("torch")
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)
    target = tensor.new_empty(shape) if has_gaps else tensor
    module("ctypes").memmove(target.data_ptr(), content.ctypes.data, content.nbytes)
    if has_gaps:
        repeats = [slice(None) if stride else slice(1) for stride in strides]
        tensor[*repeats] = target[*repeats]
    torch._C._set_conj(tensor, is_conjugate)
    torch._C._set_neg(tensor, is_negative)
    return tensor


def torch_tensor(cls: Any, data: Any, requires_grad: bool) -> Any:
    torch = module("torch")
    if cls is torch.Tensor:
        return data.requires_grad_(requires_grad)
    return torch.Tensor._make_subclass(cls, data, requires_grad)


def torch_fill(tensor: Any, state: tuple[Any, ...]) -> None:
    torch = module("torch")
    grad, hooks, attributes = state
    if grad is not None:
        tensor.grad = grad
    for hook in hooks:
        tensor.register_hook(hook)
    if attributes and type(tensor).__setstate__ is not torch.Tensor.__setstate__:
        tensor.__setstate__(attributes)
    elif attributes:
        torch._utils._set_obj_state(tensor, attributes)


def mpmath_context(cls: Any, options: dict[str, Any]) -> Any:
    context = cls()
    for key, value in options.items():
        if getattr(context, key) != value:  # setting the digits would round the bits
            setattr(context, key, value)
    return context
