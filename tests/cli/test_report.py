"""`report` on ledgers whose every time is known."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from swimpool.sims.plot import draw
from swimpool.sims.timeline import Activity
from swimpool.stealing.claims import Ending
from swimpool.stealing.ledger.entries import (
    Crashed,
    Job,
    Outcome,
    Result,
    Retried,
    Span,
    Started,
    Wanted,
)
from swimpool.stealing.ledger.history import Duplicate, Joined, Parted, Stolen
from swimpool.views.history import read_history
from swimpool.views.html_report import timeline
from swimpool.views.runs import Run
from tests.cli.asking import ask, ask_json
from tests.cli.written import member

A, B, C = map(member, (1, 2, 3))
HOSTILE = "<script>alert(1)</script>$x^$\x1b[2J节"


def job(count, name="f"):
    return Job(b"job", name, count, b"function", b"", ())


def result(peer, call, ended_s, seconds, calls=1, outcome=Outcome.RETURNED):
    own_clock_s = ended_s + 5000 * peer.id[0]
    return Result(b"job", call, call + calls, outcome, b"", peer.id, seconds, None, own_clock_s)


def again(sent):
    return Duplicate(b"job", sent.peer, 1, sent.seconds, sent.start, sent.ended_s)


def started(peer, call):
    return Started(Span(b"job", call, call + 1), peer.id, peer.host)


def drawn(written):
    return timeline(read_history(Run(str(written.path))))


def spans(picture, activity):
    bars = [bar for bar in picture.bars if bar.activity is activity]
    return sorted((bar.row, round(bar.start_s, 3), round(bar.stop_s, 3)) for bar in bars)


def repeated(fields):
    return {each["why"]: (each["calls"], round(each["seconds"], 3)) for each in fields["repeated"]}


def test_the_times_of_a_calm_run_add_up(written):
    written.lead(A)
    written.at(0, Joined(A, 1), Joined(B, 1), job(5), Stolen(A.id, B.id, 3))
    written.at(4, result(A, 0, 4, 4), result(B, 2, 4, 4, calls=2))
    written.at(10, result(A, 1, 8, 4), result(B, 4, 7, 3, outcome=Outcome.RAISED))
    written.end(Ending.FINISHED)
    fields = ask_json("report", written.path)
    assert fields["functions"] == [
        {
            "name": "f",
            "done": 4,
            "failed": 1,
            "queued_s": pytest.approx((0 + 4 + 0 + 2 + 4) / 5),
            "computing_s": pytest.approx(15 / 5),
            "transit_s": pytest.approx((2 + 3) / 5),
            "peak_bytes": None,
            "cpus": None,
        }
    ]
    assert (fields["end"], fields["elapsed_s"], fields["efficiency"]) == ("finished", 10, 0.75)
    assert (fields["steals"], fields["stolen_calls"], fields["peers_lost"]) == (1, 3, 0)
    assert fields["repeated"] == fields["takeovers"] == []
    assert spans(drawn(written), Activity.WORK) == [(0, 0, 4), (0, 4, 8), (1, 0, 4), (1, 4, 7)]
    shown = ask("report", written.path).stdout
    assert "efficiency  75%: 15 s of calls in 20 s of workers' time\n" in shown
    assert shown.splitlines()[-1].split() == ["f", "4", "1", "2", "s", "3", "s", "1", "s"]


def test_a_result_that_is_sent_again_is_not_work_that_was_done_again(written):
    safe, spilled, twice = result(B, 0, 2, 2), result(B, 1, 4, 2), result(C, 1, 7, 3)
    written.lead(A)
    written.at(0, Joined(A, 1), Joined(B, 1), job(3))
    written.at(1, started(A, 2))
    written.at(2, safe)
    written.spill(B, safe, spilled)
    written.lead(B)
    written.at(5, Joined(B, 1), Joined(C, 1), again(safe), again(spilled))
    written.at(7, again(twice), again(twice), result(B, 2, 7, 2))
    fields = ask_json("report", written.path)
    assert repeated(fields) == {"peer_lost": (1, 2), "finished_twice": (1, 3)}
    assert (fields["done"], fields["peers"], fields["peers_lost"], fields["end"]) == (3, 3, 1, None)
    assert fields["takeovers"] == [
        {"term": 2, "at_s": 5, "seed": str(B), "new_launch": False, "gap_s": 3, "reused": 2}
    ]
    picture = drawn(written)
    assert spans(picture, Activity.SEED) == [(0, 0, 2), (1, 5, 7)]
    assert spans(picture, Activity.WASTED) == [(0, 0, 2), (2, 4, 7)]
    assert [(death.row, death.at_s, death.warned) for death in picture.deaths] == [(0, 2, False)]


def test_each_kind_of_lost_work_has_its_reason_and_a_night_is_left_out(written):
    crash = Crashed(Span(b"job", 1, 2), A.id, A.host, 1, "was killed")
    retried = Retried(crash.span, A.id, 2, 2.0)
    written.lead(A)
    written.at(0, Joined(A, 2), Joined(B, 1), job(4))
    written.at(1, started(B, 0), started(A, 1), started(A, 3))
    written.at(3, crash, crash, Parted(B.id, True), started(A, 1))
    written.at(5, retried, retried, started(A, 1))
    written.at(10, result(A, 1, 10, 5, outcome=Outcome.RAISED))
    written.end(Ending.STOPPED)
    written.lead(C, "next")
    written.at(40_000, Joined(C, 1), Wanted(Span(b"job", 0, 4)))
    written.at(40_010, result(C, 0, 40_010, 10, calls=4))
    fields = ask_json("report", written.path)
    assert repeated(fields) == {
        "peer_left": (1, 3),
        "worker_crashed": (1, 3),
        "failed": (2, 7),
        "run_ended": (1, 10),
    }
    assert (fields["failed"], fields["takeovers"][0]["new_launch"]) == (0, True)
    assert fields["functions"][0]["queued_s"] == pytest.approx(3.75)
    picture = drawn(written)
    assert spans(picture, Activity.WORK) == [(2, 10.8, 20.8)]
    assert picture.subtitle == "11 h 6 min with no peer is left out"


def test_a_suspension_stops_a_peers_clock_but_is_not_taken_for_transit(written):
    written.lead(A)
    written.at(0, Joined(A, 1), Joined(B, 1), job(4))
    written.at(1, result(B, 0, 1, 1))
    written.at(6, Parted(B.id, False))
    written.at(101, Joined(B, 1))
    for call in (1, 2, 3):
        written.at(101 + call, result(B, call, 1 + call, 1))
    fields = ask_json("report", written.path)
    assert (fields["functions"][0]["transit_s"], fields["peers_lost"]) == (0, 0)
    assert spans(drawn(written), Activity.SUSPENDED) == [(1, 6, 101)]


def test_a_flood_of_short_calls_is_drawn_as_a_few_bars(written):
    written.lead(A)
    written.at(0, Joined(A, 1), job(5000))
    written.at(50, *(result(A, call, (call + 1) / 100, 0.01) for call in range(5000)))
    assert spans(drawn(written), Activity.WORK) == [(0, 0, 50)]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(written, tmp_path):
    odd = member(2, HOSTILE)
    written.lead(A)
    written.at(0, Joined(A, 1), job(1, HOSTILE))
    written.lead(odd)
    written.at(2, Joined(odd, 1), result(odd, 0, 2, 1))
    shown = ask("report", written.path, "--html", tmp_path / "report.html")
    assert (shown.exit_code, "\x1b" in shown.stdout) == (0, False)
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert page.text.count(HOSTILE.replace("\x1b", r"\x1b")) == 2
    [source] = page.sources
    picture = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()
    assert not [node for node in ElementTree.fromstring(picture).iter() if "script" in node.tag]
    assert set(re.findall(r'href="(.)', picture)) == {"#"}


def test_a_run_with_no_peer_yet_has_a_report(written, tmp_path):
    assert ask("report", written.path, "--html", tmp_path / "r.html").exit_code == 0
    assert "No peer has worked" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sweep.py", "such as report.html"),
        ("no/r.html", "is missing"),
        ("r.html", "pip install matplotlib"),
    ],
)
def test_a_page_that_cannot_be_made_gets_one_line(written, tmp_path, monkeypatch, name, words):
    monkeypatch.setattr("swimpool.sims.plot.find_spec", lambda _: None)
    refused = ask("report", written.path, "--html", tmp_path / name)
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    assert words in refused.stderr
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(("stop_s", "unit"), [(10, "seconds"), (3000, "minutes"), (1e5, "hours")])
def test_the_time_axis_has_a_unit_that_suits_the_run(written, stop_s, unit):
    written.lead(A)
    written.at(0, Joined(A, 1), job(1))
    written.at(stop_s, result(A, 0, stop_s, stop_s))
    [axes] = draw(drawn(written)).axes
    each_s = {"seconds": 1, "minutes": 60, "hours": 3600}[unit]
    assert axes.get_xlabel() == unit
    assert [float(tick.get_text()) * each_s for tick in axes.get_xticklabels()] == [
        *axes.get_xticks()
    ]
