import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--damping", type=float, default=0.0)
parser.add_argument("--method", choices=["euler", "verlet"], default="euler")
args = parser.parse_args()
