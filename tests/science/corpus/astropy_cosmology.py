"""Distances to redshifts, in the cosmology that the script makes the default."""

import astropy.units as u
from astropy.coordinates import Distance, SkyCoord
from astropy.cosmology import FlatLambdaCDM, default_cosmology

import swimpool

default_cosmology.set(FlatLambdaCDM(H0=73, Om0=0.25))
quasar = SkyCoord(ra=187.3 * u.deg, dec=2.05 * u.deg)


def position(z):
    distance = Distance(z=z)
    return distance, distance * quasar.galactic.cartesian.z


with swimpool.Pool() as pool:
    for distance, height in pool.map(position, [0.1, 0.2, 0.5, 1, 2, 3]):
        print(distance, height)
