"""The default density's L1 error and CDF coverage on the 15 Marron–Wand densities.

The baseline is KDEpy's kernel estimate with the improved Sheather–Jones bandwidth, on the same
samples. `--priors` adds the other priors, to show why the default is the default.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import jax.numpy as jnp
import numpy as np

import ptjax
from benchmarks.density_cases import MARRON_WAND
from benchmarks.measure import report
from ptjax.studies import on_host, run_study
from ptjax.studies.populations import read_population

GRID = np.linspace(-6, 6, 12_001)
LEVELS = np.linspace(0.05, 0.95, 19)
COVERED = [f"covered {level:.2f}" for level in LEVELS]
OTHER_PRIORS = {
    "adaptive, unshifted": {"shift": False},
    "optional": {"prior": ptjax.OptionalTree()},
    "plain, learned c": {"prior": ptjax.PlainTree()},
}


def scenario(density):
    """The truth is the density on the grid. Its quantiles ride along, to score the bands."""
    text = " + ".join(f"{w} * Normal({mean}, {sd})" for w, mean, sd in density.components)
    population, points = (
        read_population("population", text),
        np.interp(LEVELS, density.cdf(GRID), GRID),
    )
    given = {"points": points, "cdf": density.cdf(points)}
    return lambda key, size: (density.pdf(GRID), {"x": population.sample(key, size), **given})


def default(seed, data):
    fit = ptjax.fit_density(data["x"], seed=seed)
    lower, upper = np.quantile(fit.draws(200).cdf(data["points"]), [0.05, 0.95], axis=0)
    covered = (lower <= data["cdf"]) & (data["cdf"] <= upper)
    return {"mean": fit.pdf(GRID), **dict(zip(COVERED, covered, strict=True))}


def other_prior(seed, data, **how):
    return {"mean": ptjax.fit_density(data["x"], **how).pdf(GRID)}


def kernel_estimate(seed, data):
    from KDEpy import FFTKDE

    estimate = FFTKDE(bw="ISJ").fit(data["x"]).evaluate(2**13)
    return {"mean": np.interp(GRID, *estimate, left=0, right=0)}


def l1_error(truth, found):
    return jnp.trapezoid(jnp.abs(found["mean"] - truth), GRID)


def study(size, repeats, others):
    """For each method the mean L1 error on each density, and coverage (densities, levels)."""
    methods = {name: partial(other_prior, **how) for name, how in others.items()}
    methods |= {"default": default} | ({"kernel": kernel_estimate} if find_spec("KDEpy") else {})
    summary = run_study(
        {"replicates": repeats, "scenarios": {each.name: {"size": size} for each in MARRON_WAND}},
        scenarios={each.name: scenario(each) for each in MARRON_WAND},
        methods={name: on_host(method) for name, method in methods.items()},
        metrics={"l1": l1_error},
    ).summary()
    errors = {name: summary["l1"].xs(name, level="method").to_numpy() for name in methods}
    return errors, summary[COVERED].xs("default", level="method").to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--priors", action="store_true")
    arguments = parser.parse_args()
    for size in (100, 1000, 100_000):
        others = OTHER_PRIORS if arguments.priors else {}
        errors, coverage = study(size, 1 if arguments.quick else 5 if others else 20, others)
        kernel = errors.pop("kernel", None)
        for name, error in errors.items():
            label = f"n = {size:,}: L1 error over the kernel's, {name}"
            if kernel is None:
                report(label, "skipped: KDEpy is not installed")
                continue
            ratios = error / kernel
            ratio = np.exp(np.log(ratios).mean())
            figure = f"{ratio:.3f} (worst {ratios.max():.2f}, {MARRON_WAND[ratios.argmax()].name})"
            report(label, figure, "1 or less" if name == "default" else None, ratio <= 1)
        by_density, by_level = coverage.mean(axis=1), coverage.mean(axis=0)
        figure = (
            f"{coverage.mean():.3f} (worst level {by_level.min():.2f}; worst density "
            f"{by_density.min():.2f}, {MARRON_WAND[by_density.argmin()].name})"
        )
        report(f"n = {size:,}: coverage of 90% CDF bands", figure, "0.85", coverage.mean() >= 0.85)


if __name__ == "__main__":
    main()
