"""`pool.once` under a new seed, and in a new launch."""

import pytest

from tests.runs.test_replay import replayed

ABOVE = """
import random, threading, numpy as np
from concurrent.futures import ThreadPoolExecutor
rng, own, lock, started = np.random.default_rng(), random.Random(), threading.Lock(), time.time()

def stamp(*_):
    with lock: return time.time()

class Walker:
    def __init__(self): self.rng = np.random.RandomState()
    def step(self): return self.rng.rand()
"""


def test_it_replays_whatever_the_function_captures_and_so_do_later_draws(farm):
    first, second = replayed(
        farm,
        """
print(pool.once(random.random), random.random(), pool.once(np.random.rand), np.random.rand())
print(pool.once(rng.integers, 10**9), rng.random(), pool.once(lambda: own.random()), own.random())
print(pool.once(stamp), pool.once(stamp, lock), pool.once(lambda: started))
walker, other = Walker(), np.random.default_rng()
print(pool.once(walker.step), walker.step(), pool.once(lambda g: g.random(), other), other.random())
for turn in range(3):
    now = time.time()
    print(pool.once(lambda: now), pool.once(rng.random))
print([pool.once(lambda: started + os.getpid() + n) for n in range(3)])
while (turn := turn - 1):
    print(pool.once(stamp), pool.once(rng.random))
""",
        ABOVE,
    )
    assert first.out == second.out
    assert "warning" not in second.err


def test_threads_get_their_own_values_in_whatever_order_they_come(farm):
    first, second = replayed(
        farm,
        """
order = [0, 1, 2, 3] if first_time("seed") else [2, 0, 3, 1]
def work(k): return k, pool.once(rng.random), pool.once(time.time), pool.once(lambda: started + k)
with ThreadPoolExecutor(1) as threads:
    print(sorted(threads.map(work, order)), rng.random())
""",
        ABOVE,
    )
    assert first.out == second.out


LOOPS = {
    "for": "for name in names:\n    {}",
    "while": "while names:\n    name = names.pop(0)\n    {}",
    "objects": "for box in [{{'name': n}} for n in names]:\n    name = box['name']\n    {}",
}
NAMES = 'names = ["a"] if first_time("seed") else ["b", "a"]\n'
SHOW = "print(name, pool.once(lambda: (name, stamp())))"


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.slow
def test_a_loop_in_another_order_gets_no_other_turns_value(farm, loop):
    first, second = replayed(farm, NAMES + loop.format(SHOW), ABOVE)
    assert second.out.startswith("b ('b', ")
    assert second.out.endswith(first.out)
    assert "warning" not in second.err


def test_arguments_with_no_fingerprint_are_told_apart_by_all_their_data(farm):
    body = """
def ending(n): return [0] * 30_000 + [n]
def unseen(n): return np.roll(ending(n), 2)
for make in (
    unseen, lambda n: unseen(n).view([("n", int)]), lambda n: np.ma.array(unseen(n)), ending,
    lambda n: [[each] for each in ending(n)], lambda n: {(n,)},
):
    for box in [[lock, make(ord(name))] for name in names]:
        digest = hashlib.md5(pickle.dumps(box[1])).hexdigest()
        print(pool.once(lambda box: hashlib.md5(pickle.dumps(box[1])).hexdigest(), box) == digest)
"""
    _, second = replayed(farm, NAMES + body, ABOVE + "import hashlib, pickle")
    assert second.out.split() == ["True"] * 12


def test_a_value_that_went_to_the_wrong_turn_is_reported(farm):
    loop = f"for turn in range(len(names)):\n    name = names[turn]\n    {SHOW}"
    _, second = replayed(farm, NAMES + loop, ABOVE)
    assert "pool.once(<lambda>) is reached in another order" in second.err


@pytest.mark.slow
def test_a_new_launch_keeps_values_and_draws_only_for_the_same_code_and_arguments(farm):
    def launch(name, seed=1, power=1, argument=2):
        farm.write(f"""
            import random, threading
            lock = threading.Lock()
            def locked(x):
                with lock: return x ** {power}
            def plain(x): return x ** {power}
            random.seed({seed})
            with swimpool.Pool() as pool:
                print(pool.once(time.time), pool.once(random.random), random.random())
                print(pool.once(locked, {argument}), pool.once(plain, {argument}))
        """)
        return farm.finish([farm.start(_SWIMPOOL_LAUNCH=name)]).split()

    first = launch("one")
    assert launch("same") == first
    assert launch("edited", power=3)[3:] == ["8", "8"]
    reseeded = launch("other", seed=2, argument=5)
    assert reseeded[3:] == ["5", "5"]
    assert reseeded[2] != first[2]
