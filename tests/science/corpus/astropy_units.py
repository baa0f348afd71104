"""Photon energies and fluxes of lines, with a unit and equivalencies that the script enables."""

import astropy.units as u
from astropy import constants
from astropy.table import QTable

import swimpool

u.set_enabled_equivalencies(u.spectral())
foe = u.def_unit("bethe", 1e51 * u.erg)
u.add_enabled_units([foe])

lines = QTable({"name": ["Lya", "Hb", "Ha", "Pa"], "wavelength": [122, 486, 656, 1875] * u.nm})


def photon(index):
    energy = lines["wavelength"][index].to(u.eV)
    return energy, (energy / constants.k_B).to(u.K), (1e60 * energy).to("bethe")


with swimpool.Pool() as pool:
    for name, row in zip(lines["name"], pool.map(photon, range(len(lines)))):
        print(name, *row)
