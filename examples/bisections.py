"""The lowest energy levels of a quantum oscillator, by eight bisections at once.

Each step depends on the one before, but no search waits for another. The exact levels are n + 1/2.
"""

import swimpool

LEVELS = range(8)
TOLERANCE = 1e-5
STEP = 0.001


def levels_below(energy: float) -> int:
    """Integrates the Schrödinger equation from x = -8 to 8, and counts the solution's zeros."""
    before, psi, zeros = 0.0, STEP, 0
    for i in range(1, round(16 / STEP)):
        x = i * STEP - 8
        before, psi = psi, 2 * psi - before + STEP**2 * (x * x - 2 * energy) * psi
        zeros += (before < 0) != (psi < 0)
    return zeros


with swimpool.Pool() as pool:
    brackets = dict.fromkeys(LEVELS, (0.0, 10.0))
    level_of = {pool.submit(levels_below, 5.0): n for n in LEVELS}
    finished = pool.as_completed(level_of)  # in an order that a new seed repeats
    for future in finished:
        n = level_of.pop(future)
        low, high = brackets[n]
        middle = (low + high) / 2
        low, high = brackets[n] = (low, middle) if future.result() > n else (middle, high)
        if high - low > TOLERANCE:
            step = pool.submit(levels_below, (low + high) / 2)
            level_of[step] = n
            finished.add(step)

for n, (low, high) in brackets.items():
    print(f"E{n} = {(low + high) / 2:.4f}")
