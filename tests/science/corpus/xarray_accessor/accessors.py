import numpy as np
import xarray as xr


@xr.register_dataarray_accessor("sphere")
class Sphere:
    def __init__(self, array):
        self._array = array

    def mean(self):
        return self._array.weighted(np.cos(np.deg2rad(self._array.lat))).mean("lat")
