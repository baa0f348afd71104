"""What a row of the table of settings is, and the common ways to make one."""

import contextlib
import functools
import operator
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Options = Mapping[str, Any]

MAX_VALUE_BYTES = 1 << 20  # of one setting, pickled


class Row(NamedTuple):
    """Related settings, called its options. Each function takes the loaded `module` first.

    A setting is named `row:option`, or just `row` where the option is "".
    """

    name: str
    module: str
    read: Callable[[Any], Options]
    defaults: Callable[[Any], Options]  # an option that this lacks has the default None
    write: Callable[[Any, str, Any], object]
    # Makes a function whose result changes whenever that of `read` does, and is cheaper.
    watch: Callable[[Any], Callable[[], object]] | None = None
    # What goes into a fingerprint for an option and its value. Empty if nothing does.
    counted: Callable[[str, Any], Options] = lambda option, value: {option: value}
    # Shell patterns, between spaces, for what a script assigns to or calls to change these.
    covers: str = ""
    # The module that must be imported before an option is written, if that is not `module`.
    needs: Callable[[str], str] | None = None


class Option(NamedTuple):
    default: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def row_of(name: str, module: str, options: Mapping[str, Option], **rest: Any) -> Row:
    """A row whose options each have their own getter and setter."""
    defaults = {key: option.default for key, option in options.items()}
    return Row(
        name,
        module,
        functools.partial(_read_each, options),
        lambda _: defaults,
        lambda library, key, value: options[key].write(library, value),
        **rest,
    )


def attribute(path: str, default: Any) -> Option:
    """An option that is read and assigned as `library.path`."""
    *owners, last = path.split(".")

    def write(library: Any, value: Any) -> None:
        setattr(functools.reduce(getattr, owners, library), last, value)

    return Option(default, operator.attrgetter(path), write)


def attributes(defaults: Options) -> dict[str, Option]:
    return {path: attribute(path, default) for path, default in defaults.items()}


def functions(getter: str, setter: str, default: Any) -> Option:
    """An option that is read by `library.getter()` and set by `library.setter(value)`."""
    get, put = operator.attrgetter(getter), operator.attrgetter(setter)
    return Option(default, lambda lib: get(lib)(), lambda lib, value: put(lib)(value))


def combined(options: Mapping[str, Option]) -> Option:
    """Options that affect each other, as one: they are all reset, and then written in order."""

    def read(library: Any) -> tuple[tuple[str, Any], ...]:
        found = _read_each(options, library).items()
        return tuple((key, value) for key, value in found if value != options[key].default)

    def write(library: Any, changed: Any) -> None:
        for key, option in options.items():
            if _read_each({key: option}, library) != {key: option.default}:
                with contextlib.suppress(AttributeError):
                    option.write(library, option.default)
        for key, value in changed:
            options[key].write(library, value)

    return Option((), read, write)


def _read_each(options: Mapping[str, Option], library: Any) -> Options:
    found = {}
    for key, option in options.items():
        try:
            found[key] = option.read(library)
        except AttributeError:  # this version of the library lacks it
            continue
    return found


def no_defaults(library: Any) -> Options:
    return {}


def same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # arrays were compared
        return False


def pack(value: Any) -> Any:
    """Plain data stays as it is. All else becomes a pickle, to be loaded with its library."""
    if is_plain(value):
        return value.copy() if type(value) is list else value
    import cloudpickle

    data = cloudpickle.dumps(value)
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"it takes more than {MAX_VALUE_BYTES} bytes")
    return data


def unpack(value: Any) -> Any:
    if type(value) is bytes:
        return pickle.loads(value)
    return value.copy() if type(value) is list else value


def is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or kind is list:
        return all(type(item) is bytes or is_plain(item) for item in value)
    return value is None or (kind in (bool, int, float, str) and value == value)
