"""The functions that rebuild libraries' values. Stored pickles name them: add, but never rename."""

import contextlib
import functools
import hashlib
import os
import weakref
from collections.abc import Callable
from typing import Any

from swimpool.capture.lru import Lru
from swimpool.capture.stored import Scope, module
from swimpool.stealing.ids import blob_id

MAX_BUILT = 256  # compiled functions and the like that a process keeps, so as to build each once
MAX_SCRIPTS = 16  # whose SymPy dummies a worker can tell from its own
MAX_HDF5_FILES = 64  # that a worker keeps open

# By token. Equal tokens stand for equal values, and None is equal to nothing.
_built: Lru[bytes | None, Any] = Lru(MAX_BUILT)
_dummy_ranges: Lru[int, range] = Lru(MAX_SCRIPTS)
_hdf5_files: Lru[str, tuple[object, Any]] = Lru(MAX_HDF5_FILES)
astropy_units: weakref.WeakValueDictionary[tuple[str, ...], Any] = weakref.WeakValueDictionary()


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
    """It takes memory only where its views are written."""
    return module("torch").UntypedStorage(size, device="cpu")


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
        if getattr(context, key, None) != value:  # setting the digits would round the bits
            setattr(context, key, value)
    return context


def gmpy2_context(options: dict[str, Any]) -> Any:
    context = module("gmpy2").context()
    assign(context, options)
    return context


def assign(target: object, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        setattr(target, key, value)


def jax_function(token: bytes | None, cls: Any) -> Any:
    """A jitted function that this process has already, or else an empty one."""
    return _built.get(token) or cls.__new__(cls)


def jax_fill(function: Any, state: tuple[Any, ...]) -> None:
    token, own_state, attributes = state
    if _built.get(token) is not function:
        function.__setstate__(own_state)
        vars(function).update(attributes)
        _once(token, lambda: function)


def astropy_unit(cls: Any, names: tuple[str, ...]) -> Any:
    return astropy_units.setdefault(names, cls(list(names)))


def sympy_dummy(cls: Any, name: str, assumptions: Any, start: int | None, distance: int) -> Any:
    """`start` is where the script's serial numbers begin, or None if this is the script."""
    if start is None:
        start = cls._base_dummy_index
    elif start + distance not in (_dummy_ranges.get(start) or ()):
        _dummy_ranges.put(start, range(start, start + distance + 1))
    return cls(name, start + distance, **assumptions)


def sympy_start_of(index: int) -> int | None:
    """For a dummy that came from a script, where that script's serial numbers begin."""
    return next((each.start for each in _dummy_ranges.values() if index in each), None)


def pint_registry(
    scope: Scope, name: str, token: Any, home: Any, cls: Any, source: Any, number_type: type
) -> Any:
    """The registry that the local module `home` made, or else a new one."""
    found = scope.definitions.get(name) or getattr(home, name.partition(":")[2], None)
    if not isinstance(found, cls):
        found = _once(token, lambda: cls(source, non_int_type=number_type))
    return scope.define(name, found)


def pint_fill(registry: Any, state: dict[str, Any]) -> None:
    """It may have some of this already, from its module or from an earlier function."""
    registry.disable_contexts()
    is_changed = False
    for table, definitions in state["definitions"].items():
        for key, definition in definitions.items():
            if getattr(registry, table).get(key) != definition:
                getattr(registry, table)[key], is_changed = definition, True
    for key in state["definitions"]["_units"]:
        registry._units_casei[key.lower()].add(key)
    if is_changed:
        registry._build_cache()
    for context in state["contexts"]:
        registry._contexts |= dict.fromkeys((context.name, *context.aliases), context)
    for context, defaults in state["enabled"]:
        registry.enable_contexts(context, **defaults)
    assign(registry, state["options"])
    registry.formatter.default_format = state["format"]
    built_in = [f for f in registry.preprocessors if is_pints_own(f)]
    registry.preprocessors = built_in + state["preprocessors"]
    if state["application"]:
        module("pint").set_application_registry(registry)


def is_pints_own(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("pint.")


def pint_fill_context(context: Any, state: tuple[Any, ...]) -> None:
    transformations, context.redefinitions = state
    for transformation in transformations:
        context.add_transformation(*transformation)


def pint_named(scope: Scope, name: str | None) -> Any:
    try:
        return pint_registry_of(name and scope.find(name))
    except AttributeError:
        return pint_registry_of(None)


def pint_registry_of(found: Any) -> Any:
    """`found` is a registry or its Quantity class. Away from the script, pint's own stands in."""
    pint = module("pint")
    registry = vars(found).get("_REGISTRY") if isinstance(found, type) else found
    is_registry = isinstance(registry, module("pint.facets").GenericPlainRegistry)
    return registry if is_registry else pint.get_application_registry().get()


def pint_unit(registry: Any, powers: tuple[tuple[str, Any], ...]) -> Any:
    for name, _ in powers:
        with contextlib.suppress(module("pint").UndefinedUnitError):  # it can still be printed
            registry.get_name(name)  # which defines a unit with a prefix
    return registry.Unit(registry.UnitsContainer(dict(powers)))


def pint_quantity(registry: Any, magnitude: Any, powers: tuple[tuple[str, Any], ...]) -> Any:
    return registry.Quantity(magnitude, pint_unit(registry, powers))


def file_stamp(path: str) -> tuple[int, int]:
    """What every host that sees a file agrees on."""
    with open(path, "rb") as file:  # opening it makes NFS look again
        status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def file_identity(path: str) -> tuple[str, int, int]:
    """The same only for one file under one running kernel."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        boot = file.read()
    status = os.stat(path)
    return boot, status.st_dev, status.st_ino


def _describe(describe: Callable[[str], object], path: str) -> object:
    """An ImportError tells the pool that this worker cannot run the call, though another may."""
    try:
        return describe(path)
    except OSError as error:
        raise ImportError(
            f"the script has {path} open, but {os.uname().nodename} cannot open it "
            f"({error.strerror}). Keep it on a file system that all hosts share."
        ) from None


def _changed(path: str) -> ImportError:
    return ImportError(
        f"{path} on {os.uname().nodename} is not as it was when the script made this call. Keep "
        "it on a file system that all hosts share, and unchanged until the calls are done."
    )


def hdf5_file(path: str, stamp: tuple[int, int], content: bytes | None, *keyed: object) -> Any:
    """`content` is its hash, which is looked at only if the file has been written since."""
    found = _describe(file_stamp, path)
    if found != stamp and (content is None or file_hash(path) != content):
        raise _changed(path)
    opened_at, file = _hdf5_files.get(path) or (None, None)
    if file and opened_at != found:
        file.close()  # or else HDF5 would go on using what it has read of the old one
    if not file:
        file = module("h5py").File(path, "r", locking=False)  # the script may write to it later
        _hdf5_files.put(path, (found, file))
    return file


def file_hash(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def hdf5_member(file: Any, name: str) -> Any:
    return file[name]


def writable_map(view: tuple[Any, ...], identity: object, *keyed: object) -> Any:
    if _describe(file_identity, view[0]) != identity:
        raise ImportError(
            f"a worker on {os.uname().nodename} cannot write to the memmap {view[0]}: it is on "
            "another host than the script, and hosts would overwrite each other's pages, or the "
            'file was replaced. Open it with mode "r" if calls only read it, or return the data.'
        )
    return _map("r+", *view)


def read_only_map(view: tuple[Any, ...], stamp: Any, content: bytes | None, *keyed: object) -> Any:
    """`content` is its hash, which is looked at only if the file has been written since."""
    found: Any = _describe(file_stamp, view[0])
    if found == stamp:
        return _map("r", *view)
    if content and found[0] >= stamp[0] and array_hash(array := _map("r", *view)) == content:
        return array
    raise _changed(view[0])


def _map(mode: str, path: str, cls: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    numpy = module("numpy")
    whole = numpy.memmap(path, "u1", mode)
    array = numpy.ndarray.__new__(cls, shape, dtype, whole, offset, strides)
    if cls is numpy.memmap:
        vars(array).update(vars(whole), offset=offset)
    return array


def array_hash(array: Any) -> bytes:
    flat = module("numpy").asarray(array).ravel("F" if array.flags.fnc else "C")
    return blob_id(flat.view("u1").data)


def refusing_copy(array: Any, message: str) -> Any:
    """A copy that can be read. A write to it raises `message`."""
    array.flags.writeable = False
    return array.view(_refusing_type(message))


@functools.lru_cache(MAX_BUILT)
def _refusing_type(message: str) -> Any:
    ndarray = module("numpy").ndarray

    def write(self: Any, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise ValueError(message)
        ndarray.__setitem__(self, key, value)

    def plain(self: Any, protocol: int) -> Any:
        return self.view(ndarray).copy().__reduce_ex__(protocol)

    def wrap(self: Any, array: Any, context: Any = None, is_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array

    body = {"__setitem__": write, "__reduce_ex__": plain, "__array_wrap__": wrap}
    return type("memmap", (ndarray,), body)
