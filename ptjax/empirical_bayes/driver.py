"""`shrink`: checks the arguments, picks a sampler, runs it, and returns the fit."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import require_one_of
from ptjax.empirical_bayes import samplers, warmup
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.default_prior import name_hyperparameters
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.model import Model
from ptjax.empirical_bayes.monitoring import named_cdf
from ptjax.empirical_bayes.priors import LearnedTree
from ptjax.empirical_bayes.reduction import TOLERANCE, Reduction
from ptjax.empirical_bayes.samplers import SAMPLERS
from ptjax.empirical_bayes.setup import (
    Choice,
    assemble,
    choose_prior,
    informative_rows,
    likelihoods,
)
from ptjax.numerics.precision import full_precision
from ptjax.sampling.chains import require_run, seed_key, warn_if_poor
from ptjax.sampling.progress import Progress

if TYPE_CHECKING:
    from ptjax.tree import PolyaTree

_PILOT_DRAWS = 128
_MANY_ROWS, _DRAWS_FOR_MANY_ROWS = 2**14, 1200


def shrink(
    data: UnitData,
    prior: "PolyaTree | None" = None,
    *,
    null: float | None = None,
    sampler: str = "auto",
    num_chains: int = 4,
    num_warmup: int = warmup.DEFAULT_STEPS,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ShrinkFit:
    """Estimate each unit's value from a table of noisy units, learning their distribution.

    The model is P ~ Pólya tree, θᵢ ~ P, and row i ~ p(· | θᵢ). Uncertainty about P carries into
    every unit's interval.

    Args:
        data: `NormalData`, `BinomialData`, `PoissonData`, `StudentTData` or `CustomData`.
        prior: A `PolyaTree` of at most 4,096 cells. The default places its cells from the data,
            and learns its concentration and its base's location and scale.
        null: A value, such as 0, that some units may equal exactly. The summary then has local
            false discovery and false sign rates.
        sampler: "gibbs" (blocked), "collapsed" (the paper's), "hmc" (units summed out), or "auto",
            which follows each HMC step with a Gibbs sweep where that pays.
        num_warmup: Steps that each chain discards.
        num_samples: Draws that each chain keeps. By default the run goes on until R-hat is under
            1.01 and ESS is at least 400, or for at most 20,000 HMC steps or 200,000 Gibbs sweeps.
        progress: Whether a long run shows a bar. By default it does on a terminal.

    Warns:
        ConvergenceWarning: If the diagnostics are poor at the end.

    >>> import ptjax
    >>> fit = ptjax.shrink(ptjax.BinomialData([0, 1, 0, 0, 5, 0], trials=5))
    >>> fit.summary().columns.tolist()
    ['raw', 'mean', 'sd', 'lower', 'upper']
    """
    require_one_of("sampler", sampler, SAMPLERS)
    key, rows = seed_key(seed), informative_rows(data)
    num_units = rows.weights.sum()
    dtype = np.float64 if jax.enable_x64.value else np.float32
    reduction = Reduction(data, rows, exact=sampler in ("gibbs", "collapsed"))

    with full_precision(), Progress(progress) as bar:
        choice = choose_prior(data.family, reduction.rows, prior, null)
        require_run(num_chains, num_warmup, num_samples, choice.cells.num_cells)
        method, sweeps = samplers.choose_sampler(sampler, choice.prior, num_units)

        def build_model() -> Model:
            columns, weights = reduction.rows
            likelihood = likelihoods(data, choice.cells, columns)
            least_size = 8 if choice.survey is None else 128
            return assemble(
                choice.prior, likelihood, weights, dtype, list_units=sweeps, least_size=least_size
            )

        run = samplers.RUNS[method](key, build_model(), num_chains, num_samples, bar)
        run.warm_up(num_warmup)
        while reduction.compressed:
            pilot = run.draw(-(-_PILOT_DRAWS // num_chains)).masses
            error = reduction.improve(
                choice.cells, np.concatenate(pilot).astype(float), whole_weights=sweeps
            )
            if error > TOLERANCE:
                run.model = build_model()
            # A larger error means that the pilot was in the wrong place.
            if error < 1:
                break
            run.warm_up(num_warmup // 2)
        draws, diagnostics = run.sample(lambda kept: _monitored(choice, kept))

    warn_if_poor(diagnostics)
    hyperparameters = _hyperparameters(choice, draws)
    fit = ShrinkFit(
        data,
        choice.cells,
        draws.masses,
        hyperparameters,
        diagnostics,
        reduction.error,
        choice.prior,
        draws.hyper,
    )
    # A run that had to go on is highly correlated, and summaries cost rows × draws.
    return (
        fit.thinned(_DRAWS_FOR_MANY_ROWS) if num_samples is None and len(data) > _MANY_ROWS else fit
    )


def _hyperparameters(choice: Choice, draws: samplers.Draw) -> dict[str, NDArray]:
    named = {}
    if choice.survey is not None:
        assert isinstance(choice.prior, LearnedTree)
        named = name_hyperparameters(choice.survey, choice.prior, draws.hyper)
    if choice.cells.null is not None:
        named["null_share"] = draws.masses[..., 0].astype(np.float64)
    return named


def _monitored(choice: Choice, draws: samplers.Draw) -> dict[str, NDArray]:
    named = named_cdf(draws.masses[..., int(choice.cells.null is not None) :])
    return named | _hyperparameters(choice, draws)
