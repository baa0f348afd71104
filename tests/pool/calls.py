"""Functions for the workers. They are apart from the tests so that no worker imports pytest."""

import time
from pathlib import Path


def echo(*args, **kwargs):
    return args, kwargs


def fail(error):
    raise error


def wait_until_exists(path):
    while not path.exists():
        time.sleep(0.01)


class Board:
    """A folder in which calls show that they have started, and wait to be let go."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def step(self, name, hold=False):
        with (self.folder / "started").open("a") as log:
            log.write(f"{name}\n")
        if hold:
            wait_until_exists(self.folder / "released")
        return name

    def started(self):
        log = self.folder / "started"
        return log.read_text().split() if log.exists() else []

    def release(self):
        (self.folder / "released").touch()


class Thing:
    """Can be weakly referred to."""
