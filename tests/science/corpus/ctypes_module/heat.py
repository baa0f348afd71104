from ctypes import c_double, c_int
from pathlib import Path

from numpy.ctypeslib import load_library, ndpointer

library = load_library("libheat", Path(__file__).parent)
library.set_diffusivity.argtypes = [c_double]
library.set_diffusivity(0.25)

diffuse = library.diffuse
diffuse.argtypes = [ndpointer(float, flags="C_CONTIGUOUS"), c_int, c_int]
diffuse.restype = None
