"""The rows for the large libraries in the table of settings."""

import pytest

from tests.capture.setting_examples import (
    CONSTANTS,
    HEAVY,
    HEAVY_IMPORTS,
    check_launches,
    check_round_trip,
    launch,
    python,
    round_trips,
)


@pytest.fixture(scope="module")
def trips(computed_once):
    return computed_once("settings", lambda folder: round_trips(folder, HEAVY_IMPORTS, HEAVY))


@pytest.mark.parametrize("example", HEAVY, ids=lambda example: example.change)
def test_a_setting_is_read_applied_elsewhere_and_reset(trips, example):
    check_round_trip(example, *trips[example])


def test_calls_see_each_setting_and_a_change_recomputes_them(farm):
    check_launches(farm, HEAVY_IMPORTS, HEAVY)


def test_the_version_of_astropys_constants(farm):
    for change, runs in ("", 1), (CONSTANTS.change, 2), (CONSTANTS.change, 2):
        farm.write(f"""
            {change}
            import astropy.constants
            def call():
                note("call")
                return {CONSTANTS.probe}
            with swimpool.Pool() as pool:
                assert pool.submit(call).result() == {CONSTANTS.probe}
            """)
        launch(farm)
        assert farm.runs() == {"call": runs}


@pytest.mark.slow
def test_torchs_contexts_around_a_map(tmp_path):
    done = python(
        tmp_path,
        """
        import swimpool, torch
        def modes(_):
            product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
            return product.requires_grad, product.is_inference(), product.dtype, product.device
        with swimpool.Pool(1) as pool:
            for context in (
                torch.no_grad, torch.inference_mode, torch.enable_grad, torch.inference_mode,
                torch.no_grad, lambda: torch.autocast("cpu"), lambda: torch.device("meta"),
                torch.enable_grad,
            ):
                with context():
                    assert list(pool.map(modes, [0])) == [modes(0)], context
        """,
    )
    assert "swimpool: warning" not in done.stderr
