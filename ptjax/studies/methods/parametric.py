"""Parametric methods: conjugate empirical Bayes, and the normal hierarchical model."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln, ndtr

from ptjax.numerics.bisection import bisect
from ptjax.studies.methods.base import Estimates, Fit, Method, Task, normal_interval
from ptjax.studies.scenarios import Data, unit_columns
from ptjax.tree import bases

_PATTERN = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 2), axis=-1).reshape(-1, 2)
_SEARCH_ROUNDS, _LOG_RANGE = 24, 9.0
# Past this shape a Beta or gamma is nearly normal, and its CDF needs too many terms.
_LARGE_SHAPE = 1e4
_SD_NODES, _INTERVAL_NODES, _BISECTIONS = 2000, 32, 20


class Parametric(Method, frozen=True, kw_only=True):
    """A normal, Beta or gamma population by maximum marginal likelihood, then taken as known."""

    kinds = ("normal", "binomial", "poisson")

    def bind(self, task: Task) -> Fit:
        fit = {"normal": _normal, "binomial": _beta, "poisson": _gamma}[task.kind]
        return lambda _, data: fit(task, *unit_columns(task.kind, data))


class Hierarchical(Method, frozen=True, kw_only=True):
    """A normal population with flat priors on its mean, and on its sd up to 4 times the data's."""

    kinds = ("normal",)

    def bind(self, task: Task) -> Fit:
        return partial(_hierarchical, task)


def _normal(task: Task, x: Array, errors: Array) -> Estimates:
    def variance(point: Array) -> Array:
        return x.var() * jnp.exp(2 * point[1] - _LOG_RANGE)

    def log_likelihood(point: Array) -> Array:
        total = variance(point) + errors**2
        return -jnp.sum(jnp.log(total) + (x - x.mean() - x.std() * point[0]) ** 2 / total)

    best = _maximise(log_likelihood)
    weight, mean = variance(best) / (variance(best) + errors**2), x.mean() + x.std() * best[0]
    return normal_interval(mean + weight * (x - mean), errors * jnp.sqrt(weight), task)


def _beta(task: Task, yes: Array, no: Array) -> Estimates:
    pooled = jnp.log((yes.sum() + 0.5) / (no.sum() + 0.5))

    def shapes(point: Array) -> tuple[Array, Array]:
        total, logit = jnp.mean(yes + no) * jnp.exp(2 * point[1]), pooled + point[0]
        return total * jax.nn.sigmoid(logit), total * jax.nn.sigmoid(-logit)

    def log_likelihood(point: Array) -> Array:
        a, b = shapes(point)
        return jnp.sum(_log_rising(a, yes) + _log_rising(b, no) - _log_rising(a + b, yes + no))

    a, b = shapes(_maximise(log_likelihood))
    a, b = a + yes, b + no
    return _posterior(task, dist.Beta, (a, b), jnp.minimum(a, b))


def _gamma(task: Task, counts: Array, exposure: Array) -> Estimates:
    pooled = (counts.sum() + 0.5) / exposure.sum()

    def shape_and_rate(point: Array) -> tuple[Array, Array]:
        shape = (counts.mean() + 1) * jnp.exp(2 * point[1])
        return shape, shape / (pooled * jnp.exp(point[0]))

    def log_likelihood(point: Array) -> Array:
        shape, rate = shape_and_rate(point)
        shrinking = shape * jnp.log1p(exposure / rate) + counts * jnp.log(rate + exposure)
        return jnp.sum(_log_rising(shape, counts) - shrinking)

    shape, rate = shape_and_rate(_maximise(log_likelihood))
    return _posterior(task, dist.Gamma, (shape + counts, rate + exposure), shape + counts)


def _log_rising(start: Array, steps: Array) -> Array:
    return gammaln(start + steps) - gammaln(start)


def _maximise(function: Callable[[Array], Array]) -> Array:
    """A shrinking pattern search in the plane, which a maximum at the boundary does not upset."""

    def search(turn: Array, centre: Array) -> Array:
        points = centre[None] + _PATTERN * 3 * 0.6**turn
        return points[jnp.nanargmax(jax.vmap(function)(points))]

    return lax.fori_loop(0, _SEARCH_ROUNDS, search, jnp.zeros(2))


def _posterior(task: Task, kind: type, parameters: tuple[Array, Array], shape: Array) -> Estimates:
    whole, large = kind(*parameters, validate_args=False), shape > _LARGE_SHAPE
    modest = kind(*(jnp.tile(jnp.where(large, 1, x), 2) for x in parameters), validate_args=False)
    below = jnp.repeat(task.probabilities, shape.size)
    exact = bases.quantile(modest, below, 1 - below).reshape(2, -1)
    estimates = normal_interval(whole.mean, jnp.sqrt(whole.variance), task)
    for name, ends in zip(("lower", "upper"), exact, strict=True):
        estimates[name] = jnp.where(large, estimates[name], ends)
    return estimates


def _hierarchical(task: Task, _: Array, data: Data) -> Estimates:
    x, errors = unit_columns("normal", data)

    def given(sd: Array) -> tuple[Array, Array, Array]:
        """The log evidence, and each unit's posterior mean and sd, with the mean integrated out."""
        precision = 1 / (errors**2 + sd**2)
        total, weight = precision.sum(), sd**2 * precision
        mean = precision @ x / total
        log_evidence = jnp.sum(jnp.log(precision) - precision * (x - mean) ** 2) - jnp.log(total)
        variance = weight * errors**2 + (1 - weight) ** 2 / total
        return log_evidence / 2, mean + weight * (x - mean), jnp.sqrt(variance)

    nodes = (jnp.arange(_SD_NODES) + 0.5) / _SD_NODES * 4 * x.std()
    log_evidence, means, _ = jax.vmap(given)(nodes)
    weights = jax.nn.softmax(log_evidence)

    # The intervals are those of an equal mixture over quantiles of the sd.
    levels = (jnp.arange(_INTERVAL_NODES) + 0.5) / _INTERVAL_NODES
    _, centres, sds = jax.vmap(given)(nodes[jnp.searchsorted(jnp.cumsum(weights), levels)])

    def cdf(values: Array) -> Array:
        return ndtr((values[None] - centres) / sds).mean(axis=0)

    def quantile(probability: Array) -> Array:
        bracket = jnp.min(centres - 8 * sds, axis=0), jnp.max(centres + 8 * sds, axis=0)
        return bisect(cdf, probability, *bracket, _BISECTIONS)

    lower, upper = jax.vmap(quantile)(task.probabilities)
    return {"mean": weights @ means, "lower": lower, "upper": upper}
