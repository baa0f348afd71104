"""Lets `multiprocessing` inside a call start children that know the script's functions.

A forked child has them already. One that is spawned would run the script's file to get them, and
with it `Pool()`. It gets the function's pickles in place of that.
"""

import sys
from collections.abc import Callable
from typing import Any

from swimpool.capture.pickling.steps import Step

describe: Callable[[], Step | None] = lambda: None  # noqa: E731 (the worker's loader sets it)


def hand_on_main(module_name: str) -> None:
    spawn: Any = sys.modules[module_name]
    prepare = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data: dict[str, Any] = prepare(name)
        data.pop("init_main_from_path", None)
        data.pop("init_main_from_name", None)
        return data | {"swimpool": describe()}  # it is unpickled before the child's own work

    spawn.get_preparation_data = get_preparation_data
