"""Scenarios: how a replicate's true values and its data are drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta, defstruct

from ptjax.checks import InputError
from ptjax.configs import Section
from ptjax.likelihoods import KINDS
from ptjax.numerics.streams import subkey
from ptjax.studies import battery
from ptjax.studies.populations import Population, read_population
from ptjax.tree import bases

MAX_SIZE, MAX_POINTS = 10**7, 256

Data = dict[str, Array]
Simulate = Callable[[Array], tuple[Array, Any]]
Size = Annotated[int, Meta(ge=2, le=MAX_SIZE)]
Points = Annotated[tuple[float, ...], Meta(min_length=1, max_length=MAX_POINTS)]

# The built-in methods know a kind of data by its keys. For units they are the argument names of
# NormalData and its kin.
DATA_KEYS = {name: kind.arguments for name, kind in KINDS.items()}
DATA_KEYS |= {"sample": ("x",), "regression": ("x", "y"), "battery": battery.DATA_KEYS}
DATA_KEYS |= {"replicated": ("estimates", "std_errors", "error_df")}
DATA_KEYS |= {"outcomes": ("estimates", "outcome_errors")}
FAMILIES = {name: kind.data_class.likelihood for name, kind in KINDS.items()}


def unit_columns(kind: str, data: Data) -> tuple[Array, ...]:
    """Units' data as the columns of their family. A scalar design is shared by all."""
    arguments = jnp.broadcast_arrays(*(jnp.asarray(data[x], float) for x in DATA_KEYS[kind]))
    return FAMILIES[kind].to_columns(*arguments)


@dataclass(frozen=True)
class Estimand:
    """What a sample is used to estimate: the mean, or the CDF or the density at some points."""

    name: str
    at: tuple[float, ...] = ()

    def of(self, distribution: Any) -> Array:
        """Its values for one NumPyro distribution."""
        if self.name == "mean":
            return jnp.reshape(distribution.mean, 1)
        at = jnp.array(self.at)
        return distribution.cdf(at) if self.name == "cdf" else jnp.exp(distribution.log_prob(at))


@dataclass(frozen=True)
class Scenario:
    """A simulation, and what the methods may know about it.

    Attributes:
        simulate: From a key to the true values and the data.
        targets: Names for the true values, if each is to be scored alone as well.
    """

    simulate: Simulate
    population: Population | None = None
    estimand: Estimand | None = None
    targets: tuple[str, ...] = ()


class Design(Section, frozen=True, kw_only=True):
    """The keys of a scenario's table that shape its data."""

    population: str
    size: Size
    fixed_shares: bool = False

    def build(self) -> Scenario:
        raise NotImplementedError

    def _draw(self, key: Array, population: Population) -> Array:
        return population.sample(key, self.size, self.fixed_shares)


class Units(Design, frozen=True, kw_only=True):
    """Each unit has a value from the population, and one noisy outcome."""

    kind: ClassVar[str]

    def build(self) -> Scenario:
        population = read_population("population", self.population)
        (low, high), allowed = population.support, FAMILIES[self.kind].support.ends
        if low < allowed[0] or high > allowed[1]:
            raise InputError(
                f"population is {self.population!r}, which reaches from {low:g} to {high:g}: "
                f"{self.kind} data need values from {allowed[0]:g} to {allowed[1]:g}"
            )
        family, names = FAMILIES[self.kind], DATA_KEYS[self.kind]
        designs = [read_positive(name, getattr(self, name)) for name in names[1:]]

        def simulate(key: Array) -> tuple[Array, Data]:
            values = self._draw(subkey(key, 0), population)
            design = [x.sample(subkey(key, 1 + 2 * k), self.size) for k, x in enumerate(designs)]
            rows = family.to_columns(jnp.zeros(self.size), *design)
            outcomes = family.sample(subkey(key, 2), values, rows).astype(float)
            return values, dict(zip(names, (outcomes, *design), strict=True))

        return Scenario(simulate, population)


def read_positive(name: str, text: float | str) -> Population:
    """The distribution of a column of the design."""
    design = read_population(name, text)
    if design.support[0] < 0 or any(value == 0 for _, value in design.atoms):
        raise InputError(f"{name} is {text!r}: it must always be positive")
    if name == "trials" and not (design.is_whole and design.support[0] >= 1):
        raise InputError(f'trials is {text!r}: use counts from 1, as "DiscreteUniform(5, 50)"')
    return design


def _units_of(kind: str) -> Any:
    """`Units` with a key for each column of the design: a number, or a distribution."""
    names, defaults = KINDS[kind].arguments[1:], KINDS[kind].defaults
    keys: list[Any] = [(name, (int if name == "trials" else float) | str) for name in names]
    keys[: len(defaults)] = [(*key, default) for key, default in zip(keys, defaults, strict=False)]
    return defstruct(
        kind, keys, bases=(Units,), namespace={"kind": kind}, frozen=True, kw_only=True
    )


class Battery(Section, frozen=True, kw_only=True):
    """Tables of `least_size` to `size` units, whose every other trait is drawn too."""

    least_size: Annotated[int, Meta(ge=5)] = 5
    size: Size = 20_000

    def build(self) -> Scenario:
        if self.least_size > self.size:
            raise InputError(f"least_size is {self.least_size}: it cannot be more than size")
        return Scenario(lambda key: battery.simulate(key, self.least_size, self.size))


class Sample(Design, frozen=True, kw_only=True):
    """Exact draws from the population."""

    estimate: Literal["mean", "cdf", "density"] = "mean"
    at: Points | None = None

    def build(self) -> Scenario:
        population, name = read_population("population", self.population), self.estimate
        if (self.at is None) != (name == "mean"):
            raise InputError('at lists the points for estimate = "cdf" or "density", and only them')
        if self.at is None:
            truth = np.array([population.mean])
        else:
            for _, part in population.non_atoms:
                bases.require_usable(part)
            curve = population.cdf if name == "cdf" else population.density
            truth = np.asarray(curve(jnp.array(self.at)))
        if not np.isfinite(truth).all() or (name == "density" and population.atoms):
            raise InputError(f"estimate is {name!r}, but {self.population} has no finite {name}")
        return Scenario(
            lambda key: (jnp.asarray(truth), {"x": self._draw(key, population)}),
            population,
            Estimand(name, self.at or ()),
            tuple(f"at {point:.12g}" for point in self.at or ()),
        )


class Regression(Design, frozen=True, kw_only=True):
    """y = x · slopes + an error from the population. The slopes are to be estimated."""

    slopes: Points
    covariates: str = "Normal(0, 1)"

    def build(self) -> Scenario:
        errors = read_population("population", self.population)
        covariates, count = read_population("covariates", self.covariates), len(self.slopes)
        if not all(map(math.isfinite, self.slopes)):
            raise InputError(f"slopes is {list(self.slopes)}: they must be finite")
        if self.size < count + 3:
            raise InputError(f"size is {self.size}: {count} slopes need at least {count + 3} rows")

        def simulate(key: Array) -> tuple[Array, Data]:
            for_x, for_errors = subkey(key, 0), subkey(key, 1)
            x = covariates.sample(for_x, self.size * count).reshape(self.size, count)
            slopes = jnp.array(self.slopes)
            return slopes, {"x": x, "y": x @ slopes + self._draw(for_errors, errors)}

        return Scenario(simulate, errors, targets=tuple(f"x{i + 1}" for i in range(count)))


DESIGNS: dict[str, Any] = {kind: _units_of(kind) for kind in KINDS}
DESIGNS |= {"sample": Sample, "regression": Regression, "battery": Battery}
