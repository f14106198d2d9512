"""Accuracy of `shrink`'s default on simulated tables, against an oracle that knows the population.

For the weak signal the reference is a normal hierarchical model with flat priors on its mean and
sd. Each ± is a Monte Carlo standard error over the replicates.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import ptjax
from benchmarks.measure import report

FDR_LEVEL = 0.1


@dataclass
class Scenario:
    """`population` lists (share, distribution), where a number stands for an atom."""

    population: list
    observe: Callable
    ratio_target: float
    coverage_target: tuple = (0.88, 0.92)
    units: int = 1000
    replicates: int = 40
    null: float | None = None
    hierarchical: bool = False
    fixed_shares: bool = False


def normal(rng, theta, errors=1.0):
    x, s = np.broadcast_arrays(rng.normal(theta, errors), errors)
    return ptjax.NormalData(x, s), lambda grid: -0.5 * ((x[:, None] - grid) / s[:, None]) ** 2


def unequal_normal(rng, theta):
    return normal(rng, theta, rng.uniform(0.5, 1.5, theta.size))


def binomial(rng, theta):
    n = rng.integers(5, 51, theta.size)
    y = rng.binomial(n, theta)
    return ptjax.BinomialData(
        y, n
    ), lambda grid: np.outer(y, np.log(grid)) + np.outer(n - y, np.log1p(-grid))


def poisson(rng, theta):
    exposure = rng.uniform(0.5, 5, theta.size)
    y = rng.poisson(theta * exposure)
    return ptjax.PoissonData(
        y, exposure
    ), lambda grid: np.outer(y, np.log(grid)) - np.outer(exposure, grid)


SPARSE = [(0.8, 0.0), (0.2, stats.t(5, scale=1.5))]
ANY = (0, 1)
SCENARIOS = {
    "normal": Scenario([(1, stats.norm(0, 2))], normal, 1.015),
    "uniform": Scenario([(1, stats.uniform(-5, 15))], normal, 1.015),
    "bimodal": Scenario([(0.7, stats.norm(-1, 0.5)), (0.3, stats.norm(3, 0.7))], normal, 1.015),
    "exponential": Scenario([(1, stats.expon(scale=2))], normal, 1.015),
    "t3": Scenario([(1, stats.t(3, scale=1.5))], normal, 1.015),
    "beta": Scenario([(1, stats.beta(2, 5))], binomial, 1.02),
    "beta-mixture": Scenario([(0.5, stats.beta(5, 20)), (0.5, stats.beta(20, 10))], binomial, 1.02),
    "gamma": Scenario([(1, stats.gamma(2))], poisson, 1.02),
    "log-normal": Scenario([(1, stats.lognorm(1))], poisson, 1.02),
    "sparse": Scenario(SPARSE, normal, 1.025, ANY),
    "sparse-with-null": Scenario(SPARSE, normal, 1.01, ANY, null=0.0, replicates=100),
    "zeros-and-fives": Scenario([(0.95, 0.0), (0.05, 5.0)], normal, 1.12, ANY, fixed_shares=True),
    **{
        f"weak-{n}": Scenario(
            [(1, stats.norm(0, 0.5))], unequal_normal, 1.02, (0.87, 1), n, count, hierarchical=True
        )
        for n, count in ((20, 200), (100, 200), (1000, 40))
    },
}


def draw_values(rng, scenario):
    shares = np.array([share for share, _ in scenario.population], float)
    sizes = (
        np.rint(shares * scenario.units).astype(int)
        if scenario.fixed_shares
        else rng.multinomial(scenario.units, shares)
    )
    parts = [
        np.full(size, part) if isinstance(part, float) else part.rvs(size, random_state=rng)
        for (_, part), size in zip(scenario.population, sizes, strict=True)
    ]
    return np.concatenate(parts)


def oracle_means(population, log_likelihood):
    """Posterior means on a grid of each part's quantiles, evenly spaced in logit probability."""
    levels = special.expit(np.linspace(-18, 18, 3000))
    spacing = levels * (1 - levels) / np.sum(levels * (1 - levels))
    parts = [
        ([part], [share]) if isinstance(part, float) else (part.ppf(levels), share * spacing)
        for share, part in population
    ]
    grid, weights = (np.concatenate(each) for each in zip(*parts, strict=True))
    return special.softmax(log_likelihood(grid) + np.log(weights), axis=1) @ grid


def hierarchical_means(x, s):
    sd = (np.arange(2000)[:, None] + 0.5) / 2000 * 4 * x.std()
    precision = 1 / (s**2 + sd**2)
    total = precision.sum(axis=1, keepdims=True)
    mean = (precision * x).sum(axis=1, keepdims=True) / total
    log_weights = 0.5 * (np.log(precision) - precision * (x - mean) ** 2).sum(
        axis=1
    ) - 0.5 * np.log(total[:, 0])
    return special.softmax(log_weights) @ (mean + sd**2 * precision * (x - mean))


def replicate(scenario, seed, options):
    rng = np.random.default_rng(seed)
    theta = draw_values(rng, scenario)
    data, log_likelihood = scenario.observe(rng, theta)
    best = (
        hierarchical_means(*data.columns)
        if scenario.hierarchical
        else oracle_means(scenario.population, log_likelihood)
    )
    fit = ptjax.shrink(data, null=scenario.null, seed=seed, progress=False, **options)
    summary = fit.summary(0.9)
    found = summary.get("q_value", summary["sd"] * np.inf) <= FDR_LEVEL
    return {
        "error": np.mean((summary["mean"] - theta) ** 2),
        "best": np.mean((best - theta) ** 2),
        "coverage": np.mean((summary["lower"] <= theta) & (theta <= summary["upper"])),
        "fdr": np.sum(found & (theta == scenario.null)) / max(found.sum(), 1),
        "converged": fit.diagnostics.converged,
    }


def study(name, first_seed, replicates, options):
    scenario = SCENARIOS[name]
    count = replicates or scenario.replicates
    rows = [replicate(scenario, first_seed + index, options) for index in range(count)]
    error, best, coverage, fdr, converged = np.array([list(row.values()) for row in rows]).T
    ratio = np.sqrt(error.mean() / best.mean())
    ratio_se = ratio / 2 * stats.sem(error / error.mean() - best / best.mean())
    low, high = scenario.coverage_target
    met = ratio <= scenario.ratio_target and low <= coverage.mean() <= high
    figure = f"RMSE ratio {ratio:.4f} ± {ratio_se:.4f}, "
    figure += f"coverage {coverage.mean():.3f} ± {stats.sem(coverage):.3f}"
    report(
        f"{name}: {converged.sum():.0f} of {count} converged",
        figure,
        f"{scenario.ratio_target}, {low} to {high}",
        met,
    )
    if scenario.null is not None:
        report(
            "  false discovery rate",
            f"{fdr.mean():.4f} ± {stats.sem(fdr):.4f}",
            FDR_LEVEL,
            fdr.mean() <= FDR_LEVEL,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--quick", action="store_true", help="short chains of fixed length")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ptjax.ConvergenceWarning)  # They are counted.
    options = {"num_chains": 2, "num_warmup": 100, "num_samples": 200} if arguments.quick else {}
    for name in arguments.scenarios or SCENARIOS:
        study(name, arguments.first_seed, arguments.replicates, options)


if __name__ == "__main__":
    main()
