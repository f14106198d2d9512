"""Each unit's probability of being among the k with the largest values. Ties share their places."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from ptjax.empirical_bayes.queries import Posterior
from ptjax.numerics.quantiles import quantiles

_GUESSING_ROWS, _MOST_PASSES, _MOST_REFINED = 512, 5, 10
# A step between thresholds is fine enough once it holds this share of a typical contender's mass.
_FINE = 0.15
_SCORES = np.linspace(-5, 5, 41)
_CHANCE_STEPS = 2000


def from_draws(draws: NDArray, k: int) -> NDArray:
    """From joint draws (draws, units)."""
    last = np.partition(draws, -k, axis=1)[:, [-k]]
    above, tied = draws > last, draws == last
    places = (k - above.sum(axis=1)) / tied.sum(axis=1)
    return (above.sum(axis=0) + places @ tied) / len(draws)


def pilot_rows(raw: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """Rows that are ever sparser away from the largest raw estimates, and their weights."""
    order = np.argsort(-raw)
    running = np.cumsum(counts[order])
    places = np.unique(np.searchsorted(running, np.geomspace(1, running[-1], _GUESSING_ROWS)))
    return order[places], np.diff(running[places], prepend=0)


def first_thresholds(guess: Posterior, weights: NDArray, k: int) -> NDArray:
    """Around the k-th largest value, as far as the means and sds of those rows can tell."""
    scores = scipy.special.ndtri((np.arange(64) + 0.5) / 64)
    values = guess.mean[:, None] + guess.sd[:, None] * scores
    counts = np.append(k * np.array([0.2, 0.7, 1.4, 4]), k + k**0.5 * np.array([-3, -1, 0, 1, 3]))
    levels = 1 - (counts[counts > 0] / weights.sum()).clip(max=1 - 1e-9)
    return quantiles(values.ravel(), weights.repeat(len(scores)), levels)


def from_marginals(
    posterior: Callable[[NDArray], Posterior], thresholds: NDArray, counts: NDArray, k: int
) -> tuple[NDArray, NDArray]:
    """For so many units that each is all but independent of the rest: probabilities and means.

    A unit is among the k when fewer than k others pass its value. Their number is nearly a
    constant plus a binomial.

    Args:
        posterior: From thresholds to every row's `Posterior`.
    """
    known: dict[float, tuple[NDArray, NDArray]] = {}
    for _ in range(_MOST_PASSES):
        found = posterior(thresholds := np.unique(thresholds))
        known |= zip(thresholds, zip(found.above.T, 1 - found.below.T, strict=True), strict=True)
        points = np.array(sorted(known, reverse=True))
        # Each unit's chance of passing a falling threshold: just above each point, and just below.
        passing = np.array([0 * counts, *(x for at in points for x in known[at]), 0 * counts + 1])
        np.maximum.accumulate(passing, out=passing)
        if not (thresholds := _finer(points, passing, counts, k)).size:
            break
    return _integrate(passing, counts, k), found.mean


def _at(passing: NDArray, totals: NDArray, total: float) -> NDArray:
    """The chances at which this many units are expected to pass."""
    place = np.interp(total, totals, np.arange(len(totals)))
    first = min(int(place), len(totals) - 2)
    return passing[first] + (place - first) * (passing[first + 1] - passing[first])


def _spread(passing: NDArray, counts: NDArray, k: int) -> float:
    """The sd of the number that pass, where k are expected to."""
    chances = _at(passing, passing @ counts, k)
    return max(float(counts @ (chances * (1 - chances))) ** 0.5, 0.5)


def _finer(points: NDArray, passing: NDArray, counts: NDArray, k: int) -> NDArray:
    """More thresholds in the steps that matter and are too long."""
    totals, reach = passing @ counts, 3 * _spread(passing, counts, k)
    steps = passing[1::2] - passing[::2]
    sizes, squares = steps @ counts, steps**2 @ counts
    matters = (totals[1::2] > k - reach) & (totals[::2] < k + reach)
    excess = np.where(matters, squares - _FINE * np.maximum(sizes, 0.2), 0)
    span = np.ptp(points) or abs(points[0]) or 1.0
    edges = np.concatenate([points[:1] + 2 * span, points, points[-1:] - 2 * span])
    worst = [step for step in np.argsort(-excess)[:_MOST_REFINED] if excess[step] > 0]
    return np.ravel([np.linspace(edges[step], edges[step + 1], 5)[1:-1] for step in worst])


def _fewer(chances: NDArray, counts: NDArray, k: int) -> NDArray:
    """For each unit, P(fewer than k of the others pass), from three cumulants of their number."""

    def cumulants(p: NDArray) -> NDArray:
        return np.array([p, variance := p * (1 - p), variance * (1 - 2 * p)])

    steps, table = np.rint(chances * _CHANCE_STEPS).astype(int), np.zeros(_CHANCE_STEPS + 1)
    used = np.flatnonzero(sizes := np.bincount(steps))
    own = cumulants(np.bincount(steps, chances)[used] / sizes[used])
    mean, variance, third = (cumulants(chances) @ counts)[:, None] - own
    variance = np.maximum(variance, 1e-12)
    rate = ((1 - third / variance) / 2).clip(1e-6, 1 - 1e-6)
    trials = variance / (rate * (1 - rate))
    left = k - mean + trials * rate
    table[used] = scipy.special.betaincc(
        np.maximum(left, 1e-12), np.maximum(trials - left + 1, 1e-12), rate
    )
    return table[steps]


def _integrate(passing: NDArray, counts: NDArray, k: int) -> NDArray:
    totals = passing @ counts
    marks = (k + _spread(passing, counts, k) * _SCORES).clip(0, totals[-1])
    marks = np.union1d(marks, totals[(totals > marks[0]) & (totals < marks[-1])])
    found = before = _at(passing, totals, marks[0])
    for mark in marks[1:]:
        after = _at(passing, totals, mark)
        found, before = found + (after - before) * _fewer((before + after) / 2, counts, k), after
    for _ in range(20):  # What the approximation left over goes to the units that are in doubt.
        doubt = found * (1 - found)
        found = (
            found + doubt * np.clip((k - counts @ found) / (counts @ doubt + 1e-300), -1, 1)
        ).clip(0, 1)
    return found
