"""Makes a worker's process and its local modules look as the script's did."""

import contextlib
from collections.abc import Callable, Iterator, Set
from types import ModuleType
from typing import TYPE_CHECKING

from swimpool.capture.sources.imports import Source, local_modules
from swimpool.capture.state import child_processes, process, settings
from swimpool.capture.state.process import Values

if TYPE_CHECKING:
    from swimpool.capture.sources.observer import Observer
    from swimpool.capture.state.variables import Changes, Places, Variables

# Imports add to these, and they would turn an import's warning into an error.
_AFTER_IMPORTS = frozenset({settings.LOGGING, settings.WARNINGS})


class Kept:
    """What an initializer has set, which wins over the script's."""

    values: Set[str] = frozenset()
    places: "Places | None" = None


class Mirror:
    """The watcher of a worker's imports, and the keeper of its state between functions."""

    def __init__(self) -> None:
        self.baseline = process.Baseline()
        self.observer: Observer | None = None  # in a shared run
        self.circumstances: dict[str, tuple[Values, bytes]] = {}  # of the script's imports
        self._values: Values = {}
        self._kept: Set[str] = frozenset()  # what the initializer has set
        self._variables: Variables | None = None
        self._depth = 0
        self._constants: dict[str, dict[str, int]] = {}  # as this worker's imports left them
        self._expected: dict[str, dict[str, int]] = {}

    def turn_to(self, values: Values, changes: "Changes", kept: Kept | None) -> None:
        self._kept = kept.values if kept else frozenset()
        names, self._values = _differing(self._values, values) - self._kept, values
        if names:
            self.baseline.apply(values, names, self._on_arguments_read)
        if changes or self._variables:
            self.variables.show(changes, kept.places if kept else None)

    def mark_leftovers(self) -> None:
        if self._variables:
            self._variables.by_calls.mark()

    def assume(self, values: Values) -> None:
        self._values = values

    @property
    def variables(self) -> "Variables":
        if self._variables is None:
            from swimpool.capture.state.variables import Variables

            self._variables = Variables()
        return self._variables

    @contextlib.contextmanager
    def loading(self, values: Values, kept: Kept | None) -> Iterator[None]:
        """Surrounds the unpickling of a function, whose imports must not change its settings."""
        self.turn_to(_without(values, _AFTER_IMPORTS), (), kept)
        before = process.lasting_values()
        try:
            yield
        finally:
            self._restore(before, before.keys() | process.lasting_values().keys())

    @contextlib.contextmanager
    def initializing(
        self, values: Values, changes: "Changes", assigned: Set[str]
    ) -> Iterator[Kept]:
        """Surrounds an initializer. Logging waits, or its `basicConfig` would do nothing."""
        self.turn_to(_without(values, {settings.LOGGING}), changes, None)
        before, kept = self.baseline.read(), Kept()
        with self.variables.watching(local_modules(), assigned) as places:
            yield kept
        kept.values, kept.places = _differing(before, self.baseline.read()), places

    def expect(self, expected: dict[str, dict[str, int]]) -> None:
        """Compares the script's constants with those of each module, now or once it is imported."""
        self._expected = expected
        for name in expected.keys() & self._constants.keys():
            from swimpool.capture.state.constants import compare

            compare(name, self._constants[name], expected[name])

    def choose(self, found: Source) -> bytes:
        return self.observer.choose(found) if self.observer else found.text

    @contextlib.contextmanager
    def importing(self, module: ModuleType, source: Source) -> Iterator[None]:
        from swimpool.capture.sources import data_files
        from swimpool.capture.state import constants

        choose = self.observer.files.choose_file if self.observer else None
        with self._as_at_import(source.module), data_files.watching(module, source, choose) as read:
            yield
        self.variables.on_import(module)
        self._constants[source.module] = constants.constants_of(module)
        self.expect(self._expected)
        if self.observer:
            self.observer.on_import(source, read.files.values())
            began_s = self.observer.launch.began_s
            if source.module in self.circumstances:
                data_files.warn_of_added(read.files.keys() - data_files.pinned.keys(), began_s)
                expected = (f for f in data_files.pinned.values() if f.module == source.module)
                data_files.warn_of_removed(expected, read.files)
            elif self._depth:  # the script's import of the outer module did without this one
                data_files.warn_of_added([source.path], began_s)

    def after_library(self, name: str) -> Callable[[str], None] | None:
        if name == "multiprocessing.spawn":
            return child_processes.hand_on_main
        return settings.on_import if settings.awaits(name) else None

    @contextlib.contextmanager
    def _as_at_import(self, name: str) -> Iterator[None]:
        """Restores, for one import, the state that the script had when it imported the module."""
        if name not in self.circumstances:
            yield
            return
        then, changes = self.circumstances[name]
        before = process.lasting_values()
        differing = _differing(before, then)
        self._restore(then, differing)
        self._depth += 1
        try:
            with self.variables.instead(changes):
                yield
        finally:
            self._depth -= 1
            if not self._depth:  # what its import has set, the script may have set again since
                differing = _differing(before, process.lasting_values())
            self._restore(before, differing)

    def _restore(self, values: Values, names: Set[str]) -> None:
        names = names & _differing(values, process.lasting_values())
        names = _without(dict.fromkeys(names - self._kept), _AFTER_IMPORTS).keys()
        self.baseline.apply(values, names, self._on_arguments_read)

    def _on_arguments_read(self, module: str) -> None:
        if self.observer:
            self.observer.on_arguments_read(module)


def _differing(some: Values, others: Values) -> set[str]:
    names = some.keys() | others.keys()
    return {n for n in names if (n in some, some.get(n)) != (n in others, others.get(n))}


def _without(values: Values, names: Set[str]) -> Values:
    return {name: value for name, value in values.items() if name.partition(":")[0] not in names}
