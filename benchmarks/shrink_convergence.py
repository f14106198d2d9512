"""The slowest fits of a finished calibration battery, against the median for their size.

    ptjax study configs/calibration_battery.toml --out battery
    python -m benchmarks.shrink_convergence battery

A study's own times include compiling and other threads' work. So in each band of sizes, the tables
that it found slowest and a sample of all are fitted again, warm and one at a time.
"""

import argparse
from itertools import pairwise

import numpy as np

import ptjax
from benchmarks.measure import report, timed
from ptjax.studies import battery

BANDS, SLOWEST, SAMPLE = (5, 30, 300, 3000, 20_001), 3, 11


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    study = ptjax.load_study(parser.parse_args().folder)

    def seconds(row):
        data = ptjax.simulate_replicate(study.manifest["config"], row.scenario, row.replicate)[1]
        units = battery.unpack(data)[0]
        ptjax.shrink(units, progress=False)
        return timed(lambda: ptjax.shrink(units, progress=False))[0]

    for low, high in pairwise(BANDS):
        rows = study.rows[study.rows["units"].between(low, high - 1)].sort_values("seconds")
        spaced = rows.iloc[((np.arange(SAMPLE) + 0.5) * len(rows) / SAMPLE).astype(int)]
        median = np.median([*map(seconds, spaced.itertuples())])
        slowest = max(map(seconds, rows.tail(SLOWEST).itertuples()))
        converged = (rows["status"] == "ok").sum()
        figure = (
            f"{converged} of {len(rows)} converged; median {median:.1f} s, slowest {slowest:.1f} s"
        )
        met = converged == len(rows) and slowest <= 10 * median
        report(f"{low:,} to {high - 1:,} units", figure, "all, within 10 medians", met)


if __name__ == "__main__":
    main()
