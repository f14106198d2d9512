"""Default fits to populations of random spikes and humps, where a sampler might stick.

Each table is fitted twice, with different seeds. Chains that had missed a mode would leave the two
fits further apart than their own Monte Carlo errors allow.
"""

import numpy as np

import ptjax
from benchmarks.measure import report, timed

SIZES, TABLES, SEED = (1000, 5000, 100_000), 8, 2029


def random_table(rng, size):
    count = rng.integers(2, 5)
    centres = rng.normal(0, rng.choice([1, 2.5, 5]), count)
    sds = rng.choice([0, 0.3, 1, 2], count)
    cluster = rng.choice(count, size, p=rng.dirichlet(np.ones(count)))
    errors = rng.uniform(0.5, 1.5, size)
    return ptjax.NormalData(rng.normal(rng.normal(centres[cluster], sds[cluster]), errors), errors)


def largest_gap(*fits):
    """Between two fits' hyperparameters, in Monte Carlo standard errors of their mean ranks."""
    gaps = []
    for name in fits[0].hyperparameters:
        first, second = (np.sort(fit.hyperparameters[name], axis=None) for fit in fits)
        above = np.searchsorted(second, first).mean() / second.size
        variance = sum(1 / (12 * fit.diagnostics.ess[name]) for fit in fits)
        gaps.append(abs(above - 0.5) / np.sqrt(variance))
    return max(gaps)


def main():
    for size in SIZES:
        seconds, gaps, converged = [], [], []
        for index in range(TABLES):
            data = random_table(np.random.default_rng([SEED, size, index]), size)
            first = ptjax.shrink(data, seed=1)
            took, second = timed(lambda data=data: ptjax.shrink(data))
            seconds.append(took)
            gaps.append(largest_gap(first, second))
            converged += [first.diagnostics.converged, second.diagnostics.converged]
        figure = (
            f"{sum(converged)} of {len(converged)} converged; median {np.median(seconds):.1f} s, "
            f"slowest {max(seconds):.1f} s; largest gap {max(gaps):.1f} s.e."
        )
        report(f"{size:,} units", figure, "all, within 4 s.e.", all(converged) and max(gaps) < 4)


if __name__ == "__main__":
    main()
