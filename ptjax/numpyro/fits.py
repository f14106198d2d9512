"""From draws of the cell masses to each unit's posterior."""

import numpy as np
from numpy.typing import ArrayLike

from ptjax.checks import InputError, require_rows
from ptjax.empirical_bayes import ShrinkFit, tables
from ptjax.empirical_bayes.monitoring import named_cdf
from ptjax.likelihoods.data import UnitData
from ptjax.sampling.diagnostics import diagnose
from ptjax.tree.polya_tree import PolyaTree, require_tree


def to_fit(
    masses: ArrayLike, tree: PolyaTree, data: UnitData, shift: ArrayLike | None = None
) -> ShrinkFit:
    """The units that `SummedOut` integrated away, as the result that `ptjax.shrink` returns.

    Args:
        masses: The site `{name}_masses` from `get_samples(group_by_chain=True)`.
        tree, data: Those of the model, which must have a fixed base. Only the fit's `loo` reads
            the tree's alphas, so it does not allow for a latent concentration.
        shift: The model's shift: its draws (chains, draws, rows), or one value for each row. Each
            unit's value then includes its shift, and the population is that of units with none.
            To score new units, add them to `data` and `shift` with a frequency of 0.
    """
    require_tree(tree)
    tables.informative_rows(data)
    masses = np.asarray(masses)
    if masses.ndim != 3 or masses.shape[1] < 4 or masses.shape[2] != tree.layout.num_cells:
        raise InputError(
            f"masses has shape {masses.shape}: it must be (chains, 4 or more draws, "
            f"{tree.layout.num_cells}), from get_samples(group_by_chain=True)"
        )
    monitored, shifts = named_cdf(masses), masses[..., :0]
    if shift is not None:
        shifts = _read_shifts(np.asarray(shift), (*masses.shape[:2], len(data)))
        places = np.arange(len(data), dtype=float)
        data = UnitData(data.family, data.columns, data.frequencies, data.index, (places,))
        spreads = np.ptp(shifts, axis=(0, 1))
        if spreads.any():
            monitored["the least certain shift"] = shifts[..., spreads.argmax()]
    prior, cells = tables.choose_tree(data.family, tree)
    return ShrinkFit(data, cells, masses, {}, diagnose(monitored), 0.0, prior, shifts)


def _read_shifts(shift: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if shift.shape not in ((), shape[-1:], shape, (*shape[:2], 1)):
        raise InputError(
            f"shift has shape {shift.shape}: it must be (chains, draws, rows), which is {shape}, "
            "or have one value for each row"
        )
    shifts = np.broadcast_to(shift, shape)
    means = shifts.mean(axis=(0, 1))
    require_rows(np.isfinite(means), "shift", means, "it must be finite")
    return shifts
