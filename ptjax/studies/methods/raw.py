"""Estimates that use no prior, with their textbook intervals."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from scipy.special import stdtrit

from ptjax.checks import InputError
from ptjax.studies.methods.base import Estimates, Fit, Method, Task, normal_interval
from ptjax.studies.scenarios import Data, unit_columns


class Raw(Method, frozen=True, kw_only=True):
    """Each unit alone, with a score interval; a sample's mean or its CDF; or least squares."""

    kinds = ("normal", "binomial", "poisson", "sample", "regression")

    def bind(self, task: Task) -> Fit:
        if task.estimand and task.estimand.name == "density":
            raise InputError("a sample has no raw estimate of its density: leave this method out")
        fit = {"sample": _sample, "regression": _least_squares}.get(task.kind, _units)
        return partial(fit, task)


def _units(task: Task, _: Array, data: Data) -> Estimates:
    outcome, other = unit_columns(task.kind, data)
    if task.kind == "normal":
        return normal_interval(outcome, other, task)
    if task.kind == "binomial":
        return _wilson(outcome, outcome + other, task)
    z = ndtri(task.probabilities[1])
    centre, reach = outcome + z**2 / 2, z * jnp.sqrt(outcome + z**2 / 4)
    return _around(outcome / other, centre / other, reach / other)


def _sample(task: Task, _: Array, data: Data) -> Estimates:
    x = data["x"]
    if task.estimand and task.estimand.at:
        return _wilson(jnp.sum(x[:, None] <= jnp.array([task.estimand.at]), axis=0), x.size, task)
    reach = _t_quantile(x.size - 1, task) * x.std(ddof=1) / x.size**0.5
    return _around(x.mean(), x.mean(), reach)


def _least_squares(task: Task, _: Array, data: Data) -> Estimates:
    x, y = data["x"] - data["x"].mean(axis=0, keepdims=True), data["y"] - data["y"].mean()
    inverse, df = jnp.linalg.inv(x.T @ x), len(y) - x.shape[1] - 1
    slopes = inverse @ (x.T @ y)
    errors = jnp.sqrt(jnp.diag(inverse) * jnp.sum((y - x @ slopes) ** 2) / df)
    return _around(slopes, slopes, _t_quantile(df, task) * errors)


def _wilson(successes: Array, trials: Array | int, task: Task) -> Estimates:
    z = ndtri(task.probabilities[1])
    reach = z * jnp.sqrt(successes * (1 - successes / trials) + z**2 / 4)
    total = trials + z**2
    return _around(successes / trials, (successes + z**2 / 2) / total, reach / total)


def _around(mean: Array, centre: Array, reach: Array) -> Estimates:
    """Rounding must not take an end past the estimate, which may be a true 0 or 1."""
    lower, upper = jnp.minimum(centre - reach, mean), jnp.maximum(centre + reach, mean)
    return {"mean": mean, "lower": lower, "upper": upper}


def _t_quantile(df: int, task: Task) -> float:
    return float(stdtrit(df, (1 + task.level) / 2))
