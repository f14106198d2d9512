"""From checked arguments to draws of the population: picks a sampler, and runs it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import require_one_of
from ptjax.empirical_bayes import collapsed, gibbs, tables
from ptjax.empirical_bayes.coresets import LogLikelihoods
from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.problems import (
    Findings,
    Learned,
    LocationScaleProblem,
    Problem,
    StatedProblem,
)
from ptjax.empirical_bayes.reduction import TOLERANCE, Reduction
from ptjax.empirical_bayes.tables import Choice
from ptjax.empirical_bayes.targets import Draw
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.populations.cells import FixedTree
from ptjax.populations.predictors import Predictors
from ptjax.sampling.adaptation import SCHEDULE, HMCRun
from ptjax.sampling.chains import Chains, Lengths, require_run, seed_key
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.progress import Progress

SAMPLERS = ("auto", "gibbs", "collapsed", "hmc")
_SWEEPS = {"gibbs": Lengths(200_000), "collapsed": Lengths(50_000)}
_UNITS_WORTH_A_SWEEP, _UNITS_FOR_PLAIN_GIBBS, _LEAST_ALPHA_FOR_HMC = 2048, 128, 0.1
_CHECKED_DRAWS, _MOST_WARM_UPS = 512, 4


@dataclass(frozen=True)
class Run:
    """How to sample: the arguments of `shrink` with these names."""

    sampler: str = "auto"
    num_chains: int = 4
    num_warmup: int = SCHEDULE.num_warmup
    num_samples: int | None = None
    seed: int = 0
    progress: bool | None = False

    def __post_init__(self) -> None:
        require_one_of("sampler", self.sampler, SAMPLERS)


class Inference(NamedTuple):
    findings: Findings
    draws: Draw
    diagnostics: Diagnostics
    compression_error: float


def infer(data: UnitData, population: Choice | Learned, run: Run) -> Inference:
    """Sample the posterior. It is in float32 where that is enough, unless x64 is enabled."""
    key, rows = seed_key(run.seed), tables.informative_rows(data)
    dtype = np.float64 if jax.enable_x64.value else np.float32
    if isinstance(population, Learned):
        uses_hmc, sweep = True, run.sampler if run.sampler in _SWEEPS else None
        predictors, width = population.predictors, 2 << population.settings.depth
    else:
        uses_hmc, sweep = choose_sampler(run.sampler, population.prior, rows.weights.sum())
        predictors, width = Predictors(), population.cells.num_cells
    require_run(run.num_chains, run.num_warmup, run.num_samples, width)
    axes = (
        partial(predictors.axes, data.family)
        if data.family.smooth and not data.covariates
        else None
    )
    reduction = Reduction(data.family, rows, axes, exact=sweep is not None)
    with full_precision(), Progress(run.progress) as bar:
        problem: LocationScaleProblem | StatedProblem
        if isinstance(population, Learned):
            problem = LocationScaleProblem(data, population, reduction.rows, dtype, sweep)
        else:
            problem = StatedProblem(data, population, reduction.rows, dtype, sweep)
        if uses_hmc:
            draws, diagnostics = sample_hmc(key, problem, reduction, run, bar)
        else:
            draws, diagnostics = _sample_gibbs(key, problem, reduction.rows, str(sweep), run, bar)
        findings = problem.findings(draws, reduction.reference)
    return Inference(findings, draws, diagnostics, reduction.error)


def sample_hmc(
    key: Array, problem: Problem, reduction: Reduction, run: Run, bar: Progress
) -> tuple[Draw, Diagnostics]:
    centre, spreads = problem.start()
    require_run(run.num_chains, run.num_warmup, run.num_samples, 3 * len(centre))
    if reduction.active:
        noise = np.random.default_rng(run.seed).normal(size=(_CHECKED_DRAWS, len(centre)))
        positions = (centre + spreads * noise).astype(centre.dtype)
        reduction.shorten(partial(problem.log_likelihoods, problem.read(positions)))
    chains = HMCRun(key, problem.target(reduction.rows), centre, spreads, run.num_chains, bar)
    chains.warm_up(run.num_warmup)

    def sample() -> tuple[Draw, Diagnostics]:
        latest: list[Draw] = []

        def monitor(positions: NDArray) -> dict[str, NDArray]:
            latest[:] = [problem.read(positions)]
            return problem.monitored(latest[0])

        diagnostics = chains.sample(monitor, run.num_samples)[1]
        return latest[0], diagnostics

    if not reduction.active:
        return sample()

    def spaced(draws: Draw) -> LogLikelihoods:
        """At most so many of the draws, the earliest first."""
        flat = [np.concatenate(x.swapaxes(0, 1)) for x in draws]
        index = np.linspace(0, len(flat[0]) - 1, min(len(flat[0]), _CHECKED_DRAWS)).astype(int)
        return partial(problem.log_likelihoods, Draw(*(x[index] for x in flat)))

    # A large error means that the draws were in the wrong place.
    for _ in range(_MOST_WARM_UPS):
        draws = problem.read(chains.draw(-(-_CHECKED_DRAWS // run.num_chains)))
        if reduction.improve(spaced(draws)) <= 1:
            break
        chains.target = problem.target(reduction.rows)
        chains.warm_up(run.num_warmup)
    for mend in (reduction.improve, lambda _: reduction.give_up(), None):
        chains.target = problem.target(reduction.rows)
        draws, diagnostics = sample()
        if reduction.check(spaced(draws)) <= TOLERANCE or mend is None:
            break
        mend(spaced(draws))
    return draws, diagnostics


def _sample_gibbs(
    key: Array, problem: Problem, rows: Rows, sweep: str, run: Run, bar: Progress
) -> tuple[Draw, Diagnostics]:
    model = problem.target(rows).model
    step: Any = blocked_sweep if sweep == "gibbs" else _collapsed_sweep
    chains = Chains(key, starting_states(sweep, run.num_chains, key, model), bar)
    chains.run(step, model, run.num_warmup, keep=False, label="warm-up")
    return chains.sample(step, model, problem.monitored, run.num_samples, _SWEEPS[sweep])


def choose_sampler(sampler: str, prior: FixedTree, num_units: float) -> tuple[bool, str | None]:
    """For a stated tree: whether to use HMC, and which Gibbs sweep, if any."""
    if sampler in _SWEEPS:
        return False, sampler
    least_alpha, fits = np.min(prior.alphas), prior.layout.num_splits <= tables.MAX_HMC_CELLS
    if sampler == "auto":
        suits = num_units > _UNITS_FOR_PLAIN_GIBBS and fits and least_alpha >= _LEAST_ALPHA_FOR_HMC
        return bool(suits), "gibbs" if num_units <= _UNITS_WORTH_A_SWEEP or not suits else None
    tables.require_hmc(prior)
    return True, None


def blocked_sweep(key: Array, state: State, model: Model) -> tuple[State, Draw]:
    state = gibbs.step(key, state, model)[0]
    return state, _draw(state, model)


def _collapsed_sweep(key: Array, state: Any, model: Model) -> tuple[Any, Draw]:
    state = collapsed.step(key, state, model)[0]
    return state, _draw(state.population, model)


def _draw(state: State, model: Model) -> Draw:
    return Draw(model.prior.layout.masses(state.logits), state.logits[:0])


@program(static_argnums=(0, 1))
def starting_states(sweep: str, num_chains: int, key: Array, model: Model) -> Any:
    init: Any = gibbs.init if sweep == "gibbs" else collapsed.init
    # Chains use the subkeys from 0 up, so these come from the other end.
    return jax.vmap(lambda index: init(subkey(key, -1 - index), model))(jnp.arange(num_chains))
