"""The default density's L1 error and CDF coverage on the 15 Marron–Wand densities.

The baseline is KDEpy's kernel estimate with the improved Sheather–Jones bandwidth, on the same
samples. `--priors` adds the other priors, to show why the default is the default.
"""

import argparse
from importlib.util import find_spec

import numpy as np

import ptjax
from benchmarks.density_cases import MARRON_WAND
from benchmarks.measure import report

GRID = np.linspace(-6, 6, 12_001)
LEVELS = np.linspace(0.05, 0.95, 19)
OTHER_PRIORS = {
    "adaptive, unshifted": {"shift": False},
    "optional": {"prior": ptjax.OptionalTree()},
    "plain, learned c": {"prior": ptjax.PlainTree()},
}


def kernel_estimate(x):
    from KDEpy import FFTKDE

    return np.interp(GRID, *FFTKDE(bw="ISJ").fit(x).evaluate(2**13), left=0, right=0)


def study(size, repeats, others):
    """For each method the L1 errors (densities, repeats), and coverage (densities, levels)."""
    errors, covered = {}, []
    for index, density in enumerate(MARRON_WAND):
        truth, points = density.pdf(GRID), np.interp(LEVELS, density.cdf(GRID), GRID)
        for repeat in range(repeats):
            x = density.sample(np.random.default_rng([size, index, repeat]), size)
            fit = ptjax.fit_density(x, seed=repeat)
            lower, upper = np.quantile(fit.draws(200).cdf(points), [0.05, 0.95], axis=0)
            covered.append((lower <= density.cdf(points)) & (density.cdf(points) <= upper))
            estimates = {
                name: ptjax.fit_density(x, **how).pdf(GRID) for name, how in others.items()
            }
            estimates["default"] = fit.pdf(GRID)
            if find_spec("KDEpy"):
                estimates["kernel"] = kernel_estimate(x)
            for name, estimate in estimates.items():
                errors.setdefault(name, []).append(np.trapezoid(abs(estimate - truth), GRID))
    shape = (len(MARRON_WAND), repeats)
    errors = {name: np.reshape(values, shape) for name, values in errors.items()}
    return errors, np.reshape(covered, (*shape, -1)).mean(axis=1)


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
            ratios = error.mean(axis=1) / kernel.mean(axis=1)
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
