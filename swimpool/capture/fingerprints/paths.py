"""Tells which part of a function or an argument cannot be pickled, or defeats reuse."""

import hashlib
import itertools
import marshal
import pickle
import re
import types
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, TypeAlias

from swimpool import notices
from swimpool.capture.describing import name_of
from swimpool.capture.fingerprints.encoder import MARSHAL_VERSION, Encoder
from swimpool.capture.fingerprints.walk import Node, Parts, Walk
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.functions import is_definition
from swimpool.capture.pickling.steps import ATOMS, Portable, Unkeyed, array_type

MAX_SAMPLED = 4096  # items of one value that an outline looks at
MAX_PATHS_SHOWN = 3
MAX_CHECKS = 4  # by `warn_of_unstable` for one name
MAX_CHECKED_NAMES = 64
HASH_BYTES = 6

# A short hash of each path in a value, and one of what is there, leaving out its parts.
Outline: TypeAlias = dict[bytes, bytes]

_NO_REUSE = "so no result that depends on it is reused, and each new seed starts from nothing."
_ADVICE = "Make it inside the function or in the pool's initializer"
_NOT_SHARED = "Calls share no memory and no locks with the script. Have them return their data."
_FOR_SHARING = re.compile(r"^multiprocessing\.|through inheritance")
_checks: Counter[str] = Counter()


class _Search(Walk):
    """Visits everything that is pickled, including what no fingerprint covers."""

    is_keyed = False
    max_nodes = max_items = 200_000

    def parts(self, value: Any, *, is_named: bool) -> Parts:
        if type(value) is Unkeyed:
            return [(0, value.value)]
        is_set = type(value) in (set, frozenset)
        parts = enumerate(value) if is_set else super().parts(value, is_named=is_named)
        return (part for part in parts if type(part[1]) not in ATOMS)


def explain_unpicklable(
    error: Exception, root: object, catalog: Catalog, name: str | None = None
) -> None:
    """Adds a note to the error. `root` is a function, or a row: `(kwargs or None, *args)`."""
    for node in _Search(catalog).nodes(_roots(root, name)):
        if node.error and (type(node.error), _gist(node.error)) == (type(error), _gist(error)):
            # From Python 3.14 on, pickle has added a path of its own, through our internals.
            notes = getattr(error, "__notes__", [])
            notes[:] = [note for note in notes if not note.startswith("when serializing")]
            if isinstance(node.value, Portable):  # its own error says what to do
                return
            error.add_note(
                f"{node} cannot be pickled, so it cannot reach the workers "
                f"({_type_of(node)}). {_advice(node, error)}"
            )
            return


def _advice(node: Node, error: Exception) -> str:
    if _FOR_SHARING.search(f"{type(node.value).__module__} {error}"):
        return _NOT_SHARED
    if isinstance(node.value, types.GeneratorType):
        return f"{_ADVICE}, or pass a list of its items."
    while node.parent:
        if isinstance((node := node.parent).value, Future):
            return "Only the futures of swimpool's pools stand for their values. Pass its result()."
    return f"{_ADVICE}, or keep it out of what the call uses."


def warn_of_unstable(root: object, catalog: Catalog, name: str | None = None) -> None:
    """Warns of a part of a function or a row that has no fingerprint, or a new one each time."""
    roots = _roots(root, name)
    title = next(iter(roots), "")
    if _checks[title] >= MAX_CHECKS or len(_checks) >= MAX_CHECKED_NAMES:
        return
    _checks[title] += 1
    failed: tuple[Node, Exception] | None = None
    for node in Walk(catalog).nodes(roots):
        above = node.parent and node.parent.named
        # The encoder does not look into functions and classes, so each of their variables is tried.
        is_due = above is failed[0] if failed else above is None or is_definition(above.value)
        if is_due and node.named is node and (error := _fault(node)):
            failed = node, error
            if isinstance(error, RecursionError):  # its parts are nearly as deep
                break
    if failed:
        node, error = failed
        notices.warn(
            f"{node} cannot be fingerprinted ({_type_of(node)}; {type(error).__name__}: "
            f"{_gist(error)}), {_NO_REUSE} {_ADVICE}, from plain data.",
            about=f"no fingerprint: {node}",
        )
    else:
        checked_outline(roots, catalog)


def checked_outline(roots: Mapping[str, object], catalog: Catalog | None = None) -> Outline:
    """The outline of the values. It is made twice, with a warning if the two differ."""
    outline = {_hash(node.path): own_hash(node) for node in Walk(catalog).nodes(roots)}
    for changed in _changed(roots, outline, catalog):
        if node := _unstable_owner(changed):
            notices.warn(
                f"{node} is different each time that it is pickled ({_type_of(node)}), "
                f"{_NO_REUSE} {_ADVICE}, or give it a __getstate__ that returns only its data.",
                about=f"no fingerprint: {node}",
            )
    return outline


def differences(roots: Mapping[str, object], earlier: Outline) -> list[str]:
    """The first few paths at which the values differ from an earlier outline."""
    return [str(node) for node in _changed(roots, earlier, None)]


def _changed(roots: Mapping[str, object], earlier: Outline, catalog: Catalog | None) -> list[Node]:
    found: dict[str, Node] = {}
    for node in Walk(catalog).nodes(roots):
        before = earlier.get(_hash(node.path))
        is_changed = before != own_hash(node) if before else node.parent is None
        if is_changed and not any(node.path[: len(n.path)] == n.path for n in found.values()):
            found.setdefault(str(node), node.named)
        if len(found) == MAX_PATHS_SHOWN:
            break
    return list(found.values())


def own_hash(node: Node) -> bytes:
    """A hash of the node's value without its parts. A large value is only sampled."""
    value, kind = node.value, type(node.value)
    own: object = None
    if kind in (str, bytes, bytearray):
        own = len(value), value[:MAX_SAMPLED], value[-MAX_SAMPLED:]
    elif kind in ATOMS:
        own = value
    elif kind in (list, tuple):
        own = len(value)
    elif kind in (dict, set, frozenset):
        keys = [_hash(key) for key in itertools.islice(value, MAX_SAMPLED) if type(key) in ATOMS]
        own = len(value), keys if kind is dict else len(value) <= MAX_SAMPLED and sorted(keys)
    elif kind is array_type() and not value.dtype.hasobject and not value.dtype.names:
        own = value.shape, value.flat[:: 1 + value.size // MAX_SAMPLED].tobytes()
    elif kind is types.FunctionType:
        own = value.__qualname__, value.__code__.co_code
    elif kind is pickle.PickleBuffer and memoryview(value).contiguous:
        own = value.raw()[:MAX_SAMPLED].tobytes()
    return _hash((kind.__name__, own))


def _hash(value: Any) -> bytes:
    return hashlib.blake2b(marshal.dumps(value, MARSHAL_VERSION), digest_size=HASH_BYTES).digest()


def _unstable_owner(node: Node) -> Node | None:
    """The nearest value, from this one upwards, whose fingerprint does change."""
    if not _fault(node) and _encoding(node) != _encoding(node):
        return node
    return node.parent and _unstable_owner(node.parent.named)


def _encoding(node: Node) -> bytes:
    return Encoder(Catalog()).value(node.value).data


def _fault(node: Node) -> Exception | None:
    try:
        _encoding(node)
    except Exception as error:
        return error
    return None


def _roots(root: Any, name: str | None) -> dict[str, object]:
    if type(root) is not tuple:
        return {name or name_of(root): root}
    of = f" of {name}" if name else ""
    kwargs, *args = root
    if callable(kwargs):  # this is no row, but an initializer and its arguments
        return {name_of(kwargs): kwargs, **_roots((None, *args[0]), "the initializer")}
    given = {**dict(enumerate(args, 1)), **(kwargs or {})}
    return {f"argument {key}{of}": value for key, value in given.items()}


def _type_of(node: Node) -> str:
    kind = type(node.value)
    verb = "is" if node.named is node else "holds"
    return f"it {verb} a {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")


def _gist(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]
