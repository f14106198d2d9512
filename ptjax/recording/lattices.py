"""The units that values were rounded to, read from the lattices on which their ties lie."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TOLERANCE = 2e-3  # Of a unit.
_MULTIPLES = (1, 2, 3, 4, 5, 6, 7, 10, 12)
_PRIMES = (2, 3, 5, 7)
# No point counts for more than 3 standard errors, so one or two atoms cannot make a lattice.
_MOST_Z, _EVIDENCE = 3.0, (4.3, 5.0)
# How far from linear a true density may be between neighbours, on a long and on a short scale.
_ROUGHNESS = (0.01, 0.25)
_FEW_VALUES = 14
_FULL_CELL, _NEARLY_ALL = 50, 0.9
_NOISE_COUNT = 5  # Steadies a ratio of small counts.


class Lattice(NamedTuple):
    """The points origin + k · unit. `strength`, from 0 to 1, is how clearly values favour them."""

    unit: float
    origin: float
    strength: float = 0.0

    def holds(self, x: Any) -> NDArray:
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
    candidates = [
        each
        for each in sorted(_candidates(values, counts, base), reverse=True)
        if not complete or each.unit > 1.5 * base.unit
    ]
    # Inches and centimetres may be mixed, and neither lattice's values count against the other's.
    plausible = [each for each in candidates if _strength(values, counts, each, [], None)]
    found: list[Lattice] = []
    for each in candidates:
        apart = [other for other in plausible if not other.holds(other.origin + each.unit)]
        if strength := _strength(values, counts, each, found, apart):
            found.insert(0, each._replace(strength=strength))
    if complete:
        found.insert(0, base._replace(strength=_strength(values, counts, base, found, [])))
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


def shortness(num_values: int) -> float:
    """Above 1 for small counts and rating scales, where neighbours say little about each other."""
    return (_FEW_VALUES / num_values) ** 4


def peak_height(near: NDArray, far: NDArray) -> NDArray:
    """The most that a smooth peak reaches, one step on from the counts `far` and then `near`."""
    rise = np.maximum(near - far - np.sqrt(near + far), 0)  # Beyond one standard error.
    return near * (1 + rise / (far + _NOISE_COUNT))


def _candidates(values: NDArray, counts: NDArray, base: Lattice) -> Iterator[Lattice]:
    """Small multiples of the commonest gap among the 4, 8, 16, ... most repeated values.

    The ties that the last of those lattices misses give one more.
    """
    tied = np.flatnonzero(counts > 1)
    order = tied[np.argsort(-counts[tied], kind="stable")]
    if order.size < 3:
        return
    capped = np.minimum(counts, counts[order[2]])
    seeds = [base] * bool(base.holds(values).all())
    seeds += [
        seed
        for power in range(2, order.size.bit_length() + 1)
        for seed in _commonest(values[np.sort(order[: 2**power])])
    ]
    if seeds:
        seeds += _commonest(values[tied][~seeds[-1].holds(values[tied])])
    units: list[float] = []
    for seed in seeds:
        if seed.holds(values[tied]).sum() < 3:
            continue
        held = seed.holds(values)
        steps = np.rint((values[held] - seed.origin) / seed.unit)
        for multiple in _MULTIPLES:
            unit = multiple * seed.unit
            if not any(abs(unit - each) < _TOLERANCE * unit for each in units):
                units.append(unit)
                phase = np.argmax(np.bincount((steps % multiple).astype(int), capped[held]))
                yield Lattice(unit, seed.origin + phase * seed.unit)


def _commonest(values: NDArray) -> Iterator[Lattice]:
    """The lattice of the commonest gap between neighbours, if any gap repeats."""
    gaps = np.diff(values)
    ordered = np.sort(gaps)
    alike = ordered.searchsorted(ordered * (1 + _TOLERANCE)) - np.arange(gaps.size)
    if alike.max(initial=0) > 1:
        gap = ordered[np.argmax(alike)]
        yield _refined(values, gap, values[np.argmax(gaps == gap)])


def _refined(values: NDArray, gap: float, origin: float) -> Lattice:
    """The lattice with about this gap. Summing many gaps cancels the error of each."""
    gaps = np.diff(values)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.rint(gaps / gap)
        whole = (abs(gaps / gap - steps) <= _TOLERANCE) & (steps > 0) & (steps <= _MULTIPLES[-1])
    return Lattice(gaps[whole].sum() / steps[whole].sum(), origin)


def _strength(
    values: NDArray,
    counts: NDArray,
    lattice: Lattice,
    coarser: list[Lattice],
    apart: list[Lattice] | None,
) -> float:
    """Stouffer's z for an excess at the lattice's points, mapped onto 0 to 1.

    The points must beat those of every finer lattice, and unless `apart` is None, the nearest
    values that are on none of those. A scale's ends are popular for other reasons, so they count
    only if the lattice holds nearly everything.
    """
    unit, steps = lattice.unit, (values - lattice.origin) / lattice.unit
    points = lattice.origin + unit * np.union1d(np.rint(steps - 0.01), np.rint(steps + 0.01))
    own = (points > values[0] + _TOLERANCE * unit) & (points < values[-1] - _TOLERANCE * unit)
    own |= counts @ lattice.holds(values) > _NEARLY_ALL * counts.sum()
    points, below = points[own & ~on_any(coarser, points)], np.r_[0, np.cumsum(counts)]
    if points.size == 0:
        return 0.0
    first, last = (values.searchsorted(points + side * 0.52 * unit) for side in (-1, 1))
    weights = np.sqrt(np.minimum(below[last] - below[first], _FULL_CELL))
    observed, least = counts_at(values, counts, points, unit), np.inf
    rivals = list(_on_finer_lattices(values, counts, unit, points, coarser))
    if apart is not None:
        off = ~on_any([lattice, *coarser, *apart], values)
        rivals.append(_from_nearest(values[off], counts[off], unit, points))
    roughness = np.interp(shortness(values.size), (0, 1), _ROUGHNESS)
    for expected in rivals:
        both = observed + expected
        error = np.sqrt(0.75 * both + (roughness * both) ** 2 + 1e-300)
        z = np.clip((observed - expected) / error, -_MOST_Z, _MOST_Z)
        least = min(least, weights @ z / np.sqrt(weights @ weights + 1e-300))
    return float(np.interp(least, _EVIDENCE, (0, 1)))


def _on_finer_lattices(
    values: NDArray, counts: NDArray, unit: float, points: NDArray, coarser: list[Lattice]
) -> Iterator[NDArray]:
    """For each finer lattice, the mean count one of its steps away from each point."""
    least_gap = np.diff(values).min(initial=np.inf)
    for step in (*(unit / prime for prime in _PRIMES), *[least_gap] * int(least_gap < unit / 8)):
        sides = points + np.array([[-step], [step]])
        sides = np.where(on_any(coarser, sides), sides[::-1], sides)
        yield counts_at(values, counts, sides, min(unit, step / (4 * _TOLERANCE))).mean(axis=0)


def _from_nearest(values: NDArray, counts: NDArray, unit: float, points: NDArray) -> NDArray:
    """The count that a smooth peak would have at each point, given the ties around it."""
    others = np.pad(values, 3, constant_values=(-np.inf, np.inf))
    tied = np.pad(np.where(counts > 1, counts, 0), 3)
    index = others.searchsorted(points) + np.array([[-1, -2, -3], [0, 1, 2]])[..., None]
    close = abs(others[index] - points) < 0.75 * unit
    near = tied[index[:, 0]] * close[:, 0]
    far = np.where(close[:, 1], (tied[index] * close)[:, 1:].max(axis=1), near)
    return peak_height(near.mean(axis=0), far.mean(axis=0))
