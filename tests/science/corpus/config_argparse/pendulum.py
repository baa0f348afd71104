import math

from options import args


def swing(angle, dt=0.01):
    speed = 0.0
    for _ in range(500):
        before = speed
        speed -= (math.sin(angle) + args.damping * speed) * dt
        angle += (before if args.method == "euler" else speed) * dt
    return angle
