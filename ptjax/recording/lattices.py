"""The units that values were rounded to, read from the lattices on which their ties lie."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_TOLERANCE = 2e-3  # Of a unit.
_MULTIPLES = (1, 2, 3, 4, 5, 6, 7, 10, 12)
_PRIMES = (2, 3, 5, 7)
# No point counts for more than 3 standard errors, so one or two atoms cannot make a lattice.
_MOST_Z, _EVIDENCE = 3.0, (4.3, 5.0)
_ROUGHNESS = 0.01  # How far from linear a true density may be between neighbouring values.
_FULL_CELL = 50
_NOISE_COUNT = 5  # Steadies a ratio of small counts.


class Lattice(NamedTuple):
    """The points origin + k · unit. `strength`, from 0 to 1, is how clearly values favour them."""

    unit: float
    origin: float
    strength: float = 0.0

    def holds(self, x: NDArray) -> NDArray:
        steps = (x - self.origin) / self.unit
        return abs(steps - np.rint(steps)) <= _TOLERANCE


def find_lattices(values: NDArray, counts: NDArray, unit: float | None) -> list[Lattice]:
    """The lattices of sorted, distinct values, finest first. A stated `unit` is the first.

    A lattice counts if it holds every value, or if its points stand above the values between them.
    """
    tied = counts > 1
    if unit:
        base = Lattice(unit, values[np.argmax(counts)])
    elif tied.any() and values.size > 1:
        base = _refined(values, np.diff(values).min(), values[np.argmax(counts)])
    else:
        return []
    complete = bool(unit) or base.holds(values).all()
    found: list[Lattice] = []
    for each in sorted(_candidates(values, counts, base), reverse=True):
        if complete and each.unit < 1.5 * base.unit:
            break
        if strength := _strength(values, counts, each, found):
            found.insert(0, each._replace(strength=strength))
    if complete:
        found.insert(0, base._replace(strength=_strength(values, counts, base, found)))
    return found


def on_any(lattices: list[Lattice], x: NDArray) -> NDArray:
    return reduce(np.logical_or, (each.holds(x) for each in lattices), np.zeros(x.shape, bool))


def nearest(values: NDArray, points: NDArray) -> NDArray:
    """The position of the sorted value that is nearest to each point."""
    after = values.searchsorted(points).clip(max=values.size - 1)
    before = np.maximum(after - 1, 0)
    return np.where(points - values[before] < values[after] - points, before, after)


def counts_at(values: NDArray, counts: NDArray, points: NDArray, unit: float) -> NDArray:
    """The count recorded at each point of a lattice with this unit."""
    index = nearest(values, points)
    return np.where(abs(values[index] - points) <= _TOLERANCE * unit, counts[index], 0)


def peak_height(near: NDArray, far: NDArray) -> NDArray:
    """The most that a smooth peak reaches, one step on from the counts `far` and then `near`."""
    rise = np.maximum(near - far - np.sqrt(near + far), 0)  # Beyond one standard error.
    return near * (1 + rise / (far + _NOISE_COUNT))


def _candidates(values: NDArray, counts: NDArray, base: Lattice) -> Iterator[Lattice]:
    """Small multiples of the commonest gap among the 4, 8, 16, ... most repeated values."""
    tied = np.flatnonzero(counts > 1)
    order = tied[np.argsort(-counts[tied], kind="stable")]
    if order.size < 3:
        return
    capped = np.minimum(counts, counts[order[2]])
    seeds = [base] * bool(base.holds(values).all())
    for power in range(2, order.size.bit_length() + 1):
        heavy = values[np.sort(order[: 2**power])]
        gaps = np.diff(heavy)
        ordered = np.sort(gaps)
        alike = ordered.searchsorted(ordered * (1 + _TOLERANCE)) - np.arange(gaps.size)
        if alike.max() > 1:
            gap = ordered[np.argmax(alike)]
            seeds.append(_refined(heavy, gap, heavy[np.argmax(gaps == gap)]))
    units: list[float] = []
    for seed in seeds:
        held = seed.holds(values)
        steps = np.rint((values[held] - seed.origin) / seed.unit)
        for multiple in _MULTIPLES:
            unit = multiple * seed.unit
            if not any(abs(unit - each) < _TOLERANCE * unit for each in units):
                units.append(unit)
                phase = np.argmax(np.bincount((steps % multiple).astype(int), capped[held]))
                yield Lattice(unit, seed.origin + phase * seed.unit)


def _refined(values: NDArray, gap: float, origin: float) -> Lattice:
    """The lattice with about this gap. Summing many gaps cancels the error of each."""
    gaps = np.diff(values)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.rint(gaps / gap)
        whole = (abs(gaps / gap - steps) <= _TOLERANCE) & (steps > 0) & (steps <= _MULTIPLES[-1])
    return Lattice(gaps[whole].sum() / steps[whole].sum(), origin)


def _strength(values: NDArray, counts: NDArray, lattice: Lattice, coarser: list[Lattice]) -> float:
    """Stouffer's z for an excess at the lattice's points, mapped onto 0 to 1.

    The points must beat those of every finer lattice, and the values next to them. The extremes
    are left out, since a scale's ends are popular for other reasons.
    """
    unit, steps = lattice.unit, (values - lattice.origin) / lattice.unit
    points = lattice.origin + unit * np.union1d(np.rint(steps - 0.01), np.rint(steps + 0.01))
    own = (points > values[0] + _TOLERANCE * unit) & (points < values[-1] - _TOLERANCE * unit)
    points, below = points[own & ~on_any(coarser, points)], np.r_[0, np.cumsum(counts)]
    if points.size == 0:
        return 0.0
    first, last = (values.searchsorted(points + side * 0.52 * unit) for side in (-1, 1))
    weights = np.sqrt(np.minimum(below[last] - below[first], _FULL_CELL))
    observed, least = counts_at(values, counts, points, unit), np.inf
    for expected in _rivals(values, counts, lattice, points, coarser):
        both = observed + expected
        error = np.sqrt(0.75 * both + (_ROUGHNESS * both) ** 2 + 1e-300)
        z = np.clip((observed - expected) / error, -_MOST_Z, _MOST_Z)
        least = min(least, weights @ z / np.sqrt(weights @ weights + 1e-300))
        if least <= _EVIDENCE[0]:
            break
    return float(np.interp(least, _EVIDENCE, (0, 1)))


def _rivals(
    values: NDArray, counts: NDArray, lattice: Lattice, points: NDArray, coarser: list[Lattice]
) -> Iterator[NDArray]:
    """What each point's count would be without the lattice, by several accounts."""
    unit, least_gap = lattice.unit, np.diff(values).min()
    for step in (*(unit / prime for prime in _PRIMES), *[least_gap] * int(least_gap < unit / 8)):
        sides = points + np.array([[-step], [step]])
        sides = np.where(on_any(coarser, sides), sides[::-1], sides)
        yield counts_at(values, counts, sides, min(unit, step / (4 * _TOLERANCE))).mean(axis=0)
    off = ~on_any([lattice, *coarser], values)
    others = np.pad(values[off], 3, constant_values=(-np.inf, np.inf))
    tied = np.pad(np.where(counts[off] > 1, counts[off], 0), 3)
    index = others.searchsorted(points) + np.array([[-1, -2, -3], [0, 1, 2]])[..., None]
    close = abs(others[index] - points) < 0.75 * unit
    near = tied[index[:, 0]] * close[:, 0]
    far = np.where(close[:, 1], (tied[index] * close)[:, 1:].max(axis=1), near)
    yield peak_height(near.mean(axis=0), far.mean(axis=0))
