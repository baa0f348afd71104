"""Makes IPython's %autoreload import an edited local module again, as its option --full does.

By default it patches the changed parts into the loaded module. That leaves a module which no source
would give, so no worker could import its like.
"""

import contextlib
import importlib
from types import ModuleType

from swimpool.capture import naming


def reload_whole_modules() -> None:
    with contextlib.suppress(ImportError, AttributeError):  # before IPython 9 it always does
        home = importlib.import_module("IPython.extensions.deduperreload.deduperreload")
        patch = home.DeduperReloader.maybe_reload_module

        def patch_unless_local(reloader: object, module: ModuleType) -> bool:
            return naming.is_library(module.__name__) and bool(patch(reloader, module))

        home.DeduperReloader.maybe_reload_module = patch_unless_local
