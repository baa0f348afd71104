import numpy as np
from numba import njit
from numba.experimental import jitclass


@jitclass
class Average:
    total: float
    count: int

    def __init__(self):
        self.total, self.count = 0.0, 0

    def add(self, value):
        self.total += value
        self.count += 1


@njit(cache=True)
def walk(seed, steps):
    np.random.seed(seed)
    position = 0.0
    for _ in range(steps):
        position += np.random.normal()
    return position
