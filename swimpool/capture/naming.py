"""Which classes and functions a worker can import, and what the others are called.

Those of the script are called `module:qualname`. One that cannot be found under its qualified
name, such as a class made in a function, has `#n` added, counted in the order of capture.
"""

import contextlib
import functools
import io
import itertools
import os
import sys
import weakref
from collections import defaultdict, deque
from importlib.machinery import ModuleSpec
from typing import Any

MAX_KEPT_DEFINITIONS = 256  # local classes kept alive for results that are still to come

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_HOST_MODULES = ("swimpool", "sitecustomize", "usercustomize")

_rebuilt: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_numbered: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_by_number: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_counters: defaultdict[str, "itertools.count[int]"] = defaultdict(lambda: itertools.count(1))
_kept: deque[Any] = deque(maxlen=MAX_KEPT_DEFINITIONS)
in_use: dict[str, Any] = {}  # in a worker: the copies that the running function refers to


def is_local(name: str, path: str) -> bool:
    """Whether a module's file is the user's own, and not part of the installation."""
    return not (
        name.partition(".")[0] in _HOST_MODULES
        or _is_in_installation(path)
        or any((path + os.sep).startswith(_installed_in(str(each))) for each in sys.path)
    )


def installation_paths() -> tuple[str, ...]:
    """The entries of `sys.path` that hold Python's own modules and installed packages."""
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    beside = os.path.join(os.path.dirname(_STANDARD_LIBRARY[:-1]), "python")  # its zip file
    return tuple(p for p in paths if _is_in_installation(p + os.sep) or p.startswith(beside))


def _is_in_installation(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or not _SITE_FOLDERS.isdisjoint(path.split(os.sep))


@functools.lru_cache(maxsize=1024)
def _installed_in(folder: str) -> tuple[str, ...]:
    """The packages and files that `pip install --target` has put in a folder of `sys.path`."""
    folder = os.path.join(os.path.abspath(folder), "")
    found: set[bytes] = set()
    with contextlib.suppress(OSError):
        for name in () if _is_in_installation(folder) else os.listdir(folder):
            if name.endswith(".dist-info") and os.path.isfile(f"{folder}{name}/RECORD"):
                with io.FileIO(os.path.join(folder, name, "RECORD")) as record:
                    paths = (line.partition(b",")[0] for line in record.readall().splitlines())
                found.update(b"".join(path.partition(b"/")[:2]) for path in paths if path)
    return tuple(folder + os.fsdecode(each) for each in found - {b"../", b"bin/"})


def spec_of(module: object) -> ModuleSpec | None:
    try:
        spec = object.__getattribute__(module, "__spec__")  # which does not wake a lazy module
    except AttributeError:
        return None
    return spec if isinstance(spec, ModuleSpec) else None


def is_library(name: str) -> bool:
    """Whether a loaded module is installed, so that a worker's copy is as good as ours."""
    return _kind(name, id(sys.modules.get(name))) == "library"


def is_script(name: str) -> bool:
    """Whether a module's contents travel by value: `__main__`, tests, and the unimportable."""
    return _kind(name, id(sys.modules.get(name))) == "script"


@functools.lru_cache(maxsize=4096)
def _kind(name: str, _identity: int) -> str:
    module = sys.modules.get(name)
    if module is None or name in ("__main__", "__mp_main__"):
        return "script"
    spec = spec_of(module)
    if spec is None or spec.loader is None:  # made by hand, as some libraries do on import
        top = name.partition(".")[0]
        if top != name:
            return "library" if is_library(top) else "script"
        found = _find(name, None)
        return "library" if found and not is_local(name, found.origin or "") else "script"
    if not (spec.has_location and spec.origin and is_local(name, spec.origin)):
        return "library"
    if type(spec.loader).__module__.startswith("_pytest"):
        return "script"
    return "local" if _can_import(name) or not spec.origin.endswith(".py") else "script"


def _find(name: str, path: Any) -> ModuleSpec | None:
    """What an import would find if the module were not loaded."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def _can_import(name: str) -> bool:
    parent = name.rpartition(".")[0]
    path = getattr(sys.modules.get(parent), "__path__", None)
    if parent and (path is None or not _can_import(parent)):
        return False
    found, loaded = _find(name, path), spec_of(sys.modules.get(name))
    if found is None or loaded is None:
        return False
    return os.path.realpath(found.origin or "") == os.path.realpath(loaded.origin or "")


def look_up(module: str, qualname: str) -> Any:
    if module not in sys.modules and is_library(str(module).partition(".")[0]):
        with contextlib.suppress(ImportError):  # numpy.recarray names a submodule that loads late
            __import__(module)
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found


def is_top_level(definition: Any) -> bool:
    """Whether its module holds it under its qualified name."""
    qualname = getattr(definition, "__qualname__", None) or getattr(definition, "__name__", "")
    return look_up(definition.__module__, qualname) is definition


def is_importable(definition: Any) -> bool:
    return is_top_level(definition) and not is_script(definition.__module__)


def qualified(definition: Any) -> str:
    return f"{definition.__module__}:{definition.__qualname__}"


def numbered(definition: Any) -> str:
    if definition not in _numbered:
        base = qualified(definition)
        name = _numbered.setdefault(definition, f"{base}#{next(_counters[base])}")
        _by_number[name] = _by_number[base] = definition
        _kept.append(definition)
    return _numbered[definition]


def remember(definition: Any, name: str) -> None:
    """Note that this is a copy of what the script calls `name`."""
    with contextlib.suppress(TypeError, AttributeError):  # an object may have no hash, or none yet
        _rebuilt[definition] = name


def is_copy_of(obj: object, name: str) -> bool:
    with contextlib.suppress(TypeError):  # it is not hashable
        return _rebuilt.get(obj, "").partition("#")[0] == name
    return False


def was_rebuilt(definition: Any) -> bool:
    return definition in _rebuilt


def known_name(definition: Any) -> str | None:
    """The name under which the script can find it, if there is one."""
    if definition in _rebuilt:
        return _rebuilt[definition]
    return qualified(definition) if is_top_level(definition) else _numbered.get(definition)


def resolve(name: str) -> Any:
    base = name.partition("#")[0]
    module, _, qualname = base.partition(":")
    exact = _by_number.get(name) if name != base else None
    copies = [each for known, each in in_use.items() if known.partition("#")[0] == base]
    copy = copies[0] if len(copies) == 1 else in_use.get(name)
    for found in (copy, exact, look_up(module, qualname), _by_number.get(base)):
        if found is not None:
            return found
    raise AttributeError(
        f"this value needs {qualname!r} of the module {module}, which is not defined here. "
        "Define it at the top level of the script, before the value is read."
    )
