"""Each call writes a file of its own, and the script gathers them into one."""

import h5py
import numpy as np

import swimpool

h5py.get_config().track_order = True

RECORD = np.dtype([("label", h5py.string_dtype()), ("value", "f8")])


def simulate(mode):
    with h5py.File(path := f"mode-{mode}.h5", "w") as file:
        file["x"] = x = np.linspace(0, np.pi, 50)
        file.create_dataset("psi", data=np.sin(mode * x), compression="gzip")
        file["extrema"] = np.array([("peak", file["psi"][:].max())], RECORD)
        file.attrs["mode"] = mode
    return path


with swimpool.Pool() as pool, h5py.File(pool.output("modes.h5"), "w") as modes:
    for path in pool.map(simulate, range(1, 7)):
        with h5py.File(path) as file:
            modes[path] = file["psi"][:]
            print(file.attrs["mode"], list(file), file["extrema"][0])
    print(list(modes))
