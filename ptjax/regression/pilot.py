"""A pilot fit, which finds the rough place of the coefficients and the smooth shape of the errors.

A tree's density is a staircase around its base. If the steps must climb a shape that the base
lacks, the posterior of β breaks into spikes that are too narrow to cover the truth, and more so as
rows are added. So the base takes the smooth part of the shape, and the tree takes the rest.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.regression.mixture import (
    DEGREES_OF_FREEDOM,
    StudentMixture,
    finite,
    student_density,
    student_tails,
)
from ptjax.regression.rows import Rows
from ptjax.tree.bases import probability_between

_ROBUST_STEPS, _EM_STEPS = 25, 60
_ROWS_FOR_A_RICHER_BASE = 2048
_ROWS_PER_COMPONENT = 12
# Each component has one imaginary row, at this many typical scales and units from its centre.
_PRIOR_SCALES, _PRIOR_UNITS = 1.5, 0.05
_NARROWEST_INTERVAL = 1e-3
_NEGLIGIBLE = 1e-30


class Pilot(NamedTuple):
    """Coefficients, the distribution of the residuals that they leave, and the rows as used."""

    coefficients: Float[Array, " terms"]
    base: StudentMixture
    rows: Rows


def component_counts(num_rows: int) -> tuple[int, ...]:
    """The sizes of mixture to try. Every base is padded to the last."""
    return (1, 2, 3, 4, 5) if num_rows <= _ROWS_FOR_A_RICHER_BASE else (1, 2, 3, 5, 8)


def fit_pilot(design: Float[Array, "rows terms"], rows: Rows) -> Pilot:
    """Fit a linear model with mixture errors by EM, choosing the number of components by BIC.

    The design's columns must be orthogonal with mean square 1, and zero in the absent rows.
    """
    chex.assert_shape(rows.lower, design.shape[:1])
    num_terms = design.shape[1]
    start, unit = _robust_start(design, rows)
    rows = rows.exact_within(_NARROWEST_INTERVAL * unit)
    residuals = rows.standardised(design @ start, unit)
    sizes = component_counts(len(design))

    def try_size(best: tuple, size: Array) -> tuple[tuple, None]:
        base = _from_quantile_groups(residuals.standardised(design @ best[1]), size, sizes[-1])
        fitted = lax.fori_loop(
            0, _EM_STEPS, lambda _, last: _em_step(design, residuals, *last[1:]), (*best[:2], base)
        )
        score = fitted[0] - 1.5 * size * jnp.log(rows.num_present)
        affordable = size * (_ROWS_PER_COMPONENT + num_terms) <= rows.num_present
        better = (size == 1) | (affordable & (score > best[0]))
        chosen = jax.tree.map(lambda a, b: jnp.where(better, a, b), (score, *fitted[1:]), best)
        return chosen, None

    blank = StudentMixture(*jnp.zeros((3, sizes[-1]), design.dtype))
    nothing = (jnp.zeros((), design.dtype), jnp.zeros_like(start), blank)
    _, change, base = lax.scan(try_size, nothing, jnp.array(sizes, design.dtype))[0]
    locations, scales = (unit * jnp.where(base.weights > 0, x, x[0]) for x in base[1:])
    return Pilot(start + unit * change, StudentMixture(base.weights, locations, scales), rows)


def _robust_start(design: Array, rows: Rows) -> tuple[Array, Array]:
    """A Huber fit to the rows' points, and the typical size of its residuals."""
    points, widths, num_terms = rows.points, rows.widths, design.shape[1]
    bounded = rows.present & jnp.isfinite(widths)
    counted = jnp.where(jnp.sum(bounded) > num_terms + 2, bounded, rows.present)
    reach = jnp.where(bounded, widths / 2, 0)
    # A robust fit can pass through as many points as it has terms, so those are not counted.
    count = jnp.sum(counted)
    middle, outer = (count + num_terms) // 2, count - 1 - (count - num_terms) // 10

    def reweight(_: int, last: tuple[Array, Array]) -> tuple[Array, Array]:
        residuals = points - design @ last[0]
        sizes = jnp.sort(jnp.where(counted, jnp.abs(residuals) + reach, jnp.inf))
        unit = jnp.maximum(1.5 * sizes[middle], 1e-3 * sizes[outer])
        unit = jnp.maximum(unit, jnp.finfo(unit.dtype).eps * sizes[count - 1])
        weights = unit / jnp.maximum(jnp.abs(residuals), unit)
        return last[0] + _weighted_step(design, weights, weights * residuals)[0], unit

    least_squares = design.T @ points / rows.num_present
    return lax.fori_loop(0, _ROBUST_STEPS, reweight, (least_squares, jnp.ones((), design.dtype)))


def _weighted_step(design: Array, weights: Array, pulls: Array) -> tuple[Array, Array]:
    """A Newton step of weighted least squares, and the mean variance of its fitted values."""
    information = design.T @ (weights[:, None] * design)
    ridge = 1e-6 * jnp.mean(jnp.diag(information)) * jnp.eye(len(information), dtype=design.dtype)
    covariance = jnp.linalg.inv(information + ridge)
    return covariance @ (design.T @ pulls), jnp.trace(covariance)


def _from_quantile_groups(residuals: Rows, size: Array, most: int) -> StudentMixture:
    """A component for each of `size` equal groups of the sorted residuals."""
    ordered = jnp.sort(jnp.where(residuals.present, residuals.points, jnp.inf))
    group = jnp.floor((jnp.arange(len(ordered)) + 0.5) * size / residuals.num_present)
    member = (group[None] == jnp.arange(most)[:, None]) & jnp.isfinite(ordered)[None]
    counts = jnp.sum(member, axis=1).astype(ordered.dtype)

    def average(values: Array) -> Array:
        return jnp.sum(jnp.where(member, values, 0), axis=1) / jnp.maximum(counts, 1)

    locations = average(ordered[None])
    scales = 1.25 * average(jnp.abs(ordered[None] - locations[:, None])) + 0.3 / size
    return StudentMixture(counts / residuals.num_present, locations, scales)


def _em_step(
    design: Array, rows: Rows, coefficients: Array, base: StudentMixture
) -> tuple[Array, Array, StudentMixture]:
    """The log likelihood before the step, and the new coefficients and base."""
    likelihood, *moments = _expectations(rows.standardised(design @ coefficients), base)
    joint = base.weights[:, None] * (likelihood + _NEGLIGIBLE)
    total = jnp.sum(joint, axis=0)
    share = joint * (rows.present / total)[None]
    precision, pull, square = (share * moment for moment in moments)

    counts, precisions = jnp.sum(share, axis=1), jnp.sum(precision, axis=1)
    shift = jnp.sum(pull, axis=1) / jnp.maximum(precisions, _NEGLIGIBLE)
    inverse = 1 / base.scales
    pulls = inverse @ (pull - precision * shift[:, None])
    step, blur = _weighted_step(design, inverse**2 @ precision, pulls)
    # Adding the fitted values' variance stops a component closing on the rows they pass through.
    spread = base.scales**2 * jnp.maximum(jnp.sum(square, axis=1) - shift**2 * precisions, 0)
    typical = jnp.exp(base.weights @ jnp.log(base.scales))
    # A lone component is its own typical one, and with few rows it would widen without end.
    reach = jnp.where(base.weights[1] > 0, _PRIOR_SCALES, 1)
    imaginary = (reach * typical) ** 2 + _PRIOR_UNITS**2
    variances = (spread + blur * precisions + imaginary) / (counts + 1)
    updated = StudentMixture(
        counts / rows.num_present, base.locations + base.scales * shift, jnp.sqrt(variances)
    )
    return jnp.sum(jnp.where(rows.present, jnp.log(total), 0)), coefficients + step, updated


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
