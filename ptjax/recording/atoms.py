"""Values that truly repeat: far more often than rounding would make them."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from ptjax.recording.lattices import shortness
from ptjax.recording.uneven import from_neighbours

# A value turns from no atom into a whole one as both of these run from first to last.
_RATIOS = (1.8, 2.8)  # Its count over the most that its neighbours explain.
_SURPRISES = (2.0, 4.0)  # -log10 of the chance that any value is tied so often.
_WINDOW = 8


def atom_counts(values: NDArray, counts: NDArray, groups: Sequence[NDArray]) -> NDArray:
    """How much of each sorted, distinct value's count belongs to an atom.

    Each of `groups` holds the positions of values that were rounded alike, finest first.
    """
    explained, background = from_neighbours(values, counts)
    for group in groups:
        most, background[group] = from_neighbours(values[group], counts[group])
        explained[group] = np.maximum(explained[group], most)
    atoms, explained = np.zeros(values.size), np.maximum(explained, 1)
    index = np.flatnonzero(counts > _RATIOS[0] * explained)
    if index.size == 0:
        return atoms

    # Whole numbers show a coarse scale even where they are not tied.
    coarse = (counts > 1) | (values == np.rint(values))
    others_coarse = (coarse.sum() - 1) / max(values.size - 1, 1)
    rate, peers = _repeats_nearby(counts, index)
    explained = np.maximum(explained[index], others_coarse * peers)
    ratio = counts[index] / explained / (1 + others_coarse * shortness(values.size))
    rate = np.maximum(rate, _RATIOS[0] * (explained - 1) + np.sqrt(explained - 1))
    chance = values.size * scipy.special.gammainc(counts[index] - 1, rate)
    share = np.interp(-np.log10(chance + 1e-300), _SURPRISES, (0, 1))
    atoms[index] = share * np.interp(ratio, _RATIOS, (0, 1)) * (counts - background)[index]
    return atoms


def _repeats_nearby(counts: NDArray, index: NDArray) -> tuple[NDArray, NDArray]:
    """Around each position, a high estimate of the mean repeats, and the most on both sides.

    The mean leaves out the most repeated value, which may be an atom too.
    """
    around = index[:, None] + np.r_[-_WINDOW:0, 1 : _WINDOW + 1]
    exists = (around >= 0) & (around < counts.size)
    repeats = np.maximum(counts.take(around, mode="clip") - 1, 0) * exists
    total = np.sort(repeats)[:, :-1].sum(axis=1)
    peers = repeats.reshape(-1, 2, _WINDOW).max(axis=2).min(axis=1)
    return (total + 2 * np.sqrt(total) + 1.5) / (exists.sum(axis=1) + 2), peers
