"""From checked arguments to a joint fit."""

import jax
import numpy as np

from ptjax.empirical_bayes.inference import Run, sample_hmc
from ptjax.empirical_bayes.kernel_cells import representative_rows
from ptjax.empirical_bayes.outcomes.box_problem import BoxProblem
from ptjax.empirical_bayes.outcomes.fit import MultivariateFit
from ptjax.empirical_bayes.outcomes.pattern_problem import PatternProblem
from ptjax.empirical_bayes.outcomes.pilots import Pilots
from ptjax.empirical_bayes.reduction import Reduction
from ptjax.empirical_bayes.tables import informative_rows
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.likelihoods.normal import Normal
from ptjax.numerics.precision import full_precision
from ptjax.populations.joint.boxes import GRIDS
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.sampling.chains import require_run, seed_key
from ptjax.sampling.progress import Progress


def fit_jointly(
    data: MultivariateNormalData, predictors: list[Predictors], settings: Settings, run: Run
) -> MultivariateFit:
    """`predictors` are each outcome's."""
    require_run(run.num_chains, run.num_warmup, run.num_samples, len(predictors) ** 2)
    key, dtype = seed_key(run.seed), np.float64 if jax.enable_x64.value else np.float32
    with full_precision(), Progress(run.progress) as bar:
        pilots = Pilots(data, predictors, settings)
        has_boxes = len(predictors) in GRIDS
        problem = (
            BoxProblem(pilots, dtype) if has_boxes else PatternProblem(pilots, dtype, run.seed)
        )
        # Patterns vary in about as many ways as there are rows, and a row costs little.
        reduction = Reduction(Normal(), pilots.numbered, None, exact=not has_boxes)
        draws, diagnostics = sample_hmc(key, problem, reduction, run, bar)
        joint = problem.joint(draws)
    coefficients = joint.margins.coefficients(joint.dependence.mean(axis=0))
    kinds = [
        representative_rows(own, Normal(), informative_rows(data.outcome(k)), coefficients[k])
        for k, own in enumerate(predictors)
    ]
    return MultivariateFit(
        data, predictors, joint, kinds, run.num_chains, diagnostics, reduction.error
    )
