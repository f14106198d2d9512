"""A pilot fit, which finds the rough place of the coefficients and the smooth shape of the errors.

A tree's density is a staircase around its base. If the steps must climb a shape that the base
lacks, the posterior of β breaks into spikes that are too narrow to cover the truth, and more so as
rows are added. So the base takes the smooth part of the shape, and the tree takes the rest.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.tails import probability_between
from ptjax.regression.robust_start import robust_start, weighted_step
from ptjax.regression.rows import Rows
from ptjax.regression.screening import odds_of_dependence
from ptjax.regression.settings import SETTINGS
from ptjax.sampling.metropolis import choose
from ptjax.tree.student_mixture import (
    DEGREES_OF_FREEDOM,
    StudentMixture,
    finite,
    student_density,
    student_tails,
)

_EM_STEPS = 60
_ROWS_PER_COMPONENT = 12
# Each component has one pseudo-observation, at this many typical scales and units from its centre.
_PRIOR_SCALES, _PRIOR_UNITS = 1.5, 0.05
_NARROWEST_INTERVAL = 1e-3
_NEGLIGIBLE = 1e-30


class Pilot(NamedTuple):
    """Rough estimates for y = design · coefficients + exp(features · slopes) · e, with e ~ base.

    Attributes:
        slope_errors: The slopes' standard errors.
        scale_scores: Each row's score for its log scale.
        location_information: Fisher's, about the location, in one row.
        pivot: The value of e that should stay put when the scale changes.
    """

    coefficients: Float[Array, " terms"]
    base: StudentMixture
    slopes: Float[Array, " features"]
    slope_errors: Float[Array, " features"]
    scale_scores: Float[Array, " rows"]
    location_information: Array
    pivot: Array


def fit_pilot(
    design: Float[Array, "rows terms"],
    features: Float[Array, "rows features"],
    group_freedom: Array,
    rows: Rows,
) -> tuple[Pilot, Array, Rows]:
    """Fit by EM, choosing the number of components by BIC.

    It also gives each feature's `odds_of_dependence`, and the rows as it used them.
    The design's columns must be orthogonal with mean square 1. They and the features must be zero
    in the absent rows.
    """
    chex.assert_shape(rows.lower, design.shape[:1])
    (num_rows, num_terms), count = design.shape, rows.num_present
    leverage = jnp.sum(design**2, axis=1) / (1 + jnp.sum(features**2, axis=1))
    start, unit = robust_start(design, rows, 1 / (1 + (leverage / 2) ** 8))
    rows = rows.exact_within(_NARROWEST_INTERVAL * unit)
    residuals = rows.standardised(design @ start, unit)
    most = SETTINGS.most_components(num_rows)
    affordable = jnp.maximum(count // (_ROWS_PER_COMPONENT + num_terms), 1)

    def try_size(carry: tuple, size: Array) -> tuple[tuple, None]:
        """The first pass has no slopes. The others start from it, with those that it calls for."""
        (first, odds, best), size = carry, jnp.minimum(size, affordable)
        base = _from_quantile_groups(
            residuals.standardised(design @ first.coefficients), size, most
        )
        log_likelihood, fitted = lax.fori_loop(
            0,
            _EM_STEPS,
            lambda _, now: _em_step(
                design,
                features,
                residuals,
                now[1],
                (odds > 1) | ((group_freedom**2 * count > 1) & (odds >= 0)),
            ),
            (zero, first._replace(base=base)),
        )
        score = log_likelihood - 1.5 * size * jnp.log(count)
        left = residuals.standardised(design @ fitted.coefficients)
        found = odds_of_dependence(fitted.base, left, fitted.scale_scores, features)
        later = first, odds, choose(score > best[0], (score, fitted), best)
        return choose(jnp.all(odds < 0), (fitted, found, (zero - jnp.inf, fitted)), later), None

    zero, flat = 0 * count, jnp.zeros_like(features[0])
    blank = StudentMixture(*jnp.zeros((3, most), design.dtype))
    nothing = Pilot(jnp.zeros_like(start), blank, flat, flat, 0 * leverage, zero, zero)
    # A lone t would leave no doubt about the shape, so two components are the least.
    sizes = jnp.array([3, 2, 3, (most + 3) // 2, most], design.dtype)
    _, odds, (_, best) = lax.scan(try_size, (nothing, flat - 1, (zero, nothing)), sizes)[0]
    base = best.base
    locations, scales = (unit * jnp.where(base.weights > 0, x, x[0]) for x in base[1:])
    pilot = best._replace(
        coefficients=start + unit * best.coefficients,
        base=StudentMixture(base.weights, locations, scales),
        location_information=best.location_information / unit**2,
        pivot=unit * best.pivot,
    )
    return pilot, odds, rows


def _from_quantile_groups(residuals: Rows, size: Array, most: int) -> StudentMixture:
    """A component for each of `size` equal groups of the sorted residuals, from its quartiles."""
    ordered = jnp.sort(jnp.where(residuals.present, residuals.points, jnp.inf))
    groups = jnp.arange(most, dtype=size.dtype)
    levels = (
        jnp.minimum(groups, size - 1)[None] + jnp.array([[0.25], [0.5], [0.75]], size.dtype)
    ) / size
    first, median, third = ordered[(levels * residuals.num_present).astype(int)]
    return StudentMixture((groups < size) / size, median, 0.8 * (third - first) + 0.3 / size)


def _em_step(
    design: Array, features: Array, rows: Rows, pilot: Pilot, free: Array
) -> tuple[Array, Pilot]:
    """The log likelihood before the step, and the new estimates. Only `free` slopes move."""
    base, log_scale = pilot.base, features @ pilot.slopes
    scale, inverse = jnp.exp(log_scale), 1 / base.scales
    likelihood, *moments = _expectations(
        rows.standardised(design @ pilot.coefficients, scale), base
    )
    joint = base.weights[:, None] * (likelihood + _NEGLIGIBLE)
    total = jnp.sum(joint, axis=0)
    share = joint * (rows.present / total)[None]
    precision, pull, square = (share * moment for moment in moments)

    # The slopes take a scoring step, with the part of their score that the location cannot absorb.
    location_score = inverse @ pull
    scale_score = jnp.sum(square, axis=0) + (base.locations * inverse) @ pull - rows.present
    pivot = location_score @ scale_score / (location_score @ location_score + _NEGLIGIBLE)
    scale_score -= pivot * location_score
    prior = SETTINGS.widest_log_scale**-2
    information = prior + jnp.maximum(
        scale_score**2 @ features**2, jnp.sum(features**2, axis=0) / 2
    )
    slope_step = free * (scale_score @ features - prior * pilot.slopes) / information

    counts, precisions = jnp.sum(share, axis=1), jnp.sum(precision, axis=1)
    shift = jnp.sum(pull, axis=1) / jnp.maximum(precisions, _NEGLIGIBLE)
    weights = inverse**2 @ precision
    pulls = inverse @ (pull - precision * shift[:, None]) - weights * pivot * (
        features @ slope_step
    )
    step = weighted_step(design, weights / scale**2, pulls / scale)
    # Adding the fitted values' variance stops a component closing on the rows they pass through.
    fitted_variance = design.shape[1] / jnp.sum(weights)
    spread = base.scales**2 * jnp.maximum(jnp.sum(square, axis=1) - shift**2 * precisions, 0)
    typical = jnp.exp(base.weights @ jnp.log(base.scales))
    # A lone component is its own typical one, and with few rows it would widen without end.
    reach = jnp.where(base.weights[1] > 0, _PRIOR_SCALES, 1)
    prior_variance = (reach * typical) ** 2 + _PRIOR_UNITS**2
    # A far component of a few rows stays wide, so that it cannot hold the line by their leverage.
    prior_variance += (base.locations / 2) ** 2
    variances = (spread + fitted_variance * precisions + prior_variance) / (counts + 1)
    updated = StudentMixture(
        counts / rows.num_present, base.locations + base.scales * shift, jnp.sqrt(variances)
    )
    log_likelihood = jnp.sum(jnp.log(total) - (rows.widths == 0) * log_scale, where=rows.present)
    return log_likelihood, Pilot(
        pilot.coefficients + step,
        updated,
        pilot.slopes + slope_step,
        lax.rsqrt(information),
        scale_score,
        location_score @ location_score / rows.num_present,
        pivot,
    )


def _expectations(residuals: Rows, base: StudentMixture) -> list[Array]:
    """For each component and row: the likelihood, and the means of w, w z and w z².

    Here z is the standardised error, and w is the precision that makes a normal into a t.
    """

    def standardise(values: Array) -> Array:
        return finite((values[None] - base.locations[:, None]) / base.scales[:, None])

    nu, z = DEGREES_OF_FREEDOM, standardise(residuals.points)
    weight = (nu + 1) / (nu + z * z)
    exact = [student_density(z) / base.scales[:, None], weight, weight * z, weight * z * z]
    if residuals.upper is None:
        return exact
    # The density f has f' = -w z f, so the means over an interval need only its ends.
    low, high = standardise(residuals.lower), standardise(residuals.upper)
    mass = probability_between(student_tails(low), student_tails(high))
    at_low, at_high = (student_density(end) / jnp.maximum(mass, _NEGLIGIBLE) for end in (low, high))
    square = 1 + low * at_low - high * at_high
    censored = [mass, (nu + 1 - square) / nu, at_low - at_high, square]
    return [jnp.where(mass > _NEGLIGIBLE, *pair) for pair in zip(censored, exact, strict=True)]
