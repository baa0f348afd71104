"""A local module reads its defaults from JSON at import, and the script loads more over them."""

import swimpool
import epidemic

epidemic.load("experiment.json")

with swimpool.Pool() as pool:
    print(*pool.map(epidemic.untouched, [0.001, 0.002, 0.005, 0.01, 0.02, 0.05]), sep="\n")
