import pytest

import swimpool
from tests.farm import PATIENCE_S, wait_for
from tests.pool.calls import Board


@pytest.fixture(scope="package")
def pool():
    with swimpool.Pool(2) as pool:
        yield pool


@pytest.fixture(scope="package")
def solo():
    """With one worker, calls start in a known order."""
    with swimpool.Pool(1) as pool:
        yield pool


@pytest.fixture
def board(tmp_path):
    board = Board(tmp_path)
    yield board
    board.release()


@pytest.fixture
def occupy(board):
    """Submits a call that holds a worker until `board.release()`, and waits for it to start."""

    def occupy(pool):
        future = pool.submit(board.step, "held", True)
        wait_for(lambda: "held" in board.started())
        return future

    return occupy


@pytest.fixture
def drain(board):
    """Returns all that has started, once a one-worker pool has nothing left to run."""

    def drain(pool):
        # Requests are taken in order, so when this is answered, earlier cancellations are done.
        assert pool.submit(abs, 0).cancel()
        board.release()
        pool.submit(abs, 0).result(PATIENCE_S)
        return board.started()

    return drain
