"""`shrink` and `make_model`: from a table of units to a fit, or to the Gibbs kernels' input."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ptjax.checks import InputError, read_support
from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.assumptions import (
    Assumptions,
    population_for,
    precision_terms,
    prepare_data,
    read_covariates,
)
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.inference import Run, infer
from ptjax.empirical_bayes.model import Model
from ptjax.empirical_bayes.problems import Learned, LocationScaleProblem
from ptjax.likelihoods.compression import merge
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.likelihoods.selection import SignificanceFilter
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.populations.predictors import Predictors
from ptjax.sampling.chains import warn_if_poor

if TYPE_CHECKING:
    from ptjax.tree import PolyaTree


def shrink(
    data: UnitData | MultivariateNormalData,
    prior: "PolyaTree | None" = None,
    *,
    covariates: str | None = None,
    table: Any = None,
    by_precision: bool | None = None,
    null: float | None = None,
    empirical_null: bool = False,
    support: tuple[float | None, float | None] | None = None,
    selection: SignificanceFilter | None = None,
    sampler: str = "auto",
    num_chains: int = 4,
    num_warmup: int = Run.num_warmup,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Estimate each unit's value from a table of noisy units, learning their distribution.

    Row i ~ p(· | θᵢ), and on the link scale θᵢ = m(xᵢ) + s(xᵢ)·εᵢ, where εᵢ ~ P and P ~ Pólya tree.
    Here x is the unit's precision and any covariates. Doubt about m, s and P carries into every
    unit's interval.

    Args:
        data: `NormalData`, `BinomialData`, `PoissonData`, `NegativeBinomialData`, `StudentTData`
            or `CustomData`, which give a `ShrinkFit`; or `MultivariateNormalData`, which gives a
            `MultivariateFit`.
        prior: A `PolyaTree` of at most 4,096 cells. Alone it gives the paper's model, θᵢ ~ P. The
            default is a smooth tree whose base is learned.
        covariates: The right side of a formula, such as "latitude + C(region)", for both m and s.
            A factor of more than 8 levels is partly pooled. A formula can run any Python.
        table: The covariates' values: a DataFrame or a dict, with the data's rows in their order.
        by_precision: Whether m and s follow the standard error, trials or exposure, as far as the
            data show that they do. It is on by default, except on your own tree or likelihood.
        null: A value, such as 0, that some units may equal exactly. The summary then has local
            false discovery and false sign rates. With covariates, its share follows them.
        empirical_null: Learn the mean and the sd of the nulls' z-values, and correct every row's
            estimate and standard error for them. It needs 200 units, most of them null.
        support: (lowest, highest), if θ is known to lie there; None is no bound. The link is then
            the log of the distance from one bound, or the logit between two.
        selection: How a result's z-value set its chance of being in the table. The population is
            then that of all results, in the table or not.
        sampler: "gibbs" (blocked), "collapsed" (the paper's), "hmc" (units summed out), or "auto".
            All have the same posterior.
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
    run = Run(sampler, num_chains, num_warmup, num_samples, seed, progress)
    assumed = Assumptions(prior, covariates, by_precision, null, empirical_null, support, selection)
    fit = fit_units(data, table, assumed, run)
    warn_if_poor(fit.diagnostics)
    return fit


def fit_units(data: Any, table: Any, assumed: Assumptions, run: Run) -> Any:
    """`shrink` without its warning, which a study records instead."""
    if isinstance(data, MultivariateNormalData):
        return _fit_outcomes(data, table, assumed, run)
    tables.informative_rows(data)
    predictors = Predictors(None, read_covariates(data, table, assumed))
    data, first_stage = prepare_data(predictors.attach(data, table), predictors, assumed, run)
    predictors = replace(predictors, precision=precision_terms(data, predictors, assumed))
    found = infer(data, population_for(data, predictors, assumed), run)
    (cells, prior, named), draws, diagnostics, error = found
    if first_stage is not None:
        diagnostics = diagnostics.joined(first_stage, "among the variances, ")
    return ShrinkFit(data, cells, draws.masses, named, diagnostics, error, prior, draws.hyper)


def require_joint_options(assumed: Assumptions, run: Run) -> None:
    """Refuse what a fit of several outcomes would ignore."""
    is_bounded = np.isfinite(read_support(assumed.support)).any()
    given = {name: vars(assumed)[name] is not None for name in ("prior", "null", "selection")}
    given |= {"empirical_null": assumed.empirical_null, "support": is_bounded}
    given[f"sampler={run.sampler!r}"] = run.sampler not in ("auto", "hmc")
    for name in filter(given.get, given):
        raise InputError(f"{name} is for data of one outcome: leave it out")


def _fit_outcomes(data: MultivariateNormalData, table: Any, assumed: Assumptions, run: Run) -> Any:
    from ptjax.empirical_bayes.outcomes.driver import fit_jointly

    require_joint_options(assumed, run)
    for name, measured in zip(data.outcomes, data.measured.T, strict=True):
        if not data.frequencies @ measured:
            raise InputError(f"outcome {name} is missing in every row: leave it out")
    shared = Predictors(None, read_covariates(data, table, assumed))
    data = data.with_covariates(shared.attach(data.outcome(0), table))
    precisions = (
        precision_terms(data.outcome(k), shared, assumed) for k in range(len(data.outcomes))
    )
    return fit_jointly(
        data, [replace(shared, precision=x) for x in precisions], assumed.settings, run
    )


def make_model(
    data: UnitData, prior: "PolyaTree | None" = None, null: float | None = None
) -> Model:
    """The `Model` that the Gibbs kernels take, in JAX's current default precision.

    Repeated rows are merged and rows that say nothing are left out. To `vmap` a kernel over data
    sets, give their likelihoods a common shape, padded with rows of weight 0, and stack them.
    Without `prior` it is the default's tree, with its base held at the pilot fit.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=3)
    >>> ptjax.make_model(ptjax.BinomialData([0, 0, 5], 5), tree).likelihood.shape
    (8, 2)
    """
    tables.informative_rows(data)
    assumed = Assumptions(prior, null=null)
    data = prepare_data(data, Predictors(), assumed, Run())[0]
    dtype, rows = jnp.result_type(float), merge(tables.informative_rows(data))
    with full_precision():
        population = population_for(data, Predictors(), assumed)
        if isinstance(population, Learned):
            problem = LocationScaleProblem(data, population, rows, np.float64, "gibbs")
            model = _given(problem.target(rows), problem.read(problem.start()[0]).hyper)
            size = len(rows.weights)
            model = Model(model.prior, np.asarray(model.likelihood)[:, :size], rows.weights)
        else:
            likelihood: Any = tables.likelihoods(data, population.cells, rows.columns).T
            model = Model(population.prior, likelihood, rows.weights)
    model = jax.tree.map(lambda x: jnp.asarray(np.asarray(x), dtype), model)
    return model._replace(unit_rows=jnp.asarray(tables.unit_rows(rows.weights)))


@program
def _given(target: Any, hyper: Any) -> Model:
    return target.given(hyper)
