import pytest


def pytest_itemcollected(item):
    """Once a test has used JAX, it warns of each fork, though an element's is followed by exec."""
    item.add_marker(pytest.mark.filterwarnings("ignore:os.fork:RuntimeWarning"))
