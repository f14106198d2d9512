"""The worst result as more and more of a normal sample is recorded coarsely, or is zero.

Every sample is normal but for its recording, so every log Bayes factor should be negative.
"""

import argparse

import numpy as np
from scipy import stats

import ptjax
from benchmarks.measure import report

SHARES = (0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.3, 0.6, 0.9, 0.97, 0.99, 1)
# The sd, and the coarse and the fine unit. The mean is 170.
RECORDINGS = {
    "whole numbers among tenths": (7, 1, 0.1),
    "the same, with an sd of 1.5": (1.5, 1, 0.1),
    "whole numbers among exact values": (7, 1, 1e-9),
    "fives among whole numbers": (14, 5, 1),
    "inches among centimetres": (7, 2.54, 1),
}


def recorded(rng, size, share, sd, coarse, fine):
    unit = np.where(np.arange(size) < share * size, coarse, fine)
    return unit * np.round(rng.normal(170, sd, size) / unit)


def rounding_errors(rng, size, share, sd, coarse, fine):
    """The density's L1 error, and the log Bayes factors against normality and an exact sample."""
    x, grid = recorded(rng, size, share, sd, coarse, fine), 170 + sd * np.linspace(-5, 5, 4001)
    error = np.trapezoid(abs(ptjax.fit_density(x).pdf(grid) - stats.norm.pdf(grid, 170, sd)), grid)
    tests = ptjax.goodness_of_fit(x), ptjax.two_sample(x, rng.normal(170, sd, size))
    return error, *(each.log_bayes_factor for each in tests)


def zeros_error(rng, size, count):
    fit = ptjax.fit_density(np.r_[np.zeros(count), rng.normal(size=size - count)])
    return abs(fit.cdf(0) - fit.cdf(-1e-9) - count / size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick, rng = parser.parse_args().quick, np.random.default_rng(0)
    shares = SHARES[::6] if quick else SHARES
    for size in (1000,) if quick else (1000, 30_000):
        for name, recording in RECORDINGS.items():
            errors = np.array([rounding_errors(rng, size, each, *recording) for each in shares])
            error, fit, pair = errors.max(axis=0)
            at = ", ".join(f"{shares[each]:g}" for each in errors.argmax(axis=0))
            figure = f"L1 {error:.3f}, normality {fit:.1f}, two samples {pair:.1f} (at {at})"
            report(f"n = {size:,}, {name}", figure, "both below 0", max(fit, pair) < 0)
        counts = np.r_[0:12, np.multiply(shares[1:-1], size), size - 1].astype(int)
        worst = max(zeros_error(rng, size, count) for count in counts)
        report(f"n = {size:,}, error in the mass at 0", f"{worst:.4f}", "0.01", worst < 0.01)


if __name__ == "__main__":
    main()
