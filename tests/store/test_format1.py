"""A run of format 1, which every release must open whole. Never regenerate it to mend a test.

`swimpool launch --on local -n 2 --cpus 1 --run run sweep.py` wrote it, with Python 3.11. While both
peers were in a call, the seed was stopped, and then killed once the other had spilled its results.
Its credentials were deleted afterwards.
"""

import dataclasses
import json
import re
import shutil
import sys
import typing
from collections import Counter
from pathlib import Path

import pytest

import swimpool
from swimpool.discovery.rendezvous import Presence, Rendezvous
from swimpool.p2p.wire import Member
from swimpool.stealing.claims import End, Launch
from swimpool.stealing.ledger.entries import Origin, Span
from swimpool.stealing.ledger.state import Reused
from swimpool.stealing.protocol.summary import OverdueCall, PeerSummary, Summary
from swimpool.stealing.resources import Needs, Size
from swimpool.store import resuming
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.record_types import Stored, decode
from swimpool.store.records import scan
from swimpool.store.summary import read_summary

FIXTURE = Path(__file__).with_name("format1")
GUIDE = (Path(__file__).parents[2] / "docs" / "run-directory.md").read_text()
WRITTEN_BY = (3, 11)
ENERGIES = [0, 3, 12, 27, 48, 75, 108, 147]
STDOUT = f"""token 336fc40e
energies {ENERGIES}
point 2 1.5
table {{'bytes': 20000, 'mean': [0.5, None]}}
failure no equilibrium at T=40
"""
LEDGER_FILES = ["terms/1", "terms/2", "terms/3", "spills/3cb5be1eb4113a4b"]


@pytest.fixture
def old(farm):
    shutil.copytree(FIXTURE, farm.folder, dirs_exist_ok=True)
    for path in (farm.run, *farm.run.rglob("*")):  # git keeps no modes
        path.chmod(0o700 if path.is_dir() else 0o600)
    return farm


def ask(farm, *words, stderr=""):
    command = farm.command(*words, "run")
    assert (command.wait(), command.err) == (0, stderr)
    return command.out


def some(found, *names):
    return [found[name] for name in names]


def test_status_and_output(old):
    status = json.loads(ask(old, "status", "--json"))
    assert some(status, "state", "done", "failed", "left", "peers") == ["finished", 10, 1, 0, []]
    assert ask(old, "output") == STDOUT


def test_results(old):
    left_out = "swimpool: this leaves out 1 call that failed (see `swimpool failures`)\n"
    lines = ask(old, "results", stderr=left_out).splitlines()
    assert lines[:8] == [f"energy({size}) = {energy}" for size, energy in enumerate(ENERGIES)]
    assert len(lines) == 10
    *_, point, table = swimpool.results(old.run)
    assert (point.function, point.args, point.kwargs) == ("locate", ({"a", "b"},), {"scale": 1.5})
    assert repr(point.result) == "Point(x=2, y=1.5)"
    assert (table.function, table.args) == ("measure", (b"ab" * 10_000,))
    assert table.result == {"bytes": 20000, "mean": [0.5, None]}


def test_failures(old):
    error = "ValueError: no equilibrium at T=40"
    [group] = json.loads(ask(old, "failures", "--json"))["calls"]
    case = {"call": "anneal(40)", "host": "node1", "error": error, "id": "6ee9deca-0"}
    assert group["cases"] == [case]
    assert group["traceback"].splitlines() == [
        "Traceback (most recent call last):",
        '  File "/tmp/sweep/sweep.py", line 41, in anneal',
        '    raise ValueError(f"no equilibrium at T={temperature}")',
        error,
    ]


def test_report(old):
    report = json.loads(ask(old, "report", "--json"))
    assert some(report, "end", "done", "failed") == ["finished", 10, 1]
    assert some(report, "peers", "peers_lost", "hosts", "steals", "stolen_calls") == [2, 1, 1, 1, 2]
    times = some(report, "elapsed_s", "computing_s", "worker_s")
    assert times == pytest.approx([10.277339, 2.596715, 12.880021])
    done = {each["name"]: (each["done"], each["failed"]) for each in report["functions"]}
    assert done == {"energy": (8, 0), "locate": (1, 0), "measure": (1, 0), "anneal": (0, 1)}
    repeated = {each["why"]: each["calls"] for each in report["repeated"]}
    assert repeated == {"peer_lost": 1, "failed": 1}
    [takeover] = report["takeovers"]
    assert some(takeover, "term", "seed", "reused") == [2, "3cb5be on node1 (element 1)", 6]


def test_what_no_command_shows(old):
    directory = RunDirectory(str(old.run), Files(pytest.fail))
    assert resuming.command(directory, None) == (
        "cd /tmp/sweep && swimpool launch --on local -n 2 --cpus 1 --run run sweep.py"
    )
    summary = read_summary(directory, 1)
    assert {peer.member.label: peer.role for peer in summary.peers} == {"2": "seed", "1": "heir"}
    needs = {state.job.name: state.job.needs for state in old.ledger(pytest.fail).jobs.values()}
    assert needs["measure"] == Needs(Size(memory_bytes=2 << 20), timeout_s=3600, retries=1)
    [contact] = Rendezvous(directory, Member(b"me", "", "", (), 0)).contacts()
    assert (str(contact), contact.addresses) == ("0567f5 on node1 (element 2)", ("127.0.0.1",))


def test_a_new_launch_reuses_what_succeeded(old):
    shutil.rmtree(old.run / "_swimpool/peers")  # their ports may be anyone's on this machine
    (old.run / "energies.csv").unlink()
    launch = old.command("launch", "--on", "local", "-n", 1, "--run", "run", "sweep.py")
    assert launch.wait() == 0
    assert (old.run / "stdout").read_text() == launch.out
    assert (old.run / "energies.csv").read_text().split() == list(map(str, ENERGIES))
    assert not re.search("damaged|torn|warning", launch.err)
    ran = Counter(line.split()[0] for line in (old.folder / "calls.log").read_text().splitlines())
    if sys.version_info[:2] == WRITTEN_BY:  # if this fails, fingerprints have changed
        assert ran == {"anneal": 2}
        assert launch.out == STDOUT
    else:
        assert ran == {"draw": 1, "energy": 8, "locate": 1, "measure": 1, "anneal": 2}
        assert launch.out.splitlines()[1:] == STDOUT.splitlines()[1:]


@pytest.mark.parametrize("name", LEDGER_FILES)
def test_every_record_decodes_and_the_guides_reader_finds_the_same(name):
    guide = {}
    exec(re.search(r"(?s)```python\n(.*?)```", GUIDE)[1], guide)
    path = FIXTURE / "run/_swimpool" / name
    with path.open("rb") as file:
        kinds = [type(decode(record)).__name__ for record in scan(file)]
    data = path.read_bytes()
    assert [record[0] for record in guide["records"](data)] == kinds
    harmed = data[:5] + b"?" + data[6:] + data[:20]
    assert [record[0] for record in guide["records"](harmed)] == kinds[1:]


def test_the_guide_lists_every_field_in_order():
    nested = Member, Launch, End, Span, Needs, Size, Presence, Summary, PeerSummary, Reused
    nested += OverdueCall, Origin
    rows = dict(re.findall(r"(?m)^\| `([A-Z]\w+)` \| (.*?) \|", GUIDE))
    listed = {name: re.findall(r"(?:^|, )`(\w+)`", fields) for name, fields in rows.items()}
    assert listed == {
        kind.__name__: [field.name for field in dataclasses.fields(kind)]
        for kind in (*typing.get_args(Stored), *nested)
    }
