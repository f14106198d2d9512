"""Fits every real table of units under defaults, warm, and draws each fit if given a folder."""

import argparse
from pathlib import Path

import ptjax
from benchmarks.measure import data_file, report, timed
from ptjax.cli.figures import save_figure
from tests.empirical_bayes.real_data import NAMES, read_units


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plots", type=Path, metavar="FOLDER")
    folder = parser.parse_args().plots
    for name in NAMES:
        if data_file(name) is None:
            report(name, "skipped: PTJAX_DATA_DIR is not set")
            continue
        data = read_units(data_file(name))
        ptjax.shrink(data, seed=1)
        seconds, fit = timed(lambda data=data: ptjax.shrink(data))
        found = fit.diagnostics
        figure = f"{seconds:.1f} s, R-hat {found.max_r_hat:.4f}, ESS {found.min_ess:.0f}"
        report(f"{name}, {len(data):,} rows", figure, "converged", found.converged)
        if folder:
            save_figure(fit.plot(label=name), folder / f"{name}.png")


if __name__ == "__main__":
    main()
