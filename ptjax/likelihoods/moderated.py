"""Estimates whose true variances are unknown, and come from a population of their own.

That population is held as a mixture of gamma distributions of the precision. A row's sample
variance updates it to another such mixture, so its likelihood is a mixture of Student t's. With
one component that is limma's moderated t.
"""

import math
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood, family_with_arrays
from ptjax.likelihoods.curves import Curves, ScaleMixtureCurves
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import EstimatedErrors, Normal
from ptjax.likelihoods.support import Support
from ptjax.numerics.precision import AnyArray
from ptjax.numerics.quadrature import gauss_rule, log_gamma_rule
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import student_t
from ptjax.sampling.threads import map_chunks, thread_map

# Five variances give a t density to 0.5% out to 3 standard errors, and to 20% out to 8.
_NUM_VARIANCES, _NODES_OF_A_GAMMA, _ROWS_AT_ONCE = 5, 7, 512


@family_with_arrays
class Moderated(Likelihood):
    """Columns: estimate, standard error, degrees of freedom, and three more with covariates.

    Those are the shift of the row's log precision, its stretch, and the variance of its shift.

    Attributes:
        weights, offsets, variances: Of each component's log precision, about the `pivot`.
        coefficients: Draws of those of the shift and the log stretch, (draws, 2, all).
        num_terms: How many of the covariates' columns are terms, and not levels.
    """

    weights: Float[AnyArray, " components"]
    offsets: Float[AnyArray, " components"]
    variances: Float[AnyArray, " components"]
    pivot: Any
    coefficients: Float[AnyArray, "draws 2 all"]
    num_terms: int = field(metadata={"static": True})

    name, support = "Normal", Support.REAL
    precision_name = Normal.precision_name

    def adopt(self, data: UnitData) -> UnitData:
        if not isinstance(data.family, Moderated | EstimatedErrors):
            return data
        columns = data.columns[:3]
        if data.covariates:
            from ptjax.populations.dependence import Features

            def moments(features: Features) -> tuple[NDArray, ...]:
                shift, log_stretch = features.combine(self.coefficients).swapaxes(0, 1)
                return shift.mean(axis=0), np.exp(log_stretch).mean(axis=0), shift.var(axis=0)

            features = Features.of(data.covariates, self.num_terms, len(data))
            columns += map_chunks(moments, features, min(len(data), _ROWS_AT_ONCE))
        return data.with_family(self, columns)

    def log_prob(self, theta: Array, row: Columns) -> Array:
        log_weights, shapes, rates = self._posterior(row, jax.scipy.special)
        log_peaks = log_weights + _log_rising_factorial(shapes, 0.5, jax.scipy.special)
        log_peaks -= jnp.log(2 * math.pi * rates) / 2
        squares = jnp.ravel(theta - row[0])[None] ** 2 / (2 * rates[:, None])
        # Once the difference is taken, float32 is enough and much faster.
        terms = (log_peaks - log_peaks.max(), shapes + 0.5)
        heights, powers = (x[:, None].astype(jnp.float32) for x in terms)
        logs = heights - powers * jnp.log1p(squares.clip(max=1e38).astype(jnp.float32))
        return (log_peaks.max() + jax.nn.logsumexp(logs, axis=0)).reshape(jnp.shape(theta))

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        """The width is the moderated error under one gamma distribution."""
        shape, rate = self.one_gamma(rows[3:])
        return rows[0], ((rate + rows[2] * rows[1] ** 2 / 2) / (shape + rows[2] / 2)) ** 0.5

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        def for_rows(start: int) -> tuple[NDArray, NDArray]:
            own = tuple(x[start : start + _ROWS_AT_ONCE] for x in rows)
            log_weights, shapes, rates = self._posterior(own, scipy.special)
            nodes, weights = log_gamma_rule(shapes, _NODES_OF_A_GAMMA)
            points = np.concatenate(nodes + np.log(shapes / rates * unit**2))
            return gauss_rule(points, np.concatenate(weights * np.exp(log_weights)), _NUM_VARIANCES)

        chunks = thread_map(for_rows, range(0, len(rows[0]), _ROWS_AT_ONCE))
        log_precisions, weights = map(np.concatenate, zip(*chunks, strict=True))
        curves = ScaleMixtureCurves(weights, np.exp(-log_precisions))  # type: ignore[arg-type]
        return curves, np.full(len(weights), -math.log(unit))

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        log_weights, shapes, rates = self._posterior(rows, jax.scipy.special)
        chosen = jax.random.categorical(subkey(key, 0), log_weights, axis=0)[None]
        shape, rate = (jnp.take_along_axis(x, chosen, 0)[0] for x in (shapes, rates))
        return theta + jnp.sqrt(rate / shape) * student_t(subkey(key, 1), 2 * shape)

    def shape_coordinates(self, rows: Columns) -> Columns:
        return (np.log(rows[2]),)

    def shrunken_errors(self, rows: Columns) -> NDArray:
        """E[1 / true variance | the row's standard error] to the power -1/2."""
        with np.errstate(all="ignore"):
            log_weights, shapes, rates = self._posterior(rows, scipy.special)
            errors = np.sum(np.exp(log_weights) * shapes / rates, axis=0) ** -0.5
        return np.where(np.isinf(rows[1]), np.inf, errors)

    def one_gamma(self, moves: Columns = ()) -> tuple[Any, Any]:
        """The shape and the rate of the gamma whose log has the whole mixture's moments."""
        shift, stretch, shift_variance = moves or (0, 1, 0)
        mean = self.weights @ self.offsets
        variance = self.weights @ ((self.offsets - mean) ** 2 + self.variances)
        return _gamma_like(
            self.pivot + shift + stretch * mean, stretch**2 * variance + shift_variance
        )

    def _posterior(self, rows: Columns, special: Any) -> tuple[Any, Any, Any]:
        """The log weights, shapes and rates given each row's error, (components, *rows)."""
        xp, axes = self.weights.__array_namespace__(), (1,) * rows[0].ndim
        weights, offsets, variances = (
            x.reshape(-1, *axes) for x in (self.weights, self.offsets, self.variances)
        )
        _, error, df, *moves = (x[None] for x in rows)
        shift, stretch, shift_variance = moves or (0, 1, 0)
        shapes, rates = _gamma_like(
            self.pivot + shift + stretch * offsets, stretch**2 * variances + shift_variance
        )
        count, exposure = df / 2, df * error**2 / 2
        logs = xp.log(weights) + _log_rising_factorial(shapes, count, special)
        logs = logs - shapes * xp.log1p(exposure / rates) - count * xp.log(rates + exposure)
        logs = logs - logs.max(axis=0, keepdims=True)
        return logs - xp.log(xp.exp(logs).sum(axis=0))[None], shapes + count, rates + exposure


def _gamma_like(mean: Any, variance: Any) -> tuple[Any, Any]:
    """The shape and the rate of a gamma variable whose log has about these moments."""
    return 1 / variance + 0.5, math.e**-mean / variance


def _log_rising_factorial(start: Any, step: Any, special: Any) -> Any:
    return special.gammaln(start + step) - special.gammaln(start)
