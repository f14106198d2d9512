"""Divides each recorded value's count among an atom, rounding intervals and the exact value.

After Heitjan and Rubin (1991), a column is a mixture of layers, each rounded to its own unit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.recording.atoms import atom_counts
from ptjax.recording.lattices import Lattice, counts_at, find_lattices, nearest, on_any
from ptjax.recording.noise import merge_noise
from ptjax.recording.uneven import halfway, regular_ties, uneven_heaps

MAX_DISTINCT = 2**16  # Beyond this many values, the gaps are far narrower than any cell.
_NEGLIGIBLE_SHARE = 2.0**-14
_UNIT_ERROR = 0.1
_MOST = 0.8  # Lattices that hold less of the heaps than this only pass near them by chance.
_REACH = 4  # Steps to a point that is on no coarser lattice.


class Layer(NamedTuple):
    """Values that were rounded alike, as intervals that are in order and do not overlap.

    Attributes:
        rows: The position of each interval's value among the distinct values.
        certain: Whether the spacing itself shows rounding, and not only the ties.
    """

    rows: NDArray
    starts: NDArray
    stops: NDArray
    counts: NDArray
    certain: bool


class Reading(NamedTuple):
    """Sorted, distinct values whose `counts` are the sum of `exact`, `atoms` and the `layers`."""

    values: NDArray
    counts: NDArray
    exact: NDArray
    atoms: NDArray
    layers: tuple[Layer, ...] = ()


def read_values(values: NDArray, counts: NDArray, rounding: float | None) -> Reading:
    """Read sorted, distinct values. `rounding` is their finest unit, 0 for none, or None."""
    plain = Reading(values, counts, counts, np.zeros(values.size))
    if rounding == 0 or values.size == 0:
        return plain
    dense = rounding is None and values.size > MAX_DISTINCT
    if dense and counts.max() <= _NEGLIGIBLE_SHARE * counts.sum():
        return plain
    values, which = merge_noise(values, counts, rounding)
    counts = np.bincount(which, counts)
    if rounding:
        _require_apart(values, rounding)
    elif counts.max() <= 1:
        return Reading(values, counts, counts, np.zeros(values.size))

    lattices, heaps = _lattices_and_heaps(values, counts, rounding)
    members = [_members(each, values) for each in lattices]
    if rounding:
        members[0] = np.arange(values.size)
    uneven = np.ones(values.size, bool)
    for each in members:
        uneven[each] = False
    others = np.flatnonzero(uneven)
    regular = regular_ties(values[others], counts[others])
    series, others = others[regular], others[~regular]
    heaped = np.flatnonzero(heaps)
    groups = [each for each in (series, *members, heaped) if each.size > 1]
    atoms = atom_counts(values, counts, groups)
    if rounding and values.size == 1:
        atoms[:] = 0

    rest = counts - atoms
    if not rounding and rest.max() <= 1:  # Only the atoms were tied.
        return Reading(values, counts, rest, atoms)
    coarsest = []
    if heaped.size:
        coarsest = [_take(rest, heaped, *halfway(values[heaped]), (heaps - atoms)[heaped], True)]
    layers = [
        *_tie_layer(values, rest, others, certain=False),
        *_tie_layer(values, rest, series, certain=True),
        *_lattice_layers(values, rest, lattices, members),
        *coarsest,
    ]
    return Reading(values, counts, rest, atoms, tuple(each for each in layers if each.rows.size))


def _lattices_and_heaps(
    values: NDArray, counts: NDArray, rounding: float | None
) -> tuple[list[Lattice], NDArray]:
    """The lattices, and each value's excess in heaps that lie on none but the finest."""
    lattices = find_lattices(values, counts, rounding)
    if lattices and (rounding or lattices[0].holds(values).all()):
        heaps = uneven_heaps(values, counts)
        if heaps @ on_any(lattices[1:], values) < _MOST * heaps.sum():
            return lattices[:1], heaps
    return lattices, np.zeros(values.size)


def _require_apart(values: NDArray, rounding: float) -> None:
    gaps = np.diff(values)
    if (gaps < (1 - _UNIT_ERROR) * rounding).any():
        first = int(np.argmin(gaps))
        raise InputError(
            f"rounding is {rounding:g}, but the values {values[first]:.15g} and "
            f"{values[first + 1]:.15g} are closer than that: give the finest unit that was used, "
            "or leave rounding out"
        )


def _members(lattice: Lattice, values: NDArray) -> NDArray:
    """The positions of the values on the lattice, one to a point."""
    steps = np.rint((values[lattice.holds(values)] - lattice.origin) / lattice.unit)
    return np.unique(nearest(values, lattice.origin + lattice.unit * steps))


def _tie_layer(values: NDArray, rest: NDArray, group: NDArray, certain: bool) -> Iterator[Layer]:
    """Take the group's ties out of `rest`, and spread each halfway to its neighbours."""
    tied = rest[group] > 1
    if group.size > 1 and tied.any():
        starts, stops = halfway(values[group])
        yield _take(rest, group, starts, stops, rest[group] * tied, certain)


def _lattice_layers(
    values: NDArray, rest: NDArray, lattices: list[Lattice], members: list[NDArray]
) -> Iterator[Layer]:
    """Take each lattice's part out of `rest`, finest first.

    At a point that a coarser lattice shares, the part is what this one has on either side.
    """
    for k, (lattice, group) in enumerate(zip(lattices, members, strict=True)):
        points, coarser, unit = values[group], lattices[k + 1 :], lattice.unit
        shared = np.zeros(values.size)
        for other, its_members in zip(coarser, members[k + 1 :], strict=True):
            shared[its_members] = np.maximum(shared[its_members], other.strength)
        beside = np.zeros(group.size)
        for step in (-unit, unit):
            others = points + step * np.arange(1, _REACH + 1)[:, None]
            first_own = np.argmin(on_any(coarser, others), axis=0)
            beside += counts_at(values, rest, points + step * (1 + first_own), unit) / 2
        counts = rest[group] - shared[group] * np.maximum(rest[group] - beside, 0)

        gaps = np.diff(points)
        joined, middles = gaps < (1 + _UNIT_ERROR) * unit, points[:-1] + gaps / 2
        starts, stops = points - unit / 2, points + unit / 2
        starts[1:][joined] = stops[:-1][joined] = middles[joined]
        yield _take(rest, group, starts, stops, counts, lattice.strength > 0)


def _take(
    rest: NDArray, group: NDArray, starts: NDArray, stops: NDArray, counts: NDArray, certain: bool
) -> Layer:
    held = (counts > 0) & (starts < stops)
    rest[group[held]] -= counts[held]
    return Layer(group[held], starts[held], stops[held], counts[held], certain)
