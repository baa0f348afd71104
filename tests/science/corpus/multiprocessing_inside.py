"""Each call spreads its samples over processes of its own, and pickles its state to a file."""

import multiprocessing
import pickle
import random
from dataclasses import dataclass

import swimpool


@dataclass
class Estimate:
    dimensions: int
    volume: float


def hits(dimensions, seed):
    rng = random.Random(seed)
    return sum(sum(rng.random() ** 2 for _ in range(dimensions)) < 1 for _ in range(500))


def ball(dimensions):
    with multiprocessing.Pool(2) as inner:
        counts = inner.starmap(hits, [(dimensions, seed) for seed in range(4)])
    with open(path := f"ball-{dimensions}.pickle", "wb") as file:
        pickle.dump(Estimate(dimensions, 2**dimensions * sum(counts) / 2000), file)
    return path


if __name__ == "__main__":
    with swimpool.Pool() as pool:
        for path in pool.map(ball, range(1, 7)):
            with open(path, "rb") as file:
                print(pickle.load(file))
