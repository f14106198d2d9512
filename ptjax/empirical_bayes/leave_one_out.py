"""log p(row | the other rows) for the rows where reweighting the draws of P fails.

Only the row itself keeps P's mass near a lone outlier away from 0, so 1 / p(row | P) has infinite
variance. With P integrated out, 1 / p(row | the other units' cells, the hyperparameters) has the
same mean and a light tail. The default may have made a part for that row, so it is fitted again.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.empirical_bayes.inference import Run, infer
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.problems import Learned
from ptjax.empirical_bayes.scoring import harmonic_mean
from ptjax.empirical_bayes.selected_scoring import scorer_of
from ptjax.empirical_bayes.tables import scaled_likelihoods
from ptjax.likelihoods.compression import Rows, compress, merge
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.populations.cells import Cells
from ptjax.populations.parts import Parts
from ptjax.sampling.threads import map_chunks, thread_map
from ptjax.tree.beta import shares

LEAST_EFFICIENCY = 0.5
NUM_DRAWS, _MOST_REFITS = 512, 8
_ROWS_WORTH_COMPRESSING, _BIN_SIZE, _ROWS_PER_CHUNK = 2048, 0.5, 8


def with_refits(found: NDArray, data: UnitData, cells: KernelCells) -> NDArray:
    """Mend the worst of the log densities and efficiencies `found`, (rows, 2)."""
    shape, units = cells.population.shape, data.frequencies * data.informative
    if not isinstance(shape, Parts) or units.sum() < 2:
        return found
    selection = getattr(cells.population.steps, "selection", None)
    population = Learned(cells.predictors, cells.null, shape.settings, None, selection)
    for row in np.argsort(found[:, 1])[:_MOST_REFITS]:
        if found[row, 1] < LEAST_EFFICIENCY:
            others = data.frequencies - (np.arange(len(data)) == row)
            rest = UnitData(data.family, data.columns, others, covariates=data.covariates)
            findings, draws, *_ = infer(rest, population, Run())
            masses, hyper = map(np.concatenate, draws)
            scorer = scorer_of(cells)(data.take(row), findings.cells, masses, hyper, fitted=False)
            found[row] = scorer.log_predictive()[0]
    return found


def given_other_cells(
    found: NDArray, data: UnitData, prior: Any, cells: Cells, masses: NDArray, hyper: NDArray
) -> NDArray:
    """Mend the poor log densities and efficiencies `found`, (rows, 2), from these draws."""
    if (rows := np.flatnonzero(found[:, 1] < LEAST_EFFICIENCY)).size:
        with full_precision():
            found[rows] = _integrated(data, rows, prior, cells, masses, hyper)
    return found


def _integrated(
    data: UnitData, rows: NDArray, prior: Any, cells: Cells, masses: NDArray, hyper: NDArray
) -> NDArray:
    frequencies = data.frequencies * data.informative
    frequencies[rows] -= 1
    rest = merge(Rows(data.columns, frequencies).take(frequencies > 0))
    if data.family.smooth and len(rest.weights) > _ROWS_WORTH_COMPRESSING:
        rest = compress(data.family, rest, _BIN_SIZE)
    columns = tuple(np.append(x[rows], y) for x, y in zip(data.columns, rest.columns, strict=True))
    sizes = np.append(np.ones(len(rows)), rest.weights).astype(np.int64)
    likelihood, log_unit = scaled_likelihoods(data.family, cells, columns)

    def allocate(draw: int) -> tuple[NDArray, NDArray]:
        joint = likelihood * (masses[draw].astype(float) + 1e-100)
        counts = np.random.default_rng(draw).multinomial(sizes, joint / joint.sum(axis=1)[:, None])
        return counts.sum(axis=0), counts[: len(rows)].argmax(axis=1)

    counts, own_cells = map(np.array, zip(*thread_map(allocate, range(len(masses))), strict=True))
    densities = map_chunks(
        lambda chunk: _densities(prior, hyper.astype(float), counts, *chunk),
        (likelihood[: len(rows)], own_cells.T),
        _ROWS_PER_CHUNK,
    )
    return harmonic_mean(densities) + log_unit[: len(rows), None] * [1, 0]


@program
def _densities(
    prior: Any, hyper: Array, counts: Array, likelihood: Array, own_cells: Array
) -> Float[Array, "rows draws"]:
    layout, alpha = prior.layout, jax.vmap(prior.alpha)(hyper)
    others = counts[None] - jax.nn.one_hot(own_cells, layout.num_cells)
    predictive = layout.along_paths(
        shares(alpha[None] + layout.branch_totals(others)), jnp.multiply
    )
    return jnp.einsum("rdc,rc->rd", predictive, likelihood)
