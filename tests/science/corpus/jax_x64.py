"""Newton's method on a Lennard-Jones potential, in double precision."""

import jax
import jax.numpy as jnp

import swimpool

jax.config.update("jax_enable_x64", True)


def potential(r, sigma):
    return 4 * ((sigma / r) ** 12 - (sigma / r) ** 6)


force = jax.grad(potential)


@jax.jit
def newton_step(r, sigma):
    return r - force(r, sigma) / jax.grad(force)(r, sigma)


def equilibrium(sigma):
    r = jnp.asarray(1.1 * sigma)
    for _ in range(8):
        r = newton_step(r, sigma)
    return r


with swimpool.Pool() as pool:
    for r in pool.map(equilibrium, [0.8, 0.9, 1.0, 1.1, 1.2, 1.3]):
        print(float(r), r.dtype)
