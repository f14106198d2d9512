"""`shrink` and `make_model`: they check the arguments, and say which population is to be fitted."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.inference import Learned, Run, infer
from ptjax.empirical_bayes.model import Model
from ptjax.empirical_bayes.problems import LocationScaleProblem
from ptjax.empirical_bayes.tables import Choice
from ptjax.likelihoods.compression import merge
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.populations.precision import PrecisionTerms
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.sampling.chains import warn_if_poor

if TYPE_CHECKING:
    from ptjax.tree import PolyaTree


def shrink(
    data: UnitData,
    prior: "PolyaTree | None" = None,
    *,
    covariates: str | None = None,
    table: Any = None,
    by_precision: bool | None = None,
    null: float | None = None,
    sampler: str = "auto",
    num_chains: int = 4,
    num_warmup: int = Run.num_warmup,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ShrinkFit:
    """Estimate each unit's value from a table of noisy units, learning their distribution.

    Row i ~ p(· | θᵢ), and on the link scale θᵢ = m(xᵢ) + s(xᵢ)·εᵢ, where εᵢ ~ P and P ~ Pólya tree.
    Here x is the unit's precision and any covariates. Doubt about m, s and P carries into every
    unit's interval.

    Args:
        data: `NormalData`, `BinomialData`, `PoissonData`, `StudentTData` or `CustomData`.
        prior: A `PolyaTree` of at most 4,096 cells. Alone it gives the paper's model, θᵢ ~ P. The
            default is a smooth tree whose base is learned.
        covariates: The right side of a formula, such as "latitude + C(region)", for both m and s.
            A factor of more than 8 levels is partly pooled. A formula can run any Python.
        table: The covariates' values: a DataFrame or a dict, with the data's rows in their order.
        by_precision: Whether m and s follow the standard error, trials or exposure, as far as the
            data show that they do. It is on by default, except on your own tree or likelihood.
        null: A value, such as 0, that some units may equal exactly. The summary then has local
            false discovery and false sign rates.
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
    fit = fit_units(data, prior, covariates, table, by_precision, null, run, Settings())
    warn_if_poor(fit.diagnostics)
    return fit


def fit_units(
    data: UnitData,
    prior: "PolyaTree | None",
    formula: str | None,
    table: Any,
    by_precision: bool | None,
    null: float | None,
    run: Run,
    settings: Settings,
) -> ShrinkFit:
    """`shrink` without its warning, which a study records instead."""
    rows, covariates = tables.informative_rows(data), None
    if by_precision not in (None, True, False):
        raise InputError(f"by_precision is {by_precision!r}: it must be True, False or None")
    has_precision = data.family.precision_name is not None
    if by_precision and not has_precision:
        raise InputError("CustomData has no stated precision: give it as one of the covariates")
    if formula is None and table is not None:
        raise InputError(
            "table holds the values of covariates: give covariates too, or leave it out"
        )
    if formula is not None:
        from ptjax.populations.covariates import Covariates

        weights = data.frequencies * data.informative
        covariates = Covariates.read(formula, table, weights, settings.most_unpooled_levels)
    data = Predictors(None, covariates).attach(data, table)
    precision = None
    if by_precision or (by_precision is None and has_precision and prior is None):
        precision = PrecisionTerms.of(
            data.family, rows._replace(columns=rows.columns[: len(data.columns)])
        )
    population = _population(data, prior, Predictors(precision, covariates), null, settings)
    (cells, found_prior, named), draws, diagnostics, error = infer(data, population, run)
    return ShrinkFit(data, cells, draws.masses, named, diagnostics, error, found_prior, draws.hyper)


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
    dtype, rows = jnp.result_type(float), merge(tables.informative_rows(data))
    with full_precision():
        population = _population(data, prior, Predictors(), null, Settings())
        if isinstance(population, Learned):
            problem = LocationScaleProblem(data, *population, rows, np.float64, "gibbs")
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


def _population(
    data: UnitData, tree: "PolyaTree | None", predictors: Predictors, null: Any, settings: Settings
) -> Choice | Learned:
    atom = tables.read_null(data.family, null)
    if tree is None:
        return Learned(predictors, atom, settings)
    choice = tables.choose_tree(data.family, tree, null)
    if not (predictors.num_terms or predictors.membership.size):
        return choice
    from ptjax.populations.stated import smoothed

    tables.require_hmc(choice.prior)
    return Learned(predictors, atom, settings, smoothed(*choice, data.family.support))
