"""Tries one library's samples, and prints what it found as JSON.

`survey.py LIBRARY keys` gives their fingerprints. `survey.py LIBRARY calls` also uses them, in the
script and through a pool. Each sample is made in a script of its own, and again in a local module.
"""

import importlib
import json
import sys
import textwrap
import types
from pathlib import Path

import swimpool
from swimpool.capture.calls import call_keys
from swimpool.capture.capturer import Capturer
from swimpool.capture.code import Code
from tests.science.samples import SAMPLES

PLACES = ("script", "module")
FUNCTIONS = """
def use(x): return repr({use})
def captured(): return use(x)
def same(x): return x
"""


def script(library, name, place, n):
    imports, samples = SAMPLES[library]
    make, use = samples[name]
    text = f"{textwrap.dedent(imports)}\n{textwrap.dedent(make).replace('$', str(n))}\n"
    if place == "module":
        Path(f"local_{name}_{n}.py").write_text(text)
        importlib.invalidate_caches()
        text = f"from local_{name}_{n} import *\n"
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(text + FUNCTIONS.format(use=use), "sweep.py", "exec"), vars(main))
    return main


def keys(main):
    capturer = Capturer(None, (), Code())
    (argument,) = call_keys(capturer.function(id).one((main.x,), {}).inputs)
    return [argument.hex(), capturer.function(main.captured).one((), {}).function_key.hex()]


def attempt(action, *args):
    try:
        return action(*args)
    except Exception as error:
        return f"failed: {error!r:.300}"


def examine(pool, main, found):
    found["unused"] = attempt(keys, main)
    found["captured"] = attempt(lambda: pool.submit(main.captured).result())
    found["argument"] = attempt(lambda: pool.submit(main.use, main.x).result())
    found["result"] = attempt(lambda: main.use(pool.submit(main.same, main.x).result()))
    found["serial"] = main.use(main.x)
    found["used"] = attempt(keys, main)


def survey(library, mode, *only):
    sys.path.insert(0, str(Path.cwd()))
    cases = [(name, place) for name in only or SAMPLES[library][1] for place in PLACES]
    report = {case: {"keys": attempt(keys, script(library, *case, 2))} for case in cases}
    if mode == "keys":
        for case in cases:
            report[case]["other"] = attempt(keys, script(library, *case, 3))
    else:
        with swimpool.Pool(1) as pool:
            for case in cases:
                examine(pool, script(library, *case, 2), report[case])
    print(json.dumps({" in a ".join(case): found for case, found in report.items()}))


if __name__ == "__main__":
    from tests.science import survey as imported  # this module outlives `__main__`

    imported.survey(*sys.argv[1:])
