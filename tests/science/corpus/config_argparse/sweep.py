"""A local module parses the command line when it is imported."""

import pendulum
import swimpool

with swimpool.Pool() as pool:
    print(*pool.map(pendulum.swing, [0.1, 0.5, 1.0, 1.5, 2.0, 3.0]), sep="\n")
