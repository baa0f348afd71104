"""Global means, by an accessor that a local module registers when it is imported."""

import numpy as np
import xarray as xr

import accessors  # noqa: F401
import swimpool

rain = xr.DataArray(
    np.sqrt(np.arange(24.0)).reshape(6, 4), coords={"month": range(6), "lat": [-60, -20, 10, 70]}
)


def global_mean(month):
    return rain.sel(month=month).sphere.mean().item()


with swimpool.Pool() as pool:
    print(*pool.map(global_mean, range(6)), sep="\n")
