import pytest

from tests.cli.written import Written


@pytest.fixture
def written(tmp_path):
    return Written(tmp_path / "run")
