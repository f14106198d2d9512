"""`shrink`'s default, and stated Pólya trees and Dirichlet processes."""

from typing import Annotated, Any

import jax.numpy as jnp
import msgspec
from jax import Array

from ptjax.checks import InputError
from ptjax.empirical_bayes.on_device import shrink_kernel
from ptjax.empirical_bayes.setup import Choice, choose_tree
from ptjax.empirical_bayes.warmup import DEFAULT_STEPS
from ptjax.sampling.chains import MAX_STEPS
from ptjax.studies.methods.base import Estimates, Fit, Method, Row, Sampled, Task
from ptjax.studies.methods.samples import estimate_from_masses
from ptjax.studies.populations import read_base
from ptjax.studies.scenarios import FAMILIES, Data, unit_columns
from ptjax.tree import DirichletProcess, Geometric, PolyaTree, Power

Depth = Annotated[int, msgspec.Meta(ge=1, le=12)]
_LEAST_DEFAULT_DEPTH = 7


class Shrinking(Sampled, frozen=True, kw_only=True):
    """The methods that run `shrink`'s samplers on units."""

    null: float | None = None
    num_warmup: Annotated[int, msgspec.Meta(ge=0, le=MAX_STEPS)] = DEFAULT_STEPS

    def _fit_units(self, task: Task, choice: Choice | None, **prior: Any) -> Fit:
        steps = {"num_chains": self.num_chains, "num_warmup": self.num_warmup}
        options = {**prior, **steps, "num_samples": self.num_draws, "level": task.level}

        def fit(key: Array, data: Data) -> Estimates:
            columns = unit_columns(task.kind, data)
            found = shrink_kernel(key, FAMILIES[task.kind], columns, choice, **options)
            estimates = {name: getattr(found, name) for name in ("mean", "sd", "lower", "upper")}
            estimates |= self.health(found.max_r_hat, found.min_ess)
            if choice is None:
                estimates["wanted_depth"] = found.wanted_depth
            if self.null is not None:
                estimates |= {"null": self.null, "null_probability": found.null_probability}
            return estimates

        return fit


class Shrink(Shrinking, frozen=True, kw_only=True):
    """The default prior of `shrink`. Without `depth`, each replicate gets the one it would pick."""

    kinds, lengths = tuple(FAMILIES), (500, 2500)
    depth: Annotated[int, msgspec.Meta(ge=3, le=10)] | None = None

    def bind(self, task: Task) -> Fit:
        low, high = FAMILIES[task.kind].support.value
        if self.null is not None and not (low <= self.null <= high and jnp.isfinite(self.null)):
            raise InputError(f"null is {self.null}: it must be finite, from {low:g} to {high:g}")
        return self._fit_units(task, None, null=self.null, depth=self.depth or _LEAST_DEFAULT_DEPTH)

    def revised(self, row: Row) -> Method | None:
        if self.depth is None and row["wanted_depth"] > _LEAST_DEFAULT_DEPTH:
            return msgspec.structs.replace(self, depth=int(row["wanted_depth"]))
        return super().revised(row)


class Stated(Shrinking, frozen=True, kw_only=True):
    """A prior that is fixed before the data are seen. A sample updates it exactly."""

    kinds, lengths = (*FAMILIES, "sample"), (2000, 10_000)
    base: str
    depth: Depth | None = None
    concentration: float | None = None
    cut_points: tuple[float, ...] | None = None

    def alphas(self) -> dict[str, Any]:
        """The arguments of `PolyaTree` that set its alphas, besides the concentration."""
        raise NotImplementedError

    def bind(self, task: Task) -> Fit:
        tree = PolyaTree(
            read_base(self.base),
            self.depth,
            self.concentration,
            cut_points=self.cut_points,
            **self.alphas(),
        )
        if task.kind != "sample":
            return self._fit_units(task, choose_tree(FAMILIES[task.kind], tree, self.null))
        if (self.null, self.num_chains, self.num_warmup) != (None, 4, DEFAULT_STEPS):
            raise InputError("null, num_chains and num_warmup are for units: a sample needs none")

        def fit(key: Array, data: Data) -> Estimates:
            posterior = tree.update(data["x"])
            draws = posterior.sample_measures(key, (self.num_draws,)).masses
            return summarise(posterior.predictive.masses, draws)

        summarise = estimate_from_masses(tree.partition, task)
        return fit


class Tree(Stated, frozen=True, kw_only=True):
    """Alpha is c · m^exponent at level m, or c · rate^m, or as listed for each level."""

    exponent: float | None = None
    rate: float | None = None
    alpha: tuple[float | tuple[float, ...], ...] | None = None

    def alphas(self) -> dict[str, Any]:
        if [self.exponent, self.rate, self.alpha].count(None) < 2:
            raise InputError("exponent, rate and alpha each set the alphas: give one of them")
        if self.rate is not None:
            return {"schedule": Geometric(self.rate)}
        if self.exponent is not None:
            return {"schedule": Power(self.exponent)}
        return {"alpha": None if self.alpha is None else list(self.alpha)}


class Dirichlet(Stated, frozen=True, kw_only=True):
    """The cell masses of a Dirichlet process."""

    def alphas(self) -> dict[str, Any]:
        return {"schedule": DirichletProcess()}
