"""`status` and `wait` on runs whose summary is known, and every command on bad directories."""

import json
import os
import subprocess
import sys
import threading

import pytest

from swimpool import JobArray
from swimpool.capture.errors import pack_error
from swimpool.discovery.rendezvous import Rendezvous
from swimpool.stealing.claims import Ending
from swimpool.stealing.ledger.entries import Benched
from swimpool.stealing.protocol.summary import PeerSummary, Summary
from swimpool.store import submissions
from swimpool.store import summary as summaries
from swimpool.store.summary import write_summary
from swimpool.views.runs import Run
from swimpool.views.status import Watcher
from swimpool.views.status_fields import is_on
from tests.cli.asking import READERS, Terminal, ask, ask_json, plain
from tests.cli.written import Written, member
from tests.discovery.owners import give_away
from tests.farm import wait_for

HOSTILE = "\x1b]0;owned\x07[red]<b>"


def peer(number, host=None, role="peer", suspect=False, running=()):
    return PeerSummary(member(number, host), role, suspect, 4, 10 * number, 3, running)


@pytest.fixture
def live(written):
    """A run of 40 peers, whose lease is renewed."""
    peers = [peer(n, f"node{n // 2}.example.org") for n in range(4, 41)]
    peers += [peer(3, HOSTILE, suspect=True), peer(2, "gpu1", "heir", running=(HOSTILE,))]
    peers.append(peer(1, "gpu1", "seed", running=("anneal #7",)))
    written.lead(member(1))
    write_summary(written.directory, Summary(1, 1200, 3, 600, 2.0, tuple(peers)))
    lease, over = Rendezvous(written.directory, member(1)), threading.Event()

    def renew():
        while not over.wait(0.01):
            lease.renew()

    thread = threading.Thread(target=renew)
    thread.start()
    yield written
    over.set()
    thread.join()


def test_a_live_run_shows_its_counts_and_the_peers_that_matter_first(live):
    shown = ask("status", live.path)
    lines = shown.stdout.splitlines()
    assert (shown.exit_code, shown.stderr) == (3, "")
    assert lines[:3] == [
        f"running  {live.path}",
        "1,200 done, 3 failed, 600 left; 2 calls/s, about 5 min 0 s to go",
        "40 peers with 160 workers on 21 hosts, 1 suspect",
    ]
    assert lines[5].split() == ["gpu1", "1", "seed", "alive", "4", "10", "3", "anneal", "#7"]
    assert [line.split()[1] for line in lines[5:29]] == [str(n) for n in range(1, 25)]
    assert lines[29].startswith("and 16 more")
    fields = ask_json("status", live.path)
    assert (fields["state"], fields["left"], fields["seconds_left"]) == ("running", 600, 300)
    assert len(fields["peers"]) == 40
    assert fields["peers"][2] == {
        "id": "030303",
        "host": HOSTILE,
        "element": "3",
        "role": "peer",
        "state": "suspect",
        "workers": 4,
        "done": 30,
        "held": 3,
        "running": [],
        "saved_ago_s": [],
    }


def test_a_seed_whose_calls_fit_nobody_counts_as_alive_by_its_summary(written):
    written.lead(member(1))
    summary = Summary(1, 0, 0, 1, 0.0, (), waiting=("f needs 64 CPUs",))
    write_summary(written.directory, summary)
    watcher = Watcher(Run(str(written.path)), None)
    assert not watcher.look().led
    write_summary(written.directory, summary)
    assert watcher.look().led


@pytest.mark.parametrize(
    ("options", "elements"),
    [
        ("--host gpu1", [1, 2]),
        ("--host node2", [4, 5]),  # and not node20
        ("--host NODE2.example.org --host gpu1.example.org", [1, 2, 4, 5]),
        ("--host node3,node20 --host node3", [6, 7, 40]),
        ("--host node2.elsewhere.org", []),
        ("--host node", []),
    ],
)
def test_host_lists_only_the_peers_there_and_leaves_the_counts(live, options, elements):
    fields = ask_json("status", live.path, *options.split())
    assert [int(each["element"]) for each in fields["peers"]] == elements
    assert (fields["state"], fields["done"]) == ("running", 1200)


@pytest.mark.parametrize(
    ("name", "found"), [("10.0.0.1", True), ("10.0.0.2", False), ("10", False)]
)
def test_an_address_is_not_cut_at_its_first_dot(name, found):
    assert is_on(peer(1, "10.0.0.1"), name) is found


def test_host_names_a_host_with_no_peer_and_lifts_the_limit_on_rows(live):
    hosts = ",".join(f"node{n}" for n in range(1, 21))
    shown = ask("status", live.path, "--host", hosts)
    assert shown.exit_code == 3
    assert shown.stdout.count(" alive ") == 37
    assert "; 37 listed\n" in shown.stdout
    assert "no live peer is on node1\n" in shown.stdout
    refused = ask("status", live.path, "--host", "")
    assert (refused.exit_code, "a name is empty" in refused.stderr) == (2, True)


@pytest.mark.parametrize("columns", [16, 44, 100])
def test_any_terminal_gets_lines_that_fit_and_no_escapes_but_ours(farm, live, columns):
    status, raw = Terminal(farm, "status", "run", columns=columns).finish()
    assert status == 3
    assert "━" in raw
    assert "\x1b]" not in raw
    assert "\x07" not in raw
    assert max(map(len, plain(raw).splitlines())) <= columns
    assert "suspect" in raw
    assert (r"\x1b]0;owned\x07[red]<b>" in raw) or columns < 44


def test_no_color_and_an_ascii_terminal_are_heeded(farm, live):
    raw = Terminal(farm, "status", NO_COLOR=1).finish()[1]
    assert "1,200 done" in raw
    assert "\x1b[3" not in raw
    assert ";3" not in raw
    raw = Terminal(farm, "status", PYTHONIOENCODING="ascii").finish()[1]
    assert raw.isascii()
    assert "\\u" not in raw


def test_watch_redraws_within_the_screen_until_the_end_or_ctrl_c(farm, live):
    watching = Terminal(farm, "status", "--watch", lines=14).shows("and 35 more")
    filtered = Terminal(farm, "status", "--watch", "--host", "node2").shows("; 2 listed")
    piped = farm.command("status", "--watch", "--json", "--host", "gpu1")
    filtered.press(b"\x03")
    status, raw = filtered.finish()
    assert (status, "Traceback" in raw, "gpu1" in raw) == (130, False, False)
    assert "\x1b[?25h" in raw  # the cursor is back
    wait_for(lambda: piped.out)
    live.end(Ending.FINISHED)
    status, raw = watching.finish()
    assert (status, plain(raw).count("finished  run\n")) == (0, 1)
    assert piped.wait() == 0
    states = [(f["state"], len(f["peers"])) for f in map(json.loads, piped.out.splitlines())]
    assert states == [("running", 2), ("finished", 0)]


@pytest.mark.parametrize(
    ("how", "status"), [(Ending.FINISHED, 0), (Ending.FAILED, 1), (Ending.STOPPED, 5)]
)
def test_an_ended_run_gives_its_status_and_lists_no_peer(live, how, status):
    live.end(how, HOSTILE)
    for command in ("status", "wait"):
        shown = ask(command, live.path)
        assert (shown.exit_code, shown.stdout.split()[0]) == (status, how.name.lower())
        assert "\x1b" not in shown.stdout
        assert (f"SWIMPOOL_RUN={live.path} python sweep.py 'a b'\n" in shown.stdout) == bool(status)
    assert ask_json("status", live.path, "--host", "gpu1")["peers"] == []


def test_a_run_that_has_long_been_silent_is_incomplete_at_a_glance(written, monkeypatch):
    written.lead(member(1))
    with monkeypatch.context() as patch:
        patch.setattr(summaries.time, "time", lambda: 1e9)
        write_summary(written.directory, Summary(1, 5, 0, 7, 2.0, (peer(1),)))
    monkeypatch.setattr("swimpool.views.status.TAKEOVER_S", 3600.0)
    fields = ask_json("status", written.path)
    assert (fields["state"], fields["left"], fields["peers"]) == ("incomplete", 7, [])
    assert fields["calls_per_s"] is None
    waited = ask("wait", written.path, "--patience", "2")
    assert waited.exit_code == 4
    assert "no sign of the seed; waiting up to 2 s" in waited.stderr


def test_an_end_that_a_stale_listing_hides_is_not_taken_for_an_incomplete_run(written, monkeypatch):
    for term in (1, 2):
        written.lead(member(term))
        write_summary(written.directory, Summary(term, term, 0, 0, 0.0, ()))
    written.end(Ending.FINISHED)
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: [n for n in listdir(path) if n == "1"])
    fields = ask_json("wait", written.path, "--patience", "0")
    assert (fields["state"], fields["done"]) == ("finished", 2)


def test_a_scheduler_that_cannot_be_asked_is_named_in_the_verdict(written):
    written.lead(member(1))
    array = JobArray(name="swimpool-launch", script="", log_prefix="", count=2)
    again = ("swimpool", "launch", "a b.py")
    submissions.write(
        written.directory, submissions.Submission("launch", "gone", "7", 0.0, "/", again, array)
    )
    fields = ask_json("wait", written.path, "--patience", "0")
    assert (fields["state"], fields["queued"]) == ("incomplete", None)
    assert "Elements may still be queued, but the scheduler did not tell" in fields["note"]
    assert fields["resume"] == "cd / && swimpool launch 'a b.py'"
    stopped = ask("stop", written.path)
    assert (stopped.exit_code, "were not cancelled" in stopped.stderr) == (0, True)


def test_equal_tracebacks_of_benched_peers_come_once(written):
    error = pack_error(ImportError(HOSTILE), "somewhere")
    benched = [Benched(what, member(n).id, f"n{n}", error) for n in (1, 2) for what in (b"f", b"g")]
    written.lead(member(1))
    write_summary(written.directory, Summary(1, 0, 0, 1, 0.0, (), tuple(benched)))
    written.end(Ending.STOPPED)
    shown = ask("status", written.path).stdout
    assert "benched: 2 peers on n1, n2" in shown
    assert shown.count(r"ImportError: \x1b]0;owned") == 1


def test_status_reads_only_the_head_of_the_ledger_and_imports_nothing_heavy(written):
    written.lead(member(1))
    write_summary(written.directory, Summary(1, 10**6, 0, 0, 0.0, ()))
    written.end(Ending.FINISHED)
    for term in (1, 2):
        os.truncate(written.terms.path(term), 1 << 36)  # far too long to read
    code = (
        "import atexit, sys; from swimpool.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    for words in (["--help"], ["status", "--json", str(written.path)]):
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        heavy = {"rich", "trio", "cryptography", "matplotlib", "cloudpickle", "zeroconf"}
        assert (done.returncode, heavy & set(done.stderr.split())) == (0, set())
    assert json.loads(done.stdout)["done"] == 10**6


def test_the_default_run_is_the_variable_or_else_the_newest_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "there is no run in" in ask("status").stderr
    for age_s, name in enumerate([".swimpool/new", "old", ".swimpool/oldest"]):
        run = Written(tmp_path / name)
        run.lead(member(1))
        run.end(Ending.FINISHED)
        for part in ("format", "terms"):
            os.utime(run.directory.inner(part), (1e9 - age_s, 1e9 - age_s))
    assert ask("status").stdout == "finished  .swimpool/new\n"
    assert ask("status", SWIMPOOL_RUN="old").stdout == "finished  old\n"
    assert ask("status", "oldest", SWIMPOOL_RUN="old").stdout == "finished  .swimpool/oldest\n"


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("missing", "there is no run at"),
        ("a file", "is not a run directory"),
        ("another folder", "is not a run directory"),
        ("another user's", "belongs to another user"),
        ("open to all", "others can write"),
        ("newer", "has format 2"),
        ("no format", "does not name a format"),
    ],
)
def test_a_bad_directory_gets_one_line_and_is_left_as_it_is(written, monkeypatch, harm, words):
    path, format_file = written.path, written.path / "_swimpool/format"
    match harm:
        case "missing":
            path = path / "nothing\nhere"
        case "a file":
            path = format_file
        case "another folder":
            path = path.parent
        case "another user's":
            give_away(monkeypatch, path)
        case "open to all":
            path.chmod(0o777)
        case _:
            format_file.unlink()
            format_file.write_text("swimpool run, format 2\n" if harm == "newer" else "\0")
    before = sorted(written.path.parent.rglob("*"))
    for command in READERS:
        refused = ask(command, path)
        assert (refused.exit_code, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
        assert words in refused.stderr
    assert sorted(written.path.parent.rglob("*")) == before


def test_a_damaged_claim_leaves_the_state_unknown_but_the_run_can_be_stopped(written):
    written.lead(member(1))
    os.truncate(written.terms.path(1), 5)
    refused = ask("status", written.path)
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    assert "is damaged" in refused.stderr
    for command in ("results", "failures", "report", "output", "stop"):
        assert ask(command, written.path).exit_code == 0
    assert ask("status", written.path).exit_code == 5


@pytest.mark.parametrize("command", ["output", "failures", "results", "report"])
def test_what_needs_a_directory_says_so_of_a_run_by_mdns(command):
    refused = ask(command, "mdns://sweep")
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    assert "Only status, wait and stop work by mDNS" in refused.stderr


def test_a_mount_that_hangs_is_named(written, monkeypatch):
    said = threading.Event()
    monkeypatch.setattr("swimpool.views.runs.SLOW_S", 0.0)
    monkeypatch.setattr(
        "swimpool.views.runs.say", lambda text: "file system" in text and said.set()
    )
    monkeypatch.setattr("swimpool.store.directory.RunDirectory.check", lambda _: said.wait(60))
    assert ask("output", written.path).exit_code == 0
    assert said.is_set()
