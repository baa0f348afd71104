"""The script's classes that libraries make or amend: as globals, as arguments and as results."""

import os
import subprocess
import sys

import pytest

import swimpool
from tests.science.class_cases import CASES

KEYS = """
from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code

def keys():
    block = Capturer(None, (), Code()).function(use).one((make(),), {})
    return block.function_key.hex(), block.inputs_key.hex()
"""

FARM = """
import swimpool

def prepare(): make(), use

before = keys()
with swimpool.Pool(1, run="run") as pool:
    found = [pool.submit(use, make()).result()]
with swimpool.Pool(1, initializer=prepare) as pool:
    found += pool.map(use, [make(), make()])
for each in found:
    for got, expected in zip(each, use(make()), strict=True):
        assert got == expected and type(got) is type(expected), (got, expected)
assert keys() == before, "the keys changed with use"
print(*before)
"""


def python(folder, text, seed):
    (folder / "sweep.py").write_text(text)
    settings = os.environ | {"PYTHONHASHSEED": str(seed), "SWIMPOOL_BIND": "127.0.0.1"}
    command = [sys.executable, "sweep.py"]
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", CASES)
def test_they_behave_as_at_home_and_are_keyed_by_content(tmp_path, name):
    text, edits = CASES[name]
    keys = python(tmp_path, text + KEYS + FARM, seed=1)
    assert python(tmp_path, f"# moved\n{text}{KEYS}use(make())\nprint(*keys())", seed=2) == keys
    for old, new in edits:
        assert text.count(old) == 1
        assert python(tmp_path, text.replace(old, new) + KEYS + "print(*keys())", seed=1) != keys
    stored = list(swimpool.results(tmp_path / "run"))
    assert stored and "Unreadable" not in repr(stored), stored
