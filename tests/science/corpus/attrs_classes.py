"""Orbits as attrs classes, with converters, validators and hashing."""

import math

import attrs

import swimpool


@attrs.frozen
class Orbit:
    axis: float = attrs.field(converter=float, validator=attrs.validators.gt(0))
    eccentricity: float = attrs.field(default=0.0)

    @eccentricity.validator
    def _is_bound(self, attribute, value):
        if not 0 <= value < 1:
            raise ValueError(f"{attribute.name} {value} is not bound")


@attrs.define
class Summary:
    orbit: Orbit
    period: float
    notes: list[str] = attrs.Factory(list)


def perturb(orbit):
    try:
        orbit = attrs.evolve(orbit, eccentricity=orbit.eccentricity + 0.25)
    except ValueError as error:
        return Summary(orbit, math.inf, [str(error)])
    return Summary(orbit, orbit.axis**1.5)


orbits = {Orbit(axis, eccentricity=axis / 8): axis for axis in range(1, 8)}
with swimpool.Pool() as pool:
    for summary in pool.map(perturb, orbits):
        print(summary, attrs.asdict(summary), summary.orbit in orbits)
