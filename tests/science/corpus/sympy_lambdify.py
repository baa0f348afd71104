"""Derives a force symbolically, and evaluates it both exactly and through lambdify."""

import numpy as np
import sympy as sp

import swimpool

x, depth = sp.symbols("x depth", positive=True)


class morse(sp.Function):
    def fdiff(self, argindex=1):
        decay = sp.exp(1 - self.args[0])
        return 2 * (1 - decay) * decay


force = -sp.diff(depth * morse(x), x)
numeric_force = sp.lambdify((x, depth), force, "numpy")
u = sp.Dummy("u")
work = sp.lambdify(u, sp.integrate(force.subs(depth, 1), (x, 1, u)))


def evaluate(n):
    strongest = numeric_force(np.linspace(1, 3, 50), n).min()
    return force.subs({x: 2, depth: n}) + morse(n), strongest, work(n)


with swimpool.Pool() as pool:
    for row in pool.map(evaluate, range(1, 7)):
        print(*row)
