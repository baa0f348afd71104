"""The rows for the large libraries in the table of settings."""

import pytest

from tests.capture.setting_examples import HEAVY, HEAVY_IMPORTS, check_round_trip, round_trips


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    return round_trips(tmp_path_factory.mktemp("settings"), HEAVY_IMPORTS, HEAVY)


@pytest.mark.parametrize("example", HEAVY, ids=lambda example: example.change)
def test_a_setting_is_read_applied_elsewhere_and_reset(trips, example):
    check_round_trip(example, *trips[example])
