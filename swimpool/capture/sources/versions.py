"""The version of an installed package, found without importing it.

`importlib.metadata` would read every distribution's file list, which takes seconds on NFS.
"""

import functools
import os
from importlib.machinery import ModuleSpec

from swimpool.stealing.ids import digest

_SUFFIXES = (".dist-info", ".egg-info")


def version_of(spec: ModuleSpec) -> str:
    """The names and versions of the distributions that provide a top-level module."""
    found = _metadata_of(spec)
    return " ".join(sorted(os.path.basename(each) + _content(each) for each in found))


def counts_by_content(spec: ModuleSpec) -> bool:
    return any(map(_content, _metadata_of(spec)))


def _metadata_of(spec: ModuleSpec) -> list[str]:
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    folders = {os.path.dirname(place) for place in places}
    return [os.path.join(each, name) for each in folders for name in _providers(each, spec.name)]


@functools.lru_cache(maxsize=1024)
def _content(metadata: str) -> str:
    """A digest of what was installed from a folder, a repository or a file, and otherwise "".

    The version of such a package need not change when its code does.
    """
    if not os.path.exists(os.path.join(metadata, "direct_url.json")):
        return ""
    if _lines(metadata, "INSTALLER") == ["conda"]:  # which builds every package from a folder
        return ""
    hashed = [line for line in _lines(metadata, "RECORD") if ",sha" in line]
    code = sorted(line for line in hashed if ".dist-info/" not in line and line[:3] != "../")
    return "+" + digest(*map(str.encode, code)).hex()


def _providers(folder: str, module: str) -> list[str]:
    distributions, modules = _listing(folder)
    wanted = module.lower()
    if wanted in distributions:
        return distributions[wanted]
    return [
        entry
        for name, entries in distributions.items()
        if name not in modules  # the others are named after their module
        for entry in entries
        if module in _top_levels(os.path.join(folder, entry))
    ]


@functools.lru_cache(maxsize=64)
def _listing(folder: str) -> tuple[dict[str, list[str]], set[str]]:
    distributions: dict[str, list[str]] = {}
    modules = set()
    try:
        entries = os.listdir(folder)
    except OSError:
        entries = []
    for entry in entries:
        if entry.endswith(_SUFFIXES):
            distributions.setdefault(entry.partition("-")[0].lower(), []).append(entry)
        else:
            modules.add(entry.removesuffix(".py").lower())
    return distributions, modules


@functools.lru_cache(maxsize=1024)
def _top_levels(metadata: str) -> frozenset[str]:
    lines = _lines(metadata, "top_level.txt") or _lines(metadata, "RECORD")
    return frozenset(line.partition("/")[0].partition(".")[0] for line in lines)


def _lines(metadata: str, name: str) -> list[str]:
    try:
        with open(os.path.join(metadata, name), encoding="utf-8", errors="replace") as file:
            return [line.strip() for line in file]
    except OSError:
        return []
