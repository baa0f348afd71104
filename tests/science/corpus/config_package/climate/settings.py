albedo = 0.3
forcings = {}


class Atmosphere:
    emissivity = 1.0
