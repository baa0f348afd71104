"""One lazy query, run for several cuts."""

import polars as pl

import swimpool

pl.Config.set_float_precision(2)
pl.Config.set_tbl_formatting("ASCII_MARKDOWN")

events = pl.DataFrame(
    {
        "detector": ["north", "south", "east"] * 10,
        "energy": [n**1.5 / 7 for n in range(30)],
    },
    schema_overrides={"detector": pl.Categorical},
)
calibrated = events.lazy().with_columns(pl.col("energy") * 1.02)
statistics = [pl.col("energy").mean().alias("mean"), pl.len()]


def above(cut):
    query = calibrated.filter(pl.col("energy") > cut).group_by("detector").agg(statistics)
    table = query.sort("mean").collect()
    return str(table), table


with swimpool.Pool() as pool:
    texts, tables = zip(*pool.map(above, range(0, 12, 2)))
print(*texts, pl.concat(tables)["len"].sum(), sep="\n")
