import pytest

from swimpool import notices


@pytest.fixture
def warnings(monkeypatch):
    """The texts that are given to `notices.warn`."""
    texts = []
    monkeypatch.setattr(notices, "warn", lambda text, about="": texts.append(text))
    return texts
