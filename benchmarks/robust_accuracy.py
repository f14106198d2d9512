"""Accuracy of robust bounds: each draw against a linear programme, and errors against seeds.

python -m benchmarks.robust_accuracy [--quick]
"""

import argparse

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln

import ptjax
from benchmarks import robust_programme as oracle
from benchmarks.measure import report
from benchmarks.robust_bounds import ALPHA, EDGES, comb, exponential_tree

SET = ptjax.Probability(0.3, 1.1)


def random_problems(generator):
    ends = np.sort(generator.uniform(0, 4, 2))
    yield ptjax.Mean(), lambda x: x**2 / 2, ()
    yield ptjax.Probability(*ends), lambda x: np.clip(x, *ends), ends
    yield oracle.random_function(generator)


def against_programme(shape, known, sizes):
    """The worst error, as a share of the range, over random cells, functions and masses."""
    generator, worst, count = np.random.default_rng(len(shape) + known), 0, 0
    for num_cells in sizes:
        edges = np.append(0, np.cumsum(generator.lognormal(size=num_cells)))
        edges = 4 * (edges / edges[-1])
        tree = comb(edges, np.ones((num_cells - 1, 2)))
        mode = {"nonincreasing": 0, "nondecreasing": 4}.get(shape, generator.uniform(0, 4))
        stated = mode if shape == "unimodal" and known else None
        for quantity, antiderivative, breaks in random_problems(generator):
            bounds = ptjax.draw_bounds(tree, quantity, shape, mode=stated)
            for _ in range(4 if known else 1):
                masses = oracle.random_masses(generator, edges, mode)
                if known:
                    exact = oracle.bounds_at(edges, masses, antiderivative, mode, breaks=breaks)
                else:
                    exact = oracle.bounds_over_modes(edges, masses, antiderivative, breaks)
                error = np.abs(np.subtract(bounds(masses), exact)).max() / np.diff(exact)[0]
                worst, count = max(worst, error), count + 1
    name = shape if shape != "unimodal" else f"unimodal, mode {'known' if known else 'unknown'}"
    report(f"{name}: worst of {count} draws", f"{worst:.1e} of the range", "1e-4", worst <= 1e-4)


def figures(result):
    values = result.lower, result.upper, result.log_shape_probability
    return values, (result.lower_se, result.upper_se, result.log_shape_probability_se)


def samplers_agree(name, tree, shape, mode, num_samples):
    options = {"mode": mode, "num_samples": num_samples}
    first, second = (
        np.array(figures(ptjax.robust_bounds(tree, SET, shape, sampler=sampler, **options)))
        for sampler in ("rejection", "importance")
    )
    gap = np.abs(first[0] - second[0]) / np.hypot(first[1], second[1])
    report(f"{name}: samplers differ by", f"{gap.max():.1f} errors", "under 3.5", gap.max() < 3.5)


def errors_match_seeds(name, tree, shape, sampler, num_seeds):
    options = {"sampler": sampler, "num_samples": 2000}
    runs = (ptjax.robust_bounds(tree, SET, shape, seed=i, **options) for i in range(num_seeds))
    values, errors = np.array([figures(run) for run in runs]).swapaxes(0, 1)
    ratios = values.std(axis=0, ddof=1) / np.sqrt((errors**2).mean(axis=0))
    room = 3 / np.sqrt(2 * (num_seeds - 1))
    figure = ", ".join(f"{ratio:.2f}" for ratio in ratios) + " (lower, upper, log probability)"
    report(f"{name}: spread / error", figure, f"1 ± {room:.2f}", np.all(np.abs(ratios - 1) < room))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    quick = parser.parse_args().quick
    with jax.enable_x64(True):
        for shape in ("nonincreasing", "nondecreasing", "unimodal"):
            against_programme(shape, True, [3] if quick else [2, 3, 5, 8, 16, 32])
        against_programme("unimodal", False, [3] if quick else [2, 4, 6, 12])

    draws, seeds = (5000, 5) if quick else (200_000, 60)
    example, vague = comb(EDGES, ALPHA), ptjax.PolyaTree(dist.Uniform(0, 4), 2, 0.3)
    samplers_agree("Example 1", example, "nonincreasing", None, draws)
    samplers_agree("8 cells, mode 0.7", exponential_tree(8, 80), "unimodal", 0.7, draws)
    samplers_agree("alphas of 0.3, unimodal", vague, "unimodal", None, draws)
    errors_match_seeds("Example 1, rejection", example, "nonincreasing", "rejection", 5 * seeds)
    errors_match_seeds("alphas of 0.3, importance", vague, "unimodal", "importance", seeds)
    errors_match_seeds("64 cells", exponential_tree(64, 80), "nonincreasing", "auto", seeds)

    # Every order of exchangeable masses is as likely as any other.
    cuts = np.arange(1, 64) / 64
    flat = ptjax.tree_from_quantiles((0, 4), cuts, 4 * cuts, sample_size=64)
    for shape, orders in (("nonincreasing", 1), ("unimodal", 2.0**63)):
        values, errors = figures(ptjax.robust_bounds(flat, SET, shape, num_samples=draws // 5))
        exact = np.log(orders) - gammaln(65)
        figure = f"{values[2]:.4f} ± {errors[2]:.4f}"
        met = abs(values[2] - exact) < 3.5 * errors[2]
        report(f"64 exchangeable cells, log P({shape})", figure, f"{exact:.4f}", met)


if __name__ == "__main__":
    main()
