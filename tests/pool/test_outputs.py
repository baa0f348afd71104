"""`pool.output` where there is no run directory."""

from pathlib import Path

import pytest

import swimpool


def test_an_output_is_simply_its_name_and_its_folder_is_made(solo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert solo.output("tables/a.txt") == Path("tables/a.txt")
    assert (tmp_path / "tables").is_dir()


@pytest.mark.parametrize("name", ["", "/a.txt", "a/../../b", "stdout", "logs/a", "_swimpool"])
def test_names_that_a_shared_run_would_refuse_are_refused_everywhere(solo, name):
    refusal = "a path within the run|has its own"
    with pytest.raises(ValueError, match=refusal):
        solo.output(name)
    with pytest.raises(ValueError, match=refusal):
        solo.submit(lambda: swimpool.Pool().output(name)).result()
