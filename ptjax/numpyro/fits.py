"""From draws of the cell masses to each unit's posterior."""

import numpy as np
from numpy.typing import ArrayLike

from ptjax.checks import InputError
from ptjax.empirical_bayes import ShrinkFit, tables
from ptjax.empirical_bayes.monitoring import named_cdf
from ptjax.likelihoods.data import UnitData
from ptjax.numpyro.population import require_tree
from ptjax.sampling.diagnostics import diagnose
from ptjax.tree import PolyaTree


def to_fit(masses: ArrayLike, tree: PolyaTree, data: UnitData) -> ShrinkFit:
    """The units that `SummedOut` integrated away, as the result that `ptjax.shrink` returns.

    Args:
        masses: The site `{name}_masses` from `get_samples(group_by_chain=True)`.
        tree, data: Those of the model, which must have a fixed base and no shift. Only the fit's
            `loo` reads the tree's alphas, so it does not allow for a latent concentration.
    """
    require_tree(tree)
    tables.informative_rows(data)
    masses = np.asarray(masses)
    if masses.ndim != 3 or masses.shape[1] < 4 or masses.shape[2] != tree.layout.num_cells:
        raise InputError(
            f"masses has shape {masses.shape}: it must be (chains, 4 or more draws, "
            f"{tree.layout.num_cells}), from get_samples(group_by_chain=True)"
        )
    diagnostics = diagnose(named_cdf(masses))
    choice = tables.choose_tree(data.family, tree)
    no_hyper = masses[..., :0]
    return ShrinkFit(data, choice.cells, masses, {}, diagnostics, 0.0, choice.prior, no_hyper)
