"""What an element checks at `Pool()`, as it becomes the seed, and as it leaves."""

import os
import shlex
import sys

from swimpool import notices
from swimpool.capture import start
from swimpool.capture.sources.imports import Source, read
from swimpool.capture.sources.pins import Pins
from swimpool.discovery.schedulers import INDEX_VARIABLES, Element
from swimpool.script.find_run import SharedRun
from swimpool.script.preamble import commandline, route, split_runs
from swimpool.script.preamble.commandline import CommandLine
from swimpool.script.preamble.masks import MASK, holds, masked
from swimpool.script.preamble.open_files import emptied_on_opening
from swimpool.stealing.ids import digest
from swimpool.store import elements, resuming
from swimpool.store.directory import RunDirectory

MAX_NAMED = 3  # files in a warning
MAX_ARGUMENTS_CHARS = 400  # in a warning


class Checks:
    def __init__(
        self, run: SharedRun, element: Element | None, directory: RunDirectory | None
    ) -> None:
        self._run = run
        self._element = element
        self._directory = directory
        self._line: CommandLine | None = None
        self._index_variable = ""  # that the script reads
        self._for_each_element: list[str] = []  # warnings
        self._for_the_end: list[str] = []

    def at_pool(self, pins: Pins) -> None:
        self._index_variable = variable = _index_variable(pins)
        run = self._run
        # If the index is part of the run's name, each element has a run of its own.
        naming = " ".join(start.arguments[1:] if run.is_default else run.name.split(os.sep)[-2:])
        indices = filter(None, (run.label, os.environ.get(variable)))
        if variable and run.launch and not any(holds(naming, index) for index in indices):
            self._for_each_element.append(
                f"the script reads {variable}, but the elements share one run, and only one of "
                "them gets past Pool(). If each chooses its input or output by its index, only "
                "that one's is made. Map over all the inputs instead, or give each element a pool "
                "of its own with Pool(run=False)."
            )
            self._warn(self._for_each_element[-1])

    def as_seed(self, launch: str, pins: Pins, *, is_first: bool) -> None:
        if not (frames := route.frames_to_pool()):
            return
        self._warn_of_open_files()
        if self._directory:
            self._line = None if is_first else commandline.read(self._directory, launch)
            if self._line is None:
                self._line = self._describe(route.steps_of(frames), pins)
                commandline.write(self._directory, launch, self._line)
            self._look_for_twin()
            if is_first and self._run.is_default:
                self._mention_unfinished_run()

    def at_end(self) -> None:
        """Repeats the warnings, which by now are far up in the log or in another element's."""
        for warning in self._for_the_end:
            notices.say(warning)
        self._look_for_twin()

    def on_dismissal(self) -> None:
        """This element's script never got past `Pool()`, but has had its input and its files."""
        directory, run = self._directory, self._run
        if run.launch is None and route.frames_to_pool():  # its user sees no seed's warning
            self._warn_of_open_files()
        line = commandline.read(directory, run.launch) if directory and run.launch else None
        if directory and line and not line.has_our_arguments(self._element):
            ours, theirs = (
                shlex.join(words)[:MAX_ARGUMENTS_CHARS] or "none"
                for words in (start.arguments[1:], line.arguments)
            )
            text = (
                f"the script was not run with this element's arguments ({ours}), but only with "
                f"those of element {line.label} ({theirs}), because they share one run. For an "
                "answer to each, set SWIMPOOL_RUN to a folder for each."
            )
            notices.say(text)
            elements.note_failure(directory, run.launch, run.label, elements.WARNING + text)

    def _warn(self, text: str) -> None:
        notices.warn(text)
        self._for_the_end.append(text)

    def _warn_of_open_files(self) -> None:
        label = self._run.label
        knows_index = self._index_variable or holds(" ".join(start.arguments[1:]), label)
        own = [label] if knows_index else []
        paths = [
            path
            for path in emptied_on_opening()
            if (name := self._from_top(path)) == masked(name, self._element, *own)
        ]
        if paths:
            more = f" and {len(paths) - MAX_NAMED} more" * (len(paths) > MAX_NAMED)
            self._warn(
                f"the script opens {', '.join(paths[:MAX_NAMED])}{more} for writing above Pool(). "
                "Every element runs that code, so one that starts later empties the file, and what "
                "was written is lost. Open it below Pool(), best as open(pool.output(name), 'w')."
            )

    def _mention_unfinished_run(self) -> None:
        if hint := resuming.unfinished_hint(self._run.name, sys.argv[0], sys.argv[1:]):
            notices.warn(hint)

    def _look_for_twin(self) -> None:
        if self._run.is_default and self._element and self._line:
            split_runs.warn_of_twin(self._run.name, self._element, self._line)

    def _describe(self, steps: list[route.Step], pins: Pins) -> CommandLine:
        # With `python -m`, swimpool may have been imported before there was a script.
        path = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        script = start.script() or Source("__main__", path, False, read(path) or b"")
        place, label = self._from_top(script.path), self._run.label
        place = MASK if os.path.isabs(place) else masked(place, self._element, label)
        return CommandLine(
            label=label,
            program=commandline.program(self._element),
            script=script.path,
            arguments=list(start.arguments[1:]),
            masked_arguments=commandline.masked_arguments(self._element),
            masked_script=digest(script.text, os.fsencode(place)).hex(),
            is_certain=route.is_certain(steps) and sys.argv[1:] == list(start.arguments[1:]),
            named=self._run.argument,
            lines=[step.line for step in steps if step.module == "__main__"],
            setting=commandline.setting(),
            home=os.getcwd(),
            sources={each.path: digest(each.text).hex() for each in (script, *pins.sources)},
            files={file.path: file.digest.hex() for file in pins.files},
            warnings=self._for_each_element,
        )

    def _from_top(self, path: str) -> str:
        """Relative, if it lies in the folder from which the job was submitted."""
        top = (self._element and self._element.submit_dir) or start.first_folder
        return os.path.realpath(path).removeprefix(os.path.join(os.path.realpath(top), ""))


def _index_variable(pins: Pins) -> str:
    """The array index variable that the script reads, if any. Its calls are free to read one."""
    names = [name for name in INDEX_VARIABLES if name in os.environ]
    readers = [s for s in pins.sources if any(name.encode() in s.text for name in names)]
    if not readers:
        return ""
    used: set[str] = set()
    for step in route.steps_of(route.frames_to_pool()):
        used |= route.texts_used(step.tree, step.scope)
    for source in readers:
        tree = route.parse(source.text)
        used |= route.texts_used(tree, tree, is_imported=source.module != "__main__")
    return next((name for name in names if name in used), "")
