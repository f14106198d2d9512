"""Censored fits beside Kaplan–Meier and Turnbull's estimate, and the error of their evidence.

`--plot` draws the fits beside Turnbull's estimate.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import ptjax
from benchmarks.measure import data_file, report


def turnbull(lower, upper, steps=5000):
    """The survival function's maximum likelihood estimate at each end of (lower, upper]."""
    ends = np.unique(np.r_[lower, upper])
    covers = (lower[:, None] <= ends[None, :-1]) & (ends[None, 1:] <= upper[:, None])
    masses = np.full(ends.size - 1, 1 / (ends.size - 1))
    for _ in range(steps):
        masses *= (1 / (covers @ masses)) @ covers / lower.size
    return ends, 1 - np.r_[0, np.cumsum(masses)]


def right_censored(size):
    rng = np.random.default_rng(size)
    times = np.where(rng.random(size) < 0.3, rng.gamma(20, 0.03, size), 3 * rng.weibull(3, size))
    ends = np.minimum(rng.exponential(4, size), 3)
    times, observed, grid = np.minimum(times, ends), times <= ends, np.linspace(0, 2.99, 300)
    fit = ptjax.fit_density(ptjax.CensoredData.from_events(times, observed), support=(0, None))
    estimate = stats.ecdf(stats.CensoredData.right_censored(times, ~observed)).sf.evaluate(grid)
    gap = abs(fit.survival(grid) - estimate).max()
    report(
        f"largest gap to Kaplan–Meier, n = {size:,}",
        f"{gap:.4f} ({1 - observed.mean():.0%} censored)",
    )
    report(f"log evidence, n = {size:,}", f"{fit.log_evidence:.2f} ± {fit.log_evidence_se:.2f}")


def evidence_error(repeats):
    """Each of 300 items is inspected once, so no value is seen: a hard case for the evidence."""
    rng = np.random.default_rng(0)
    times, visits = rng.weibull(1.5, 300), rng.uniform(0, 2.5, 300)
    failed = times < visits
    data = ptjax.CensoredData(np.where(failed, 0, visits), np.where(failed, visits, np.inf))
    fits = [ptjax.fit_density(data, support=(0, None), seed=seed) for seed in range(repeats)]
    spread = np.std([fit.log_evidence for fit in fits], ddof=1)
    stated = np.mean([fit.log_evidence_se for fit in fits])
    report(f"log evidence's sd over {repeats} seeds", f"{spread:.2f} (stated {stated:.2f})")


def breast_cosmesis(path, picture):
    from ptjax.results.plotting import ORANGE, new_panels

    frame, (figure, panels) = pd.read_csv(path), new_panels(2)
    for chemo, name in enumerate(("radiotherapy", "radiotherapy and chemotherapy")):
        lower, upper = frame.loc[frame["chemo"] == chemo, ["left", "right"]].to_numpy(float).T
        fit = ptjax.fit_density(ptjax.CensoredData(lower, upper), support=(0, None))
        ends, survival = (each[:-1] for each in turnbull(lower, upper))
        gaps = abs(fit.survival(ends) - survival)
        report(f"gap to Turnbull, {name}", f"mean {gaps.mean():.3f}, largest {gaps.max():.3f}")
        ax = panels[chemo]
        fit.plot("survival", ax=ax, label="months")
        ax.plot(ends, survival, color=ORANGE, label="Turnbull")
        ax.set(title=name, ylabel="share without retraction")
        ax.legend(frameon=False)
    if picture:
        figure.savefig(picture, dpi=75)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    for size in (300,) if arguments.quick else (300, 3000, 30_000):
        right_censored(size)
    evidence_error(2 if arguments.quick else 12)
    if path := data_file("breast_cosmesis"):
        breast_cosmesis(path, arguments.plot)
    else:
        report("gap to Turnbull", "skipped: PTJAX_DATA_DIR is not set")


if __name__ == "__main__":
    main()
