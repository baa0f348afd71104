"""The version of an installed package, found without importing it.

`importlib.metadata` would read every distribution's file list, which takes seconds on NFS.
"""

import functools
import os
from importlib.machinery import ModuleSpec

_SUFFIXES = (".dist-info", ".egg-info")


def version_of(spec: ModuleSpec) -> str:
    """The names and versions of the distributions that provide a top-level module."""
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    folders = {os.path.dirname(place) for place in places}
    return " ".join(sorted(name for folder in folders for name in _providers(folder, spec.name)))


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
    for name in ("top_level.txt", "RECORD"):
        try:
            with open(os.path.join(metadata, name), encoding="utf-8", errors="replace") as file:
                return frozenset(line.strip().partition("/")[0].partition(".")[0] for line in file)
        except OSError:
            continue
    return frozenset()
