"""Points: the L1 error beside a cross-validated KDE, the power beside the energy test, and times.

python -m benchmarks.points [accuracy] [power] [speed] [--repeats N]
"""

import argparse

import numpy as np

import ptjax
from benchmarks.measure import report, timed
from benchmarks.points_cases import SHAPES, energy_statistic, kernel_estimates, l1_error

SAMPLE_SIZE, FALSE_ALARMS = 400, 0.05


def accuracy(repeats):
    """The KDE is whichever of its two criteria did better on each data set."""
    for n, seeds in ((1000, max(repeats // 20, 1)), (100_000, max(repeats // 100, 1))):
        ratios = []
        for name, (draw, pdf) in SHAPES.items():
            errors = []
            for seed in range(seeds):
                rng = np.random.default_rng(seed)
                x, at = draw(rng, n), draw(rng, 20_000)
                estimates = ptjax.fit_density(x).pdf(at), *kernel_estimates(x, at)
                ours, *kernels = (l1_error(each, pdf(at)) for each in estimates)
                errors.append((ours, min(kernels)))
            ours, kernel = np.mean(errors, axis=0)
            ratios.append(ours / kernel)
            report(f"L1, {name}, {n:,}", f"{ours:.4f} / {kernel:.4f} = {ratios[-1]:.2f}")
        mean = np.exp(np.log(ratios).mean())
        report(f"L1 ratio, geometric mean, {n:,} points", f"{mean:.2f}", "≤ 0.8", mean <= 0.8)


def cluster(y, rng):
    """6% of the points move to a small cluster at a random place."""
    count = round(0.06 * len(y))
    y[:count] = rng.normal(0, 0.7, y.shape[1]) + 0.06 * y.shape[1] * y[:count]
    return y


def hole(y, rng):
    """Points near a random place in two columns, 7% of them all, are drawn again."""
    distances = np.linalg.norm(y[:, :2] - rng.normal(0, 0.7, 2), axis=1)
    inside = distances < np.quantile(distances, 0.07)
    y[inside] = rng.normal(size=y[inside].shape)
    return y


def squeeze(y, rng):
    """The 20% of points nearest a random place move halfway to it."""
    centre = rng.normal(0, 0.7, y.shape[1])
    distances = np.linalg.norm(y - centre, axis=1)
    inside = distances < np.quantile(distances, 0.2)
    y[inside] = (y[inside] + centre) / 2
    return y


def shift(y, rng):
    """Not local, and what the energy test is best at."""
    direction = rng.normal(size=y.shape[1])
    return y + 0.22 * direction / np.linalg.norm(direction)


def power(repeats):
    """Each statistic's threshold is its own 95th percentile over twice as many null data sets."""
    for dimensions in (2, 5):
        rng = np.random.default_rng(dimensions)

        def statistics(change, number, rng=rng, dimensions=dimensions):
            found = []
            for x, y in rng.normal(size=(number, 2, SAMPLE_SIZE, dimensions)):
                y = change(y, rng)
                found.append((ptjax.two_sample(x, y).log_bayes_factor, energy_statistic(x, y)))
            return np.array(found)

        null = statistics(lambda y, _: y, 2 * repeats)
        thresholds = np.quantile(null, 1 - FALSE_ALARMS, axis=0)
        report(f"no difference, {dimensions}-D: Bayes factor > 1", f"{(null[:, 0] > 0).mean():.3f}")
        for change in (cluster, hole, squeeze, shift):
            ours, energy = (statistics(change, repeats) > thresholds).mean(axis=0)
            target = None if change is shift else "above energy's"
            figure = f"{ours:.2f}, energy {energy:.2f}"
            report(f"power, {change.__name__}, {dimensions}-D", figure, target, ours > energy)


def speed(_):
    rng = np.random.default_rng(0)
    first = rng.normal(size=(100, 2))
    ptjax.fit_density(first).pdf([0, 0]), ptjax.two_sample(first, first)
    for dimensions in (2, 5):
        for n in (1000, 100_000, 1_000_000):
            x, y = (
                np.c_[SHAPES["banana"][0](rng, n), rng.normal(size=(n, dimensions - 2))]
                for _ in range(2)
            )
            fit = timed(lambda x=x: ptjax.fit_density(x).pdf(x[0]))[0]
            test = timed(lambda x=x, y=y: ptjax.two_sample(x, y))[0]
            report(f"{n:,} points, {dimensions}-D", f"fit {fit:.1f} s, two samples {test:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, power, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--repeats", type=int, default=100)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.repeats)
