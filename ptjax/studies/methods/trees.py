"""`shrink`'s default, and stated Pólya trees and Dirichlet processes."""

import time
from dataclasses import replace
from typing import Annotated, Any

import jax
import msgspec
import numpy as np
from jax import Array

from ptjax.checks import InputError, read_support
from ptjax.empirical_bayes.assumptions import Assumptions
from ptjax.empirical_bayes.driver import fit_units, require_joint_options
from ptjax.empirical_bayes.inference import Run, choose_sampler
from ptjax.empirical_bayes.on_device import shrink_kernel
from ptjax.empirical_bayes.tables import Choice, choose_tree, read_null
from ptjax.likelihoods import KINDS
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.likelihoods.normal import NormalData
from ptjax.likelihoods.selection import read_filter
from ptjax.numerics.padding import pad
from ptjax.populations.settings import Settings
from ptjax.sampling.chains import MAX_STEPS
from ptjax.studies import battery
from ptjax.studies.methods.base import Driven, Estimates, Fit, Sampled, Task
from ptjax.studies.methods.samples import estimate_from_masses
from ptjax.studies.populations import read_base
from ptjax.studies.scenarios import FAMILIES, Data, unit_columns
from ptjax.tree import DirichletProcess, Geometric, PolyaTree, Power

Depth = Annotated[int, msgspec.Meta(ge=1, le=12)]
_SCORED = ("mean", "sd", "lower", "upper")


class Shrinking(Sampled, frozen=True, kw_only=True):
    """The methods that run `shrink` on units."""

    null: float | None = None
    by_precision: bool | None = None
    num_warmup: Annotated[int, msgspec.Meta(ge=0, le=MAX_STEPS)] = Run.num_warmup

    def _driven(self, task: Task, assumed: Assumptions) -> Driven:
        """The very fit that `shrink` gives, in its default precision."""
        assumed = replace(assumed, by_precision=self.by_precision, null=self.null)
        if task.kind == "outcomes":
            require_joint_options(assumed, Run())

        def fit(seed: int, units: Any, covariates: Any = None) -> dict[str, Any]:
            run = Run("auto", self.num_chains, self.num_warmup, self.num_samples, seed)
            with jax.enable_x64(False):
                found = fit_units(units, covariates if assumed.covariates else None, assumed, run)
                table, diagnostics = found.summary(task.level), found.diagnostics
            shape = units.estimates.shape if task.kind == "outcomes" else len(units)
            estimates = {name: table[name].to_numpy().reshape(shape) for name in _SCORED}
            if self.null is not None:
                estimates |= {"null": self.null, "null_probability": table["lfdr"].to_numpy()}
            if assumed.selection is not None:
                estimates["population_mean"] = found.population_summary().at["mean", "mean"]
            draws = (
                len(found.draws) // self.num_chains
                if task.kind == "outcomes"
                else found.masses.shape[1]
            )
            figures = {"num_samples": draws, "divergences": diagnostics.divergences}
            return estimates | self.health(diagnostics.max_r_hat, diagnostics.min_ess) | figures

        def fit_battery(seed: int, data: Any) -> Estimates:
            (units, traits), started = battery.unpack(data), time.perf_counter()
            found, size = fit(seed, units), data["columns"].shape[1]
            padded = {name: pad(x, size, 0) for name, x in found.items() if np.ndim(x)}
            return found | padded | traits | {"seconds": time.perf_counter() - started}

        def fit_table(seed: int, data: Any) -> Estimates:
            units: Any
            if task.kind == "outcomes":
                units = MultivariateNormalData(data["estimates"], data["outcome_errors"])
            elif task.kind == "replicated":
                units = NormalData(data["estimates"], data["std_errors"], df=data["error_df"])
            else:
                units = KINDS[task.kind].data_class(*map(data.get, KINDS[task.kind].arguments))
            return fit(seed, units, data.get("covariates"))

        return Driven(fit_battery if task.kind == "battery" else fit_table)

    def _batched(self, task: Task, choice: Choice) -> Fit:
        steps = {"num_chains": self.num_chains, "num_warmup": self.num_warmup}
        options: dict[str, Any] = {**steps, "num_samples": self.num_draws, "level": task.level}

        def fit(key: Array, data: Data) -> Estimates:
            columns = unit_columns(task.kind, data)
            found = shrink_kernel(key, FAMILIES[task.kind], columns, choice, **options)
            estimates = {name: getattr(found, name) for name in _SCORED}
            if self.null is not None:
                estimates |= {"null": self.null, "null_probability": found.null_probability}
            return estimates | self.health(found.max_r_hat, found.min_ess)

        return fit


class Shrink(Shrinking, frozen=True, kw_only=True):
    """The default of `shrink`. `depth` is that of the tree inside each part."""

    kinds, lengths = (*FAMILIES, "replicated", "outcomes", "battery"), (0, 0)
    depth: Annotated[int, msgspec.Meta(ge=3, le=10)] = Settings.depth
    covariates: str | None = None
    empirical_null: bool = False
    support: tuple[float, float] | None = None
    selection: tuple[float, ...] | None = None
    chances: tuple[float, ...] | None = None
    two_sided: bool = False

    def bind(self, task: Task) -> Driven:
        if task.kind in FAMILIES:
            read_null(FAMILIES[task.kind], self.null)
        assumed = Assumptions(
            covariates=self.covariates,
            empirical_null=self.empirical_null,
            support=read_support(self.support),
            selection=read_filter(self.selection, self.two_sided, self.chances),
            settings=Settings(depth=self.depth),
        )
        return self._driven(task, assumed)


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

    def bind(self, task: Task) -> Fit | Driven:
        tree = PolyaTree(
            read_base(self.base),
            self.depth,
            self.concentration,
            cut_points=self.cut_points,
            **self.alphas(),
        )
        if task.kind != "sample":
            choice = choose_tree(FAMILIES[task.kind], tree, self.null)
            # HMC is tuned from the host. Gibbs needs no tuning, so whole fits can be batched.
            if self.by_precision or choose_sampler("auto", choice.prior, task.size)[0]:
                return self._driven(task, Assumptions(tree))
            return self._batched(task, choice)
        given = self.null, self.by_precision, self.num_chains, self.num_warmup
        if given != (None, None, Run.num_chains, Run.num_warmup):
            raise InputError(
                "null, by_precision, num_chains and num_warmup are for units: a sample needs none"
            )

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
