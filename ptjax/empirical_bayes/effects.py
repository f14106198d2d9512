"""What a fit found out about its covariates and its units' precision, in numbers and in words."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.likelihoods.base import Likelihood
from ptjax.likelihoods.empirical_null import Rescaled
from ptjax.likelihoods.moderated import Moderated
from ptjax.populations.error_formulas import UNKNOWN
from ptjax.populations.mixtures import MixtureDraws

# A dependence is mentioned if its sign is this sure.
_SURE = 0.99
_SUBJECTS = ("Values", "Spreads", "The odds of being null")


def coefficient_draws(cells: KernelCells, draws: MixtureDraws) -> list[dict[str, NDArray]]:
    """Draws of each term's coefficient in the user's units: a dict for each role."""
    precision, covariates = cells.predictors.precision, cells.predictors.covariates
    first = cells.predictors.num_precision_terms
    values = _on_the_mean(draws)
    values[:, 0] *= draws.frame.unit
    intercept, names = draws.link_moments()[0], cells.predictors.names
    if precision is not None and first:
        values[..., 0] *= precision.basis[1, 0]
    order = np.arange(values.shape[-1])
    if covariates is not None:
        last = first + len(covariates.names)
        values[..., first:last] = values[..., first:last] @ covariates.basis.T
        intercept = intercept - values[:, 0, first:last] @ covariates.centres
        names, order = names + covariates.level_names, np.roll(order, -first)
    location, *others = ({names[k]: x[:, k] for k in order} for x in values.swapaxes(0, 1))
    return [{"Intercept": intercept} | location, *others]


def describe(cells: KernelCells, family: Likelihood, draws: MixtureDraws) -> list[str]:
    """A sentence for each kind of dependence that the fit looked for."""
    precision, covariates, lines = cells.predictors.precision, cells.predictors.covariates, []
    if precision is not None and precision.formula == UNKNOWN:
        lines.append(
            "The standard errors follow from the estimates, so they were not used as a guide."
        )
    if precision is not None and precision.size:
        lines += _by_precision(cells, family, draws) or ["No dependence on precision was found."]
        if precision.formula is not None:
            lines.append(
                "The standard errors look computed from the estimates, as for "
                f"{precision.formula}, so precision means the sample size behind them."
            )
    if covariates is not None:
        clear = False
        for what, named in zip(_SUBJECTS, coefficient_draws(cells, draws), strict=False):
            signs = {name: _sign(named[name]) for name in covariates.names}
            moves = [
                f"{'rise' if sign > 0 else 'fall'} with {x}" for x, sign in signs.items() if sign
            ]
            lines += [f"{what} {', '.join(moves)}."] * bool(moves)
            clear |= bool(moves)
        if covariates.names and not clear:
            lines.append("No clear dependence on the covariates' terms was found.")
        hyper = cells.population.split(draws.hyper)[1]
        sds = draws.frame.unit * cells.population.dependence.read(hyper)[1][:, 0].T
        for (name, levels), sd in zip(covariates.factors.items(), sds, strict=True):
            lines.append(
                f"The {len(levels):,} levels of {name} are partly pooled: their sd"
                f"{_on_scale(family)} is {interval_text(sd)}."
            )
    return lines


def describe_errors(family: Likelihood) -> list[str]:
    """What was learned about the standard errors."""
    if isinstance(family, Rescaled):
        return [f"The nulls' z-values have mean {family.centre:.3g} and sd {family.width:.3g}."]
    if isinstance(family, Moderated):
        shape, rate = family.one_gamma()
        return [
            f"A typical true standard error is {(rate / shape) ** 0.5:.3g}, and the other rows "
            f"add about {2 * shape:.3g} degrees of freedom to each row's own."
        ]
    return []


def interval_text(draws: NDArray) -> str:
    low, high = np.quantile(draws, [0.05, 0.95])
    return f"{draws.mean():.3g} (90% interval {low:.3g} to {high:.3g})"


def _by_precision(cells: KernelCells, family: Likelihood, draws: MixtureDraws) -> list[str]:
    """Compare the two ends of the precision, or an end and the middle if only those differ."""
    precision, lines = cells.predictors.precision, []
    assert precision is not None
    low, high = precision.knots[[0, -1]]
    places = {"least": low, "moderately": np.median(precision.knots), "most": high}
    terms = precision.at(np.array([*places.values()]))
    location, scale = (_on_the_mean(draws)[:, :2, : precision.size] @ terms.T).transpose(1, 2, 0)
    pairs = sorted(combinations(range(3), 2), key=lambda pair: pair[0] - pair[1])
    for role, values in (("location", location), ("scale", scale)):
        for first, second in pairs:
            if sign := _sign(gap := values[second] - values[first]):
                names = list(places)
                if role == "location":
                    size = f"by {interval_text(sign * draws.frame.unit * gap)}"
                    size += _on_scale(family)
                    claim = f"have {'higher' if sign > 0 else 'lower'} values"
                else:
                    size = f"by a factor of {interval_text(np.exp(sign * gap))}"
                    claim = f"vary {'more' if sign > 0 else 'less'}"
                lines.append(
                    f"The {names[second]} precise units ({family.precision_name}) {claim} than the "
                    f"{names[first]} precise, {size}."
                )
                break
    return lines


def _on_the_mean(draws: MixtureDraws) -> NDArray:
    """The coefficients, with the location's as slopes of the mean, which the scale moves too."""
    location, scale, *null = draws.coefficients.transpose(1, 0, 2)
    return np.stack([location + draws.mean[:, None] * scale, scale, *null], axis=1)


def _on_scale(family: Likelihood) -> str:
    link = family.support.link
    return "" if link == "identity" else f" on the {link} scale"


def _sign(draws: NDArray) -> int:
    return int(np.mean(draws > 0) > _SURE) - int(np.mean(draws < 0) > _SURE)
