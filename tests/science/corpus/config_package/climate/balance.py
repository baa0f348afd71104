from . import settings

STEFAN_BOLTZMANN = 5.670374419e-8


def temperature(sunlight):
    absorbed = sunlight * (1 - settings.albedo) / 4 + sum(settings.forcings.values())
    return (absorbed / (settings.Atmosphere.emissivity * STEFAN_BOLTZMANN)) ** 0.25
