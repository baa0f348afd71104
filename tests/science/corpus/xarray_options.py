"""Anomalies against a climatology that covers only some of the latitudes."""

import numpy as np
import xarray as xr

import swimpool

xr.set_options(arithmetic_join="outer")

temperature = xr.DataArray(
    280 + np.arange(24.0).reshape(6, 4) / 3,
    coords={"year": range(2000, 2006), "lat": [-45, -15, 15, 45]},
    attrs={"units": "K"},
    name="temperature",
)
climatology = temperature.sel(lat=slice(-20, 20)).mean("year")


def anomaly(field):
    return field - climatology


with swimpool.Pool() as pool:
    years = pool.map(anomaly, [temperature.sel(year=year) for year in temperature.year])
    print(xr.concat(list(years), "year").to_pandas().to_csv())
