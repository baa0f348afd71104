"""What `import swimpool` begins: the script is read, and its imports are watched from then on."""

import builtins

from swimpool.capture import start
from swimpool.capture.sources import imports


def watch() -> None:
    start.script()
    imports.install(_history)
    if imports.local_modules():
        _history()
    if hasattr(builtins, "__IPYTHON__"):
        from swimpool.capture.sources.autoreload import reload_whole_modules

        reload_whole_modules()


def _history() -> imports.Watcher:
    from swimpool.capture.state.history import history

    history.take_in_unwatched()
    return history
