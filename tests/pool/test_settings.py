"""The variables that stand in for a pool's arguments."""

import math

import pytest

from swimpool.settings import read_settings


@pytest.fixture
def idle_timeout_s(monkeypatch):
    def read(text):
        monkeypatch.setenv("SWIMPOOL_IDLE_TIMEOUT", text)
        return read_settings(None, None, None, None, None, False).idle_timeout_s

    return read


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("90.", 90),
        ("0.25", 0.25),
        ("0.30000000000000004", 0.1 + 0.2),
        (" 90 S ", 90),
        ("2.m", 120),
        ("1.5h", 5400),
        ("9999999999999h", 9999999999999 * 3600),
        pytest.param("9" * 400, math.inf, id="huge"),
        ("INF", math.inf),
        ("1h 30min", 5400),
        ("1:30:00", 5400),
    ],
)
def test_an_idle_timeout_is_seconds_or_any_duration(idle_timeout_s, text, seconds):
    assert idle_timeout_s(text) == seconds


@pytest.mark.parametrize("text", ["0", "0m", "-1", ".", "1.2.3", "nan", "1:30", "1h30", "m"])
def test_a_bad_idle_timeout_is_named(idle_timeout_s, text):
    with pytest.raises(ValueError, match="SWIMPOOL_IDLE_TIMEOUT must be"):
        idle_timeout_s(text)
