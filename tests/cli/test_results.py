"""`results` and `failures` on one real run, away from its script."""

import csv
import enum
import io
import json
import shutil

import numpy as np
import pytest

import swimpool
from tests.cli.asking import SWIMPOOL, Terminal, ask, ask_json
from tests.farm import Farm

# Some versions of Python pickle an enum's member by its name.
SOLID = "Phase.SOLID" if enum.Enum("E", "A").A.__reduce_ex__(5)[0] is getattr else "Phase(1)"

HOSTILE = "=cmd|<img src=x>\x1b]0;owned\x07[red]\r\n\u202e\udc80"
SWEEP = f"""
import collections, dataclasses, enum
import numpy as np
from model import Lattice

@dataclasses.dataclass
class Fit:
    energy: float
    tags: list

class Phase(enum.Enum):
    SOLID = 1

Point = collections.namedtuple("Point", "x y")

def square(x):
    return x * x

def fit(point, lattice, phase):
    return Fit(-1.5 * point.x, [phase, lattice])

def echo(value):
    return value

def cold(x, why):
    if x == 0:
        raise KeyError(x)
    raise ValueError(f"{{why}} {{x}}")

def crash(x):
    os._exit(3)

loop = []
loop.append(loop)
values = [{HOSTILE!r}, " @SUM(A1)", float("nan"), np.arange(300_000), loop, {{(1, 2): b"x"}}]
with swimpool.Pool() as pool:
    pool.submit(fit, Point(1, 2), Lattice(8), phase=Phase.SOLID).result()
    list(pool.map(echo, values))
    for x in range(8):
        pool.submit(cold, x, {HOSTILE!r}).exception()
    pool.submit(crash, "this").exception()
    for y in pool.map(square, range(20_000)):
        print(y)
    sys.exit(3)
"""
MODEL = """
from probe import note
note("imported", "model")

class Lattice:
    def __init__(self, size):
        self.size = size

    def __setstate__(self, state):
        note("unpickled", "model")
        vars(self).update(state)
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("swept"))
    try:
        farm.write(MODEL, "model.py", prelude="")
        farm.write(SWEEP)
        assert farm.start().wait() == 3
        yield farm
    finally:
        farm.clean_up()


def test_a_notebook_gets_the_data_of_classes_that_it_lacks_and_runs_none_of_them(
    swept, monkeypatch
):
    monkeypatch.syspath_prepend(swept.folder)
    before = swept.notes("model")
    first, *calls = swimpool.results(swept.run)
    point, lattice = first.args
    assert (first.function, point.x, point[1], lattice.size) == ("fit", 1, 2, 8)
    assert (first.result.energy, first.result.tags) == (-1.5, [first.kwargs["phase"], lattice])
    assert repr(first.result) == f"Fit(energy=-1.5, tags=[{SOLID}, Lattice(size=8)])"
    with pytest.raises(AttributeError, match="not its methods"):
        lattice.sweep()
    assert calls[0].result == calls[0].args[0] == HOSTILE
    assert np.array_equal(calls[3].result, np.arange(300_000))
    assert np.array_equal(calls[3].args[0], np.arange(300_000))
    assert [(c.args, c.result) for c in calls[6:]] == [((x,), x * x) for x in range(20_000)]
    assert swept.notes("model") == before


def test_json_lines_are_strict_and_keep_text_exactly(swept):
    shown = ask("results", swept.run, "--jsonl")
    rows = [json.loads(line, parse_constant=pytest.fail) for line in shown.stdout.splitlines()]
    assert shown.stdout.isascii()
    assert rows[0] == {
        "function": "fit",
        "args": [{"x": 1, "y": 2}, {"size": 8}],
        "kwargs": {"phase": SOLID},
        "result": {"energy": -1.5, "tags": [SOLID, {"size": 8}]},
    }
    echoed = [HOSTILE, " @SUM(A1)", "nan", list(range(300_000)), ["..."], {"(1, 2)": "b'x'"}]
    assert [row["result"] for row in rows[1:7]] == echoed
    assert len(rows) == 20_007
    assert "leaves out 9 calls that failed" in shown.stderr


def test_csv_has_a_column_for_each_field_and_no_formula(swept):
    text = ask("results", swept.run, "--csv").stdout
    limit = csv.field_size_limit(len(text))
    rows = list(csv.DictReader(io.StringIO(text)))
    csv.field_size_limit(limit)
    filled = [{name: cell for name, cell in row.items() if cell} for row in rows]
    assert filled[0] == {
        "function": "fit",
        "arg1.x": "1",
        "arg1.y": "2",
        "arg2.size": "8",
        "kwarg.phase": SOLID,
        "result.energy": "-1.5",
        "result.tags": json.dumps([SOLID, {"size": 8}]),
    }
    safe = "'=cmd|<img src=x>\\x1b]0;owned\\x07[red]\\r\n\\u202e\\udc80"
    assert filled[1] == {"function": "echo", "arg1": safe, "result": safe}
    assert filled[2]["result"] == "' @SUM(A1)"
    assert filled[-1] == {"function": "square", "arg1": "19999", "result": str(19_999**2)}


def test_text_has_one_line_for_each_call(swept):
    lines = ask("results", swept.run).stdout.split("\n")
    assert (len(lines), lines[-2]) == (20_008, f"square(19999) = {19_999**2}")
    assert lines[1] == f"echo({HOSTILE!r}) = {HOSTILE!r}"


def test_failures_are_grouped_by_where_they_arose(swept):
    found = ask_json("failures", swept.run)
    assert found["script"] == "the script exited with 3"
    groups = [(g["function"], g["count"], len(g["cases"])) for g in found["calls"]]
    assert groups == [("cold", 7, 7), ("cold", 1, 1), ("crash", 1, 1)]
    [(host, count)] = found["calls"][0]["hosts"].items()
    assert count == 7
    [lost] = found["calls"][2]["cases"]
    assert (lost["call"], lost["host"]) == ("crash('this')", host)
    assert "crashed its worker 3 times" in lost["error"]

    status, raw = Terminal(swept, "failures", columns=200).finish()
    assert (status, raw.count("Traceback"), raw.count("cold(")) == (0, 2, 6)
    assert "and 2 more" in raw
    assert r"\x1b]0;owned\x07[red]\r" in raw
    assert not {"\x07", "\u202e"} & set(raw)
    assert ask("failures", swept.run, "--all").stdout.count("cold(") == 8


@pytest.mark.parametrize("words", ["results", "results --csv", "output", "output -f"])
def test_head_is_quiet(swept, words):
    line = f'set -o pipefail; "$0" {words} | head -1'
    for unbuffered in (None, 1):
        piped = swept.spawn("bash", "-c", line, SWIMPOOL, PYTHONUNBUFFERED=unbuffered)
        assert (piped.wait(), piped.out.count("\n"), piped.err) == (141, 1, "")


def test_a_full_disk_gets_one_line(swept):
    piped = swept.spawn("bash", "-c", '"$0" status >/dev/full', SWIMPOOL)
    assert (piped.wait(), piped.err.count("\n")) == (2, 1)
    assert "No space left" in piped.err


def test_damage_anywhere_costs_only_what_it_hit(swept, tmp_path):
    run = shutil.copytree(swept.run, tmp_path / "run")
    ledger = run / "_swimpool/terms/1"
    whole = ledger.read_bytes()
    for at in (whole.index(b"Lattice"), whole.index(b"owned"), len(whole) // 3, len(whole) - 9000):
        ledger.write_bytes(whole[:at] + bytes(8) + b"!" + whole[at + 9 :])
        for command in ("failures", "report", "results"):
            shown = ask(command, run)
            assert (shown.exit_code, shown.stderr.count("bytes at offset")) == (0, 1)
        assert "square(0) = 0\n" in shown.stdout
