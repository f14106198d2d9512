"""Sets up the default population for a table: its frame, its parts and its dependence."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Likelihood
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.support import Support
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.base_model import Assessed, BaseModel
from ptjax.populations.dependence import Dependence
from ptjax.populations.location_scale import Frame, LocationScale, Observations
from ptjax.populations.parts import Parts
from ptjax.populations.pilot import search
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Shape, Smoothed, logit_moments
from ptjax.populations.steps import Steps

_NORMAL_QUANTILES = np.array([0.6745, 1.2816])  # Of |Z|, at 50% and 80%.
_EXACT, _UNBOUNDED = 1e-3, 1e4


class Start(NamedTuple):
    """A population, and roughly the posterior's mean and sds in the sampler's coordinates.

    Attributes:
        dynamic_range: The largest ratio of a length to the precision with which it is known.
    """

    population: LocationScale
    centre: NDArray
    spreads: NDArray
    dynamic_range: float


def observe(
    frame: Frame,
    family: Likelihood,
    predictors: Predictors,
    columns: tuple,
    steps: Steps | None = None,
) -> Observations:
    """`Frame.observe`, for rows that have the covariates' columns after the family's."""
    features = predictors.features(family, columns)
    rows = frame.observe(family, predictors.own_columns(columns), features)
    return rows if steps is None else frame.with_tails(rows, columns[1], steps.selection.cuts)


def default_population(
    family: Likelihood,
    rows: Rows,
    predictors: Predictors,
    null: NDArray | None,
    settings: Settings,
    stated: Smoothed | None = None,
    steps: Steps | None = None,
) -> Start:
    """Run the pilot fit on informative rows. Call it under `jax.enable_x64`.

    Args:
        stated: A shape on the link scale, to take the place of the learned parts.
    """
    own = rows._replace(columns=predictors.own_columns(rows.columns))
    frame = _first_frame(family, own, null, settings)
    spikes, relative, free = _spikes(predictors, settings, has_null=null is not None)

    def lean(location: Any) -> Any:
        if family.support.link == "logit":
            return -np.tanh((frame.origin + location) / 2)
        return 0 * location + family.support.open_side

    room = _UNBOUNDED if family.support == Support.REAL else settings.tail_room
    null_counts = np.zeros(2) if null is None else np.array(settings.null_alpha)
    observations = observe(frame, family, predictors, rows.columns, steps)
    pilot = BaseModel(
        observations,
        rows.weights,
        spikes,
        relative,
        predictors.membership,
        lean,
        room,
        null_counts,
        settings,
        steps,
        steps.selection.steps(family, rows.columns) if steps else None,
    )
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        fit = search(pilot, free)
    estimate, widths, counts = fit.estimate, pilot.widths(fit), pilot.counts(fit)
    frame = replace(frame, origin=frame.origin + frame.unit * estimate.pivot)
    shape: Shape
    if stated is None:
        locations, variances, *form = estimate.parts
        resolutions = widths * (counts[1:] + 1) ** -0.25 / 2
        anchors, shares = (
            locations - estimate.pivot,
            estimate.shares[1:] / estimate.shares[1:].sum(),
        )
        null_alpha = None if null is None else null_counts
        forms = lean(anchors), np.float64(room)
        shape = Parts(
            settings, anchors, pilot.typical_widths(fit), shares, *forms, resolutions, null_alpha
        )
        start = shape.start(counts[int(null is None) :], widths, np.sqrt(variances), *form)
        part_features = estimate.part_features
    else:
        means, sds = (stated.means - frame.origin) / frame.unit, stated.sds / frame.unit
        shape, start = replace(stated, means=means, sds=sds), logit_moments(stated.alphas)
        part_features = 0 * estimate.part_features[:1]
    dependence, *own_start = _dependence(pilot, fit, predictors, settings)
    dependence.read(own_start[1])[0][:, : predictors.num_terms] *= free
    chance_errors = (fit.chance_scores**2 @ rows.weights + settings.chance_sd**-2) ** -0.5
    starts = start, own_start, (estimate.log_chances, chance_errors)
    centre, spreads = map(np.concatenate, zip(*starts, strict=True))
    reach = np.abs(observations.centres - estimate.pivot) + 1
    finest = np.min(widths / np.sqrt(counts[1:] + 1))
    dynamic_range = max(reach.max() / finest, np.max(reach / observations.widths) / 30)
    population = LocationScale(shape, dependence, frame, part_features, steps)
    return Start(population, centre, spreads, dynamic_range)


def _first_frame(family: Likelihood, rows: Rows, null: NDArray | None, settings: Settings) -> Frame:
    """The median and the spread of the estimates, in which rows far noisier count for little."""
    x, error = family.approximate(rows.columns)
    # A few precise units must not set the scale for all.
    least = quantiles(error, rows.weights, min(10 / rows.weights.sum(), 0.6))
    fallback, weights = np.ptp(x) or error.max() or np.abs(x).max() or 1.0, rows.weights
    for _ in range(8):
        centre = quantiles(x, weights, [0.5, 0.5 + 1e-9]).mean()
        spread = np.max(quantiles(np.abs(x - centre), weights, [0.5, 0.8]) / _NORMAL_QUANTILES)
        spread = max(max(spread, least) or fallback, 1e-11 * abs(centre))
        weights = rows.weights / (1 + (error / spread) ** 2)
    # A link scale has a natural unit already.
    unit = spread if family.support == Support.REAL else 1.0
    least_error = _EXACT * np.min(error[error > 0], initial=unit)
    return Frame.at(family.support, centre, unit, least_error, null, settings)


def _spikes(
    predictors: Predictors, settings: Settings, *, has_null: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """The terms' spikes (roles, terms), which are shrunk, and which may differ from 0.

    The location's terms in the formula are not shrunk. Curves in the covariates move the location
    or else the null's share: effects that could bend onto the null would take its place.
    """
    by_role = [settings.trend_spike, settings.fan_spike, settings.null_spike]
    by_role = by_role[: 2 + (has_null and predictors.covariates is not None)]
    spikes = np.outer(by_role, predictors.degrees.clip(1) ** -settings.curvature)
    shrunk = np.ones(spikes.shape, bool)
    shrunk[0] = predictors.degrees > 0
    free, first = np.ones(spikes.shape, bool), predictors.num_precision_terms
    free[:2, first:] = predictors.degrees[first:] == 0
    free[0] |= not has_null
    # What a covariate leaves of the precision may come from the estimate, and give the null away.
    free[2:, :first] = False
    return np.where(shrunk, spikes, settings.covariate_spike), shrunk, free


def _dependence(
    pilot: BaseModel, fit: Assessed, predictors: Predictors, settings: Settings
) -> tuple[Dependence, NDArray, NDArray]:
    estimate, membership = fit.estimate, predictors.membership
    by_role = [1.0, settings.pooled_scale_sd, 1.0][: len(estimate.coefficients)]
    pooled_sds = np.outer(by_role, np.ones(len(membership)))
    information = pilot.row_information(fit) * pilot.weights @ pilot.rows.features.terms**2
    terms, errors = estimate.coefficients[:, : predictors.num_terms], (information + 1e-12) ** -0.5
    spikes, degrees = pilot.spikes(fit), predictors.degrees
    # Where precision or a covariate clearly matters, its other curves are not expected to be 0.
    for own in np.split(np.arange(len(degrees)), [predictors.num_precision_terms]):
        strength = settings.spike_share * np.linalg.norm(terms[:, own], axis=1)
        curves = own[degrees[own] > 0]
        spikes[:, curves] += np.outer(strength, degrees[curves] ** -settings.curvature)
    # The pilot may see no information about the scale, though a large change would always show.
    errors[1] = np.minimum(errors[1], min(0.3, 5 / np.sqrt(pilot.weights.sum())))
    steepest = np.sqrt(spikes**2 + errors**2 + (terms / 4) ** 2)
    information, evidence = pilot.level_evidence(fit)
    rate = np.float64(settings.sinh_rate)
    dependence = Dependence(spikes, pooled_sds, membership, information, evidence, rate, steepest)
    return dependence, *dependence.start(terms, errors, np.sqrt(estimate.pooled_variances))
