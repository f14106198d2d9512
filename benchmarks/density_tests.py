"""Power of the two-sample test against Kolmogorov–Smirnov, and both Bayes factors as data grow.

Each test rejects above the 95th percentile of its own statistic when nothing differs.
"""

import argparse

import jax
import numpy as np
from scipy.special import logsumexp
from scipy.stats import ks_2samp

import ptjax
from benchmarks.measure import report
from ptjax.density.simple_differences import with_simple_differences


def with_bump(rng, size, centre):
    return np.where(rng.random(size) < 0.1, rng.normal(centre, 0.05, size), rng.normal(size=size))


SIZE = 200
# The second sample, and the power that is wanted. The first is N(0, 1).
ALTERNATIVES = {
    "scale 1.4": (lambda rng: rng.normal(0, 1.4, SIZE), 0.85),
    "a bump of 10% at 0, sd 0.05": (lambda rng: with_bump(rng, SIZE, 0), 0.40),
    "a bump of 10% at 1, sd 0.05": (lambda rng: with_bump(rng, SIZE, 1), 0.40),
    "shift 0.3": (lambda rng: rng.normal(0.3, 1, SIZE), 0.71),
}


def log_bayes_factor(x, y):
    """That of `two_sample` for untied values, without the work of its sensitivity curve."""
    cells = (np.r_[x, y].argsort().argsort() + 0.5) * 256 // (x.size + y.size)
    counts = [np.bincount(each.astype(int), minlength=256) for each in np.split(cells, [x.size])]
    with jax.enable_x64(True):
        by_shift = ptjax.two_sample_factors(np.array(counts, float), np.float64(1))[0]
    tree = logsumexp(np.asarray(by_shift)) - np.log(256)
    return with_simple_differences(tree, np.array(counts, float))


def statistics(rng, draw_second, repeats):
    """The log Bayes factor and the KS statistic of each of many pairs, (repeats, 2)."""
    pairs = [(rng.normal(size=SIZE), draw_second(rng)) for _ in range(repeats)]
    # KS is discrete; a little noise breaks its ties, so that its false alarms are 5% too.
    return np.array(
        [(log_bayes_factor(x, y), ks_2samp(x, y, method="asymp").statistic) for x, y in pairs]
    ) + np.outer(rng.random(repeats), [0, 1e-6])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    repeats = 20 if parser.parse_args().quick else 500
    rng = np.random.default_rng(0)
    null = statistics(rng, lambda rng: rng.normal(size=SIZE), 2 * repeats)
    for name, (draw, wanted) in ALTERNATIVES.items():
        ours, ks = (statistics(rng, draw, repeats) > np.quantile(null, 0.95, axis=0)).mean(axis=0)
        report(
            f"power at n = {SIZE}, {name}",
            f"{ours:.2f} (KS {ks:.2f})",
            f"{wanted:.2f}",
            ours >= wanted,
        )

    for name, test, count in (
        ("two equal samples", lambda n: ptjax.two_sample(*rng.normal(size=(2, n))), repeats // 10),
        (
            "normal data, normal family",
            lambda n: ptjax.goodness_of_fit(rng.normal(size=n)),
            repeats // 100 + 1,
        ),
    ):
        sizes = (100, 1000, 10_000, 100_000)
        medians = [np.median([test(n).log_bayes_factor for _ in range(count)]) for n in sizes]
        figure = ", ".join(f"{each:.1f}" for each in medians)
        met = medians[0] < 0 and (np.diff(medians) < 0).all()
        report(f"log Bayes factor, {name}, n = 1e2 to 1e5", figure, "falling", met)


if __name__ == "__main__":
    main()
