"""The script sets a package's variables, and changes one of them between maps."""

import climate
import swimpool

climate.settings.forcings["co2"] = 3.7
climate.settings.Atmosphere.emissivity = 0.61

with swimpool.Pool() as pool:
    for albedo in (0.25, 0.3, 0.35):
        climate.settings.albedo = albedo
        print(albedo, *pool.map(climate.temperature, [1300, 1361, 1400]))
