"""Pictures of a `ShrinkFit`. Each function returns its figure; most can draw on your own `ax`."""

from collections.abc import Callable
from typing import Any

from ptjax.empirical_bayes.plots.checks import check, precision_check
from ptjax.empirical_bayes.plots.dependence import covariate, funnel
from ptjax.empirical_bayes.plots.intervals import caterpillar, forest, shrinkage
from ptjax.empirical_bayes.plots.populations import cdf, overview, population
from ptjax.empirical_bayes.plots.posteriors import pairs, units

KINDS: dict[str, Callable[..., Any]] = {
    plot.__name__: plot
    for plot in (
        *(overview, population, cdf, shrinkage, forest, caterpillar, funnel, covariate),
        *(check, precision_check, units, pairs),
    )
}
