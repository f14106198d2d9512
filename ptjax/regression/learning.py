"""From a pilot fit to the default errors, and to coordinates in which they are easy to sample."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.numerics.precision import AnyArray
from ptjax.populations.dependence import Dependence
from ptjax.regression.errors import LearnedErrors
from ptjax.regression.pilot import Pilot, fit_pilot
from ptjax.regression.posterior import Posterior, Regression, Shear
from ptjax.regression.robust_start import weighted_step
from ptjax.regression.row_bases import shift_effects
from ptjax.regression.rows import Rows
from ptjax.regression.screening import cauchy_weights
from ptjax.regression.settings import SETTINGS
from ptjax.regression.spread import SpreadTerms
from ptjax.tree.student_mixture import StudentMixture

_NORMAL_QUARTILE_RANGE = 1.349


class Guess(NamedTuple):
    """Roughly the posterior's mean and sds, in the sampler's coordinates."""

    centre: Float[AnyArray, " size"]
    sds: Float[AnyArray, " size"]


class Learned(NamedTuple):
    """What the pilot found.

    Attributes:
        coefficients, shear: For the design as it was given.
        location_error: The standard error of the mean fitted value, in spreads.
        weights: Near 1 for each row, but near 0 for a wild or absent one.
        guess: For the errors' coordinates.
        offset: The mean log density of a row.
    """

    coefficients: Float[Array, " terms"]
    errors: LearnedErrors
    rows: Rows
    features: Float[Array, "rows features"]
    shear: Shear
    location_error: Array
    weights: Float[Array, " rows"]
    guess: Guess
    offset: Array

    def posterior(self, regression: Regression, rows: Rows, to_free: Array) -> Posterior:
        """`to_free` takes a change in the coefficients to one in the regression's coordinates."""
        shear = self.shear._replace(projection=to_free @ self.shear.projection)
        return Posterior(regression, self.errors, rows, self.features, shear, self.offset)


def orthonormalise(design: Array, rows: Rows) -> tuple[Array, Array]:
    """Q and R with design = Q R, where Q's columns are orthogonal with mean square 1."""
    q, r = jnp.linalg.qr(jnp.where(rows.present[:, None], design, 0))
    root = jnp.sqrt(rows.num_present)
    return jnp.where(rows.present[:, None], q, 0) * root, r / root


def learn(design: Float[Array, "rows terms"], columns: Array, rows: Rows) -> Learned:
    """Run the pilot for errors whose spread may follow these `columns`."""
    terms, count = SpreadTerms.of(columns, rows.present), rows.num_present
    features = jnp.where(rows.present[:, None], terms.features(columns), 0)
    q, r = orthonormalise(design, rows)
    pilot, odds, rows = fit_pilot(q, features, terms.group_freedom, rows)
    first, median, third = pilot.base.quantile(jnp.array([0.25, 0.5, 0.75], q.dtype))
    spread, scale = (third - first) / _NORMAL_QUARTILE_RANGE, jnp.exp(features @ pilot.slopes)
    standard = (rows.points - q @ pilot.coefficients) / scale
    weights = rows.present * cauchy_weights((standard - median) / spread)

    columns = jnp.column_stack([jnp.ones_like(scale), features])
    projection = weighted_step(q, (weights / scale) ** 2, (weights**2 / scale)[:, None] * columns)
    location_error = 1 / jnp.sqrt(count * pilot.location_information * spread**2 + 1)
    base = pilot.base._replace(locations=pilot.base.locations - median)
    shift_sensitivity, information = shift_effects(
        StudentMixture(base.weights, *(x / spread for x in base[1:]))
    )
    shift_information = information * jnp.sum(features**2, axis=0) + SETTINGS.widest_shift**-2
    slope_errors = jnp.stack([shift_information**-0.5, pilot.slope_errors])
    dependence = _dependence(odds, terms.group_freedom, slope_errors, location_error)
    concentration = SETTINGS.typical_concentration(count, jnp.sum(base.weights > 0, dtype=q.dtype))
    errors = LearnedErrors(base, spread, count, concentration, terms, dependence)
    to_terms = jnp.linalg.inv(r)
    exact = rows.present & (rows.widths == 0)
    return Learned(
        to_terms @ (pilot.coefficients + median * projection[:, 0]),
        errors,
        rows,
        features,
        Shear(
            spread * to_terms @ projection,
            (pilot.pivot - median) / spread,
            shift_sensitivity,
            pilot.slopes,
        ),
        location_error,
        weights,
        _guess(errors, pilot, slope_errors),
        jnp.sum(jnp.log(pilot.base.curves(standard)[0]), where=exact) / count,
    )


def without_unused_components(posterior: Posterior, guess: Guess) -> tuple[Posterior, Guess]:
    """The same model with less padding, on the host. It is quicker, but is compiled anew."""
    errors = posterior.errors
    assert isinstance(errors, LearnedErrors)
    used, kept = np.asarray(errors.base.weights > 0), np.ones(len(guess.sds), bool)
    kept[len(kept) - errors.size + 2 :][: 3 * len(used)] = np.tile(used, 3)
    errors = replace(errors, base=StudentMixture(*(x[used] for x in errors.base)))
    return posterior._replace(errors=errors), Guess(*(x[kept] for x in guess))


def _dependence(
    odds: Array, group_freedom: Array, errors: Array, location_error: Array
) -> Dependence:
    """Spikes far inside the standard `errors` where the odds are low, and flat where high."""
    flat = 2 * SETTINGS.widest_log_scale
    for_groups = jnp.outer(jnp.stack([SETTINGS.group_shift * location_error, flat]), group_freedom)
    spikes = jnp.minimum(odds[None] * errors.at[0].set(location_error) + for_groups, flat)
    unpooled, rate = errors[:, :0], jnp.asarray(SETTINGS.sinh_rate, errors.dtype)
    steepest = jnp.maximum(spikes, errors)
    return Dependence(spikes, unpooled, unpooled[:0], unpooled, unpooled, rate, steepest)


def _guess(errors: LearnedErrors, pilot: Pilot, slope_errors: Array) -> Guess:
    dependence, zeros = errors.dependence, jnp.zeros_like(pilot.slopes)
    slopes = jnp.stack([zeros, pilot.slopes])
    centre, sds = dependence.start(slopes, slope_errors, dependence.pooled_sds)
    count, components = errors.num_rows, jnp.zeros(3 * len(errors.base.weights), zeros.dtype)
    leading = (
        jnp.stack([count, jnp.maximum(SETTINGS.least_concentration_shape, count / 100)]) ** -0.5
    )
    return Guess(
        jnp.concatenate([0 * leading, components, centre]),
        jnp.concatenate([leading, components + 1.5 / SETTINGS.component_freedom, sds]),
    )
