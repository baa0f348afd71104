"""A bad argument gets an error that names it, and an odd but sensible one works."""

import itertools
import math
import os

import pytest

import swimpool
from swimpool import notices
from swimpool.script import mapping
from swimpool.settings import network_secret


@pytest.mark.parametrize("timeout", [math.inf, 1e300, 10**400], ids=["inf", "float", "int"])
def test_an_endless_timeout_is_no_limit(pool, timeout):
    assert list(pool.map(abs, [-1], timeout=timeout)) == [1]
    assert pool.submit(abs, -1).result(timeout) == 1
    assert pool.submit(abs, -1).exception(timeout) is None
    assert next(pool.as_completed([pool.submit(abs, -1)], timeout)).result() == 1
    assert pool.options(timeout=timeout).submit(abs, -1).result() == 1


def test_a_chunksize_that_was_computed_by_division_works(pool):
    assert list(pool.map(abs, range(9), chunksize=9 / 4, buffersize=2)) == list(range(9))


@pytest.mark.parametrize(
    ("attempt", "kind", "words"),
    [
        (lambda pool: pool.map(abs, [1], chunksize="a"), TypeError, "chunksize must be a whole"),
        (lambda pool: pool.map(abs, [1], chunksize=None), TypeError, "chunksize must be a whole"),
        (lambda pool: pool.map(abs, [1], chunksize=math.nan), ValueError, "chunksize must be"),
        (lambda pool: pool.map(abs, [1], timeout=math.nan), ValueError, "timeout of map"),
        (lambda pool: pool.map(abs, [1], timeout=[1]), TypeError, "timeout of map"),
        (lambda pool: pool.map(abs, itertools.count()), ValueError, "buffersize=1000"),
        (lambda pool: pool.map(abs, enumerate(itertools.repeat(1))), ValueError, "has no end"),
        (lambda pool: pool.submit(abs, 1).result("1m"), TypeError, "timeout of result"),
        (lambda pool: pool.as_completed([], "1m"), TypeError, "timeout of as_completed"),
        (lambda pool: pool.as_completed(pool.map(abs, [1])), TypeError, "futures that submit"),
        (lambda pool: pool.as_completed(pool.submit(abs, 1)), TypeError, "a list of futures"),
        (lambda pool: pool.once(1.5), TypeError, "once takes a function"),
        (lambda pool: pool.output(5), TypeError, "an output's name"),
        (lambda pool: pool.output("a\0"), ValueError, "null character"),
        (lambda pool: pool.options(memory=10**400), ValueError, "memory="),
        (lambda pool: pool.options(duration=10**400), ValueError, "duration must be finite"),
        (lambda _: swimpool.Pool(initializer=print, initargs=5), TypeError, r"initargs=\(5,\)"),
        (lambda _: swimpool.Pool(bind=7000), TypeError, "bind must be text"),
        (lambda _: swimpool.Pool(run="a\0"), ValueError, "a run is named by"),
    ],
)
def test_a_bad_argument_is_named_and_the_pool_goes_on(pool, attempt, kind, words):
    with pytest.raises(kind, match=words):
        attempt(pool)
    assert pool.submit(abs, -1).result() == 1


def test_an_endless_iterable_may_go_with_one_that_ends(pool):
    assert list(pool.map(pow, itertools.count(), itertools.repeat(2, 3))) == [0, 1, 4]


def test_map_says_once_that_it_is_still_reading(pool, monkeypatch, capfd):
    monkeypatch.setattr(mapping, "LONG_INPUT_CALLS", 5000)
    monkeypatch.setattr(notices, "_given", {})
    assert sum(pool.map(abs, range(20_000))) == sum(pool.map(abs, (x for x in range(20_000))))
    assert capfd.readouterr().err.count("is still reading") == 1


def test_a_secret_that_is_not_utf8_keeps_all_its_bytes_on_the_way_to_the_peer(monkeypatch):
    secrets = set()
    for last in b"\xfe\xff":
        monkeypatch.setitem(os.environb, b"SWIMPOOL_SECRET", b"\xe9" * 15 + bytes([last]))
        secrets.add(secret := network_secret())
        assert secret.encode(errors="replace").decode() == secret
    assert len(secrets) == 2
    monkeypatch.setitem(os.environb, b"SWIMPOOL_SECRET", b"\xe9" * 15)
    with pytest.raises(ValueError, match="too short"):
        network_secret()
