"""Scores one replicate's estimates against its true values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ptjax.checks import InputError
from ptjax.studies.battery import FIFTHS
from ptjax.studies.methods.base import Estimates

Metric = Callable[[Array, Estimates], Array]
STATUSES = ("ok", "not converged", "failed")
LABELS = ("scenario", "method", "replicate", "status", "message", "data_hash")
SCORES = ("bias", "mse", "coverage", "width")
_IN_SUMMARY = ("replicates", "failed", "not_converged", "rmse", "rmse_ratio")
_SCORED = ("mean", "lower", "upper")
_NOT_RECORDED = (*_SCORED, "converged", "null")


@dataclass(frozen=True)
class Scorer:
    """Maps true values and estimates to a row of scalars. `status` indexes `STATUSES`.

    A `battery`'s true values are in order of precision, and end in NaN as padding.
    """

    fdr_level: float
    targets: tuple[str, ...]
    metrics: tuple[tuple[str, Metric], ...]
    battery: bool = False

    def __call__(self, truth: Array, estimates: Estimates) -> dict[str, Array]:
        given = _read(truth, estimates)
        terms, failed = dict[str, Array](), jnp.array(False)
        present = ~(jnp.isnan(truth) & self.battery)
        if "mean" in given:
            terms |= {"bias": given["mean"] - truth, "mse": (given["mean"] - truth) ** 2}
            failed |= ~jnp.isfinite(terms["mse"]).all(where=present)
        if "lower" in given:
            terms["coverage"] = (given["lower"] <= truth) & (truth <= given["upper"])
            terms["width"] = given["upper"] - given["lower"]
            failed |= jnp.isnan(terms["width"]).any()
        scores = {name: jnp.mean(each, dtype=float, where=present) for name, each in terms.items()}
        for index, name in enumerate(FIFTHS if self.battery and "lower" in given else ()):
            inside = 5 * jnp.arange(truth.size) // present.sum() == index
            scores[name] = jnp.mean(terms["coverage"], dtype=float, where=inside)
        for index, target in enumerate(self.targets if len(self.targets) > 1 else ()):
            scores |= {f"{name} {target}": each[index] for name, each in terms.items()}
        if "null_probability" in given:
            lfdr = jnp.where(present, given["null_probability"], jnp.inf)
            scores |= self._discoveries(present & (truth != given.get("null", 0)), lfdr)
        notes = {x: given[x] for x in given if given[x].ndim == 0 and x not in _NOT_RECORDED}
        for name, metric in self.metrics:
            _require_new(name, scores | notes)
            scores[name] = jnp.asarray(metric(truth, given))
            if scores[name].shape != ():
                raise InputError(f"metric {name!r} has shape {scores[name].shape}: return a number")
        for name in notes:
            _require_new(name, scores)
        row = {name: jnp.where(failed, jnp.nan, each) for name, each in scores.items()} | notes
        status = jnp.where(failed, 2, jnp.where(given.get("converged", True), 0, 1))
        return {name: each.astype(float) for name, each in row.items()} | {"status": status}

    def _discoveries(self, is_real: Array, lfdr: Array) -> dict[str, Array]:
        """The longest list, with ties kept together, whose mean lfdr is within the level."""
        ordered = jnp.sort(lfdr)
        within = jnp.cumsum(ordered) <= self.fdr_level * jnp.arange(1, lfdr.size + 1)
        found = lfdr < jnp.min(jnp.where(within, jnp.inf, ordered))
        return {
            "fdr": jnp.sum(found & ~is_real) / jnp.maximum(found.sum(), 1),
            "power": jnp.sum(found & is_real) / is_real.sum(),
        }


def _read(truth: Array, estimates: Any) -> dict[str, Array]:
    named = estimates._asdict() if hasattr(estimates, "_asdict") else estimates
    names = set(_SCORED) & set(named) if isinstance(named, Mapping) else set()
    if not names or ("lower" in names) != ("upper" in names):
        raise InputError('a method must return a dict with "mean", or "lower" and "upper", or all')
    given = {name: jnp.asarray(value) for name, value in named.items()}
    for name in names:
        if given[name].shape not in ((), truth.shape):
            raise InputError(
                f"a method's {name!r} has shape {given[name].shape}, and the true values have "
                f"{truth.shape}: return one for each"
            )
        given[name] = jnp.broadcast_to(given[name], truth.shape).astype(float)
    return given


def _require_new(name: str, taken: Mapping[str, Any]) -> None:
    if name in taken or name in LABELS + _IN_SUMMARY:
        raise InputError(f"{name!r} is already a column of the results: choose another name")
