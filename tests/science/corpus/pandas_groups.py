"""A report for each station of a table of readings."""

import numpy as np
import pandas as pd

import swimpool

pd.set_option("display.precision", 2)
pd.options.display.max_rows = 4

rng = np.random.default_rng(3)
readings = pd.DataFrame(
    {
        "station": pd.Categorical(np.tile(list("ABCDEF"), 20)),
        "sensor": rng.choice(["old", "new"], 120),
        "value": rng.normal(10, 2, 120),
    },
    index=pd.date_range("2020-01-01", periods=120, freq="12h", tz="UTC"),
)
offsets = pd.Series({"old": 0.4, "new": -0.1})


def report(group):
    station, rows = group
    corrected = rows["value"] - rows["sensor"].map(offsets) - readings["value"].mean()
    weekly = corrected.resample("W").mean()
    return f"{station}\n{weekly}", weekly.rename(station)


with swimpool.Pool() as pool:
    texts, columns = zip(*pool.map(report, readings.groupby("station", observed=True)))
print(*texts, pd.concat(columns, axis=1).to_csv(), sep="\n")
