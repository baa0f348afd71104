"""Fall times, with quantities from the script's own registry going both ways."""

import pint

import swimpool

ureg = pint.UnitRegistry()
ureg.define("storey = 3.2 * meter")
ureg.formatter.default_format = ".4f~P"
Q_ = ureg.Quantity

GRAVITY = Q_(9.81, "m/s^2")


def fall(height):
    time = ((2 * height / GRAVITY) ** 0.5).to(ureg.second)
    return time, f"{(GRAVITY * time).to('storey/s')}"


with swimpool.Pool() as pool:
    for time, speed in pool.map(fall, [n * ureg.storey for n in range(1, 7)]):
        print(time + Q_(200, "ms"), speed)
