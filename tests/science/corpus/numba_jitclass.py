"""A compiled class that integrates a spring."""

from numba import float64
from numba.experimental import jitclass

import swimpool


@jitclass([("x", float64), ("v", float64), ("k", float64)])
class Spring:
    def __init__(self, k):
        self.x, self.v, self.k = 1.0, 0.0, k

    def advance(self, dt, steps):
        for _ in range(steps):
            self.v -= self.k * self.x * dt
            self.x += self.v * dt

    @property
    def energy(self):
        return (self.v**2 + self.k * self.x**2) / 2


def final_state(k):
    spring = Spring(k)
    spring.advance(0.01, 1000)
    return spring.x, spring.energy


with swimpool.Pool() as pool:
    print(*pool.map(final_state, [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]), sep="\n")
