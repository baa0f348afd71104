"""The names under which pickles refer to the script's classes, functions and globals."""

from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

from swimpool.capture import naming
from swimpool.capture.pickling.steps import Global


class Catalog:
    """The names that a function and its arguments use for the script's things."""

    def __init__(self, parent: "Catalog | None" = None) -> None:
        self.things: dict[str, Any] = {}  # classes, functions and globals
        self.withheld: frozenset[str] = parent.withheld if parent else frozenset()
        self.has_pool = False  # one has been pickled, so the calls may submit others
        self.futures: dict[Any, int] | None = None  # of the row that is being pickled, numbered
        self._names: dict[int, str] = dict(parent._names) if parent else {}
        self._owners: dict[str, Any] = dict(parent._owners) if parent else {}

    def name(self, definition: Any) -> str | None:
        """Classes and top-level functions have names. Lambdas and closures are just values."""
        name = self._names.get(id(definition))
        if name is None:
            if naming.is_top_level(definition):
                name = naming.qualified(definition)
            elif not isinstance(definition, type):
                return None
            if name is None or name in self._owners:
                name = naming.numbered(definition)
            self._claim(name, definition)
        self.things[name] = definition
        return name

    def adopt(self, things: Mapping[str, Any]) -> None:
        """In a worker: these copies keep the names that they came under."""
        for name, thing in things.items():
            if not isinstance(thing, FunctionType) or naming.is_top_level(thing):
                self._claim(name, thing)

    def object_name(self, obj: object, qualified: str) -> str:
        """For an object that is pickled as its name, and is neither a class nor a function."""
        name = self._unique(qualified, obj)
        self.things[name] = obj
        return name

    def module(self, variables: dict[str, Any]) -> str:
        return self._unique(str(variables.get("__name__")), variables)

    def globals(self, variables: dict[str, Any], keys: Iterable[str]) -> tuple[Global, ...]:
        module = self.module(variables)
        found = []
        for key in keys:
            if key in variables:
                new = Global(module, key, variables[key])
                if new.name not in self.withheld:
                    found.append(self.things.setdefault(new.name, new))
        return tuple(found)

    def _unique(self, name: str, owner: object) -> str:
        if id(owner) not in self._names:
            while name in self._owners:
                name += "#"
            self._claim(name, owner)
        return self._names[id(owner)]

    def _claim(self, name: str, owner: object) -> None:
        self._names[id(owner)] = name
        self._owners[name] = owner
