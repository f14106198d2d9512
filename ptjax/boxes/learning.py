"""Fits normal mixtures to whitened points by EM, and ranks them by BIC."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ptjax.boxes.mixture import NormalMixture, normalise

_SIZES = (2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32)
_PATIENCE = 3
_KEPT = 8
_PRIOR_POINTS = 2
_SEARCH_POINTS, _REFIT_POINTS = 2**14, 2**15
_SEARCH_STEPS, _REFIT_STEPS = 50, 10
_LEAST_GAIN = 1e-4  # In log likelihood, for each point and step.
_NEIGHBOURS = 12
_LEAST_VARIANCE = 1e-12
_WIDE_SD = 3.0
_CHUNK = 4096


class Sample(NamedTuple):
    """Points as EM takes them.

    Attributes:
        weights: Scaled to sum to the effective sample size.
        features: For each point, the products of all pairs from (1, x₁, ..., x_d).
        spacings: The log of the squared distance to each point's near neighbours.
    """

    points: NDArray
    weights: NDArray
    features: NDArray
    spacings: NDArray

    @classmethod
    def of(cls, points: NDArray, weights: NDArray, spacings: NDArray) -> "Sample":
        extended, weights = np.c_[np.ones(len(points)), points], weights / weights.max()
        first, second = np.triu_indices(extended.shape[1])
        features = extended[:, first] * extended[:, second]
        return cls(points, weights * weights.sum() / (weights @ weights), features, spacings)


def choose_mixtures(
    points: NDArray, weights: NDArray, rng: np.random.Generator
) -> list[tuple[NormalMixture, NDArray]]:
    """The few best mixtures, each with its components' spacings, for `bootstrap_mixture`.

    Their errors differ, so their average beats the best alone. One is kept if its BIC is within
    half of the best one's penalty.
    """
    kept = _subset(len(points), _SEARCH_POINTS, rng)
    points, dimensions = points[kept], points.shape[1]
    distances, neighbours = KDTree(points).query(points, min(_NEIGHBOURS, len(points)))
    spacings = np.log(np.square(distances[:, dimensions]).clip(_LEAST_VARIANCE, 1))
    sample = Sample.of(points, weights[kept], spacings)
    # Each component has a weight, a mean and a covariance: as many numbers as there are features.
    penalty = sample.features.shape[1] * np.log(sample.weights.sum()) / 2

    def scored(start: NormalMixture) -> tuple[float, NormalMixture]:
        mixture, log_likelihood = _run_em(start, sample, _SEARCH_STEPS)
        return log_likelihood - penalty * len(mixture.weights), mixture

    found, failures = [last := scored(_from_clusters(sample, 1, rng))], 0
    for size in _SIZES:
        if failures == _PATIENCE or size * (dimensions + 1) > len(points):
            break
        # Clusters suit a shape that is spread out, and growing finds small, sharp features.
        starts = _from_clusters(sample, size, rng), _grown(last[1], sample, size, neighbours)
        pair = [*map(scored, starts)]
        last = max(pair, key=itemgetter(0))
        failures = 0 if last[0] > found[0][0] else failures + 1
        found = sorted(found + pair, key=itemgetter(0), reverse=True)
    chosen = []
    for score, mixture in found[:_KEPT]:
        if score > found[0][0] - penalty * len(found[0][1].weights) / 2:
            shares = _responsibilities(mixture, sample.features)[0]
            chosen.append((mixture, sample.spacings @ shares.T / shares.sum(axis=1)))
    return chosen


def bootstrap_multipliers(count: int, number: int, rng: np.random.Generator) -> NDArray:
    """`number` rows of Bayesian bootstrap weights, balanced so that their average adds no noise."""
    return number * rng.dirichlet(np.ones(number), min(count, _REFIT_POINTS)).T


def bootstrap_mixture(
    start: NormalMixture,
    spacings: NDArray,
    points: NDArray,
    weights: NDArray,
    multipliers: NDArray,
    rng: np.random.Generator,
) -> NormalMixture:
    """Refit under one row of `bootstrap_multipliers`, and add a wide component for new outliers."""
    kept, dimensions = _subset(len(points), _REFIT_POINTS, rng), points.shape[1]
    sample = Sample.of(points[kept], weights[kept], np.zeros(len(kept)))
    sample = sample._replace(
        weights=sample.weights * multipliers,
        spacings=spacings @ _responsibilities(start, sample.features)[0],
    )
    mixture = _run_em(start, sample, _REFIT_STEPS)[0]
    share = 1 / (2 * weights.sum() + 2)
    wide = np.array([share]), np.zeros((1, dimensions)), _WIDE_SD * np.eye(dimensions)[None]
    return _joined(mixture, NormalMixture(*wide))


def _subset(count: int, most: int, rng: np.random.Generator) -> NDArray:
    return np.arange(count) if count <= most else rng.choice(count, most, replace=False)


def _joined(mixture: NormalMixture, more: NormalMixture) -> NormalMixture:
    weights, means, factors = (np.concatenate(pair) for pair in zip(mixture, more, strict=True))
    return NormalMixture(weights / weights.sum(), means, factors)


def _run_em(mixture: NormalMixture, sample: Sample, steps: int) -> tuple[NormalMixture, float]:
    """EM steps until the log likelihood settles."""
    columns = np.c_[sample.features, sample.spacings] * sample.weights[:, None]
    previous = -np.inf
    for _ in range(steps):
        sums, log_likelihood = 0, 0.0
        for start in range(0, len(columns), _CHUNK):
            part = slice(start, start + _CHUNK)
            shares, log_densities = _responsibilities(mixture, sample.features[part])
            sums += shares @ columns[part]
            log_likelihood += sample.weights[part] @ log_densities
        mixture = _from_sums(sums, sample.points.shape[1])
        if abs(log_likelihood - previous) < _LEAST_GAIN * sample.weights.sum():
            break
        previous = log_likelihood
    return mixture, log_likelihood


def _responsibilities(mixture: NormalMixture, features: NDArray) -> tuple[NDArray, NDArray]:
    """Each component's share of each point, and the log density but for a constant."""
    inverse = np.linalg.inv(mixture.factors)
    affine = np.concatenate([-inverse @ mixture.means[..., None], inverse], axis=-1)
    first, second = np.triu_indices(affine.shape[-1])
    coefficients = (affine.mT @ affine)[:, first, second] * np.where(first == second, -0.5, -1)
    coefficients[:, 0] += np.log(mixture.weights * np.linalg.diagonal(inverse).prod(axis=1))
    return normalise(coefficients @ features.T)


def _from_sums(sums: NDArray, dimensions: int) -> NormalMixture:
    """From each component's sums of features, and last of spacings.

    A prior worth two points at the local spacing keeps a component from collapsing, at any scale.
    """
    sums = sums[sums[:, 0] > 1e-9 * sums[:, 0].sum()]
    counts, (first, second) = sums[:, 0], np.triu_indices(dimensions + 1)
    moments = np.empty((len(sums), dimensions + 1, dimensions + 1))
    moments[:, first, second] = moments[:, second, first] = sums[:, :-1] / counts[:, None]
    means = moments[:, 0, 1:]
    variances, axes = np.linalg.eigh(moments[:, 1:, 1:] - means[:, None] * means[..., None])
    ridge = _PRIOR_POINTS * np.exp(sums[:, -1] / counts) / np.maximum(counts, 1)
    ridge += _LEAST_VARIANCE * np.linalg.trace(moments)  # The moments have no more digits.
    roots = axes * np.sqrt(variances.clip(min=0) + ridge[:, None])[:, None]
    return NormalMixture(counts / counts.sum(), means, roots).mapped(np.eye(dimensions))


def _from_members(sample: Sample, members: NDArray) -> NormalMixture:
    sums = members * sample.weights @ np.c_[sample.features, sample.spacings]
    return _from_sums(sums, sample.points.shape[1])


def _from_clusters(sample: Sample, size: int, rng: np.random.Generator) -> NormalMixture:
    """A component for the points nearest to each k-means++ seed."""
    distances, chances = np.empty((size, len(sample.points))), sample.weights
    for k in range(size):
        seed = sample.points[rng.choice(len(chances), p=chances / chances.sum())]
        distances[k] = np.square(sample.points - seed).sum(axis=1)
        chances = sample.weights * (distances[: k + 1].min(axis=0) + _LEAST_VARIANCE)
    return _from_members(sample, distances.argmin(axis=0) == np.arange(size)[:, None])


def _grown(mixture: NormalMixture, sample: Sample, size: int, neighbours: NDArray) -> NormalMixture:
    """With new components where the points are densest beside what the mixture expects."""
    points, weights = sample.points, sample.weights
    radii = np.square(points[neighbours[:, -1]] - points).sum(axis=1) + _LEAST_VARIANCE
    log_local = np.log(weights[neighbours].sum(axis=1)) - points.shape[1] / 2 * np.log(radii)
    while (count := len(mixture.weights)) < size:
        seed = np.argmax(log_local - _responsibilities(mixture, sample.features)[1])
        members = np.isin(np.arange(len(points)), neighbours[seed])
        members &= np.square(points - points[seed]).sum(axis=1) <= _WIDE_SD**2
        more = _from_members(sample, members[None])
        mixture = _joined(mixture, more._replace(weights=np.array([1 / (count + 1) ** 2])))
    return mixture
