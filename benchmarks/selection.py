"""Meta-analyses of selected results, beside the uncorrected fit and metafor's selection model.

python -m benchmarks.selection [--replicates N] [--only NAME]
"""

import argparse

import numpy as np
import pandas as pd

import ptjax
from benchmarks.baselines.r_peers import find_rscript, run_peer
from benchmarks.measure import data_file, report
from ptjax.sampling.threads import thread_map

STUDIES, MEAN, FILTER = 100, 0.2, ptjax.SignificanceFilter(z=[1.96])
# Each has a mean of 0.2 over the studies. In the last, small studies have larger effects.
POPULATIONS = {
    "normal": lambda rng, se: rng.normal(MEAN, 0.2, len(se)),
    "exponential": lambda rng, se: rng.exponential(MEAN, len(se)),
    "log-normal": lambda rng, se: MEAN * np.exp(rng.normal(-0.5, 1, len(se))),
    "trend, no filter": lambda rng, se: rng.normal(MEAN + 1.5 * (se - se.mean()), 0.15),
}


def published(name, seed):
    """The first studies to be published, where a non-significant one is a tenth as likely."""
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.05, 0.35, 20 * STUDIES)
    estimates = rng.normal(POPULATIONS[name](rng, errors), errors)
    chance = 1 if "no filter" in name else 0.1
    kept = (estimates / errors > 1.96) | (rng.random(len(errors)) < chance)
    return np.array([estimates, errors])[:, kept][:, :STUDIES]


def analyse(table):
    data = ptjax.NormalData(*table)
    fit = ptjax.shrink(data, selection=FILTER)
    mean, step = fit.population_summary().loc["mean"], fit.selection_steps().iloc[0]
    plain = ptjax.shrink(data).population_summary().loc["mean", "mean"]
    covered = mean["lower"] <= MEAN <= mean["upper"]
    return mean["mean"], covered, plain, step["upper"] < 1, fit.diagnostics.converged


def simulated(name, replicates):
    tables = [published(name, seed) for seed in range(replicates)]
    means, covered, plain, claimed, converged = np.transpose(thread_map(analyse, tables))
    bias, uncorrected = means.mean() - MEAN, plain.mean() - MEAN
    peer = np.full(replicates, np.nan)
    if find_rscript("metafor"):
        peer = run_peer("metafor", [[STUDIES], tables], peer="selmodel")
    own, theirs = (np.sqrt(np.mean((x[np.isfinite(peer)] - MEAN) ** 2)) for x in (means, peer))
    report(f"{name}: coverage of the mean", f"{covered.mean():.3f}", 0.87, covered.mean() >= 0.87)
    target = () if "no filter" in name else ("a fifth", abs(bias) < abs(uncorrected) / 5)
    report("  bias, and uncorrected", f"{bias:+.4f}, {uncorrected:+.4f}", *target)
    report("  RMSE, and selmodel's", f"{own:.4f}, {theirs:.4f}")
    report("  selection found; converged", f"{claimed.mean():.3f}; {converged.mean():.3f}")


def real():
    if (path := data_file("meta_practice_facilitation")) is None:
        return report("practice facilitation", "skipped: PTJAX_DATA_DIR is not set")
    studies = pd.read_csv(path)
    fit = ptjax.shrink(ptjax.NormalData(studies["estimate"], studies["se"]), selection=FILTER)
    mean, pooled = fit.population_summary().loc[["mean", "pooled"], "mean"]
    figure = f"mean {mean:.3f}, pooled {pooled:.3f}, chance {fit.selection_steps()['mean'].iloc[0]:.2f}"
    return report("practice facilitation", figure, "0.469 ± 0.092", abs(mean - 0.469) < 0.092)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--only", nargs="*", choices=POPULATIONS, default=list(POPULATIONS))
    arguments = parser.parse_args()
    real()
    for each in arguments.only:
        simulated(each, arguments.replicates)
