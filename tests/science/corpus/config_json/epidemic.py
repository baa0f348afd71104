import json
from pathlib import Path

CONFIG = json.loads(Path(__file__).with_name("defaults.json").read_text())


def load(path):
    with open(path) as file:
        CONFIG.update(json.load(file))


def untouched(infected):
    susceptible = 1 - infected
    for _ in range(CONFIG["days"]):
        new = CONFIG["infection"] * susceptible * infected
        susceptible, infected = susceptible - new, infected + new - CONFIG["recovery"] * infected
    return susceptible
