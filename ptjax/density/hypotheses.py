"""The parametric families that `goodness_of_fit` can test. Parameters θ come one set to a row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError, as_floats, require_count
from ptjax.density.observations import Observations
from ptjax.density.quadrature import NODES_PER_AXIS
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.programs import program
from ptjax.sampling.threads import map_chunks
from ptjax.tree import bases, families
from ptjax.tree.base_records import in_float64
from ptjax.tree.cells import BaseCells

MAX_PARAMETERS = 3

# The standard shape, whether it applies to log x, and whether its scale is free.
_NAMED = {
    "normal": (families.NORMAL, False, True),
    "logistic": (families.LOGISTIC, False, True),
    "cauchy": (families.CAUCHY, False, True),
    "lognormal": (families.NORMAL, True, True),
    "loglogistic": (families.LOGISTIC, True, True),
    "weibull": (families.LOG_EXPONENTIAL, True, True),
    "exponential": (families.LOG_EXPONENTIAL, True, False),
}


class Family(ABC):
    """A family with a `name`, and a `start` for its parameters."""

    name: str
    start: NDArray

    @abstractmethod
    def masses(self, edges: NDArray, parameters: NDArray) -> NDArray:
        """Each member's mass between neighbouring edges."""

    @abstractmethod
    def log_density(self, x: NDArray, parameters: NDArray) -> NDArray:
        """Each member's log density at each point, up to a term that is free of θ."""

    @abstractmethod
    def quantiles(self, parameters: NDArray, num_cells: int) -> NDArray:
        """The edges of cells of equal mass under one member."""


class NamedFamily(Family):
    """Location and log scale, measured from a first fit so that they are near 0 in any units."""

    def __init__(self, name: str, data: Observations) -> None:
        self.name = name
        self._shape, self._in_logs, free_scale = _NAMED[name]
        self.start = np.zeros(1 + free_scale)
        levels = np.linspace(0, 1, 101)[1:-1]
        points = data.quantiles(levels)
        usable = (points > 0) | (not self._in_logs)
        if np.unique(points[usable]).size < 3:
            above = " above 0" if self._in_logs else ""
            raise InputError(f"x has too few distinct values{above} to fit the {name} family")
        self._location, self._scale = self._shape.fit(self._axis(points[usable]), levels[usable])

    def masses(self, edges: NDArray, parameters: NDArray) -> NDArray:
        location, scale = self._unpack(parameters)
        return self._shape.masses((self._axis(edges) - location) / scale)

    def log_density(self, x: NDArray, parameters: NDArray) -> NDArray:
        location, scale = self._unpack(parameters)
        if self.name == "exponential":  # The one family in logs whose density at 0 is ordinary.
            x = np.where(x == 0, np.finfo(float).tiny, x)
        with np.errstate(over="ignore", invalid="ignore"):
            return self._shape.log_kernel((self._axis(x) - location) / scale) - np.log(scale)

    def quantiles(self, parameters: NDArray, num_cells: int) -> NDArray:
        location, scale = self._unpack(parameters)
        inner = location + scale * self._shape.quantile(np.arange(1, num_cells) / num_cells)
        edges = np.r_[-np.inf, inner, np.inf]
        return np.exp(edges) if self._in_logs else edges

    def _axis(self, x: NDArray) -> NDArray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(x, 0)) if self._in_logs else x

    def _unpack(self, parameters: NDArray) -> tuple[NDArray, Any]:
        location = self._location + self._scale * parameters[..., :1]
        if self.start.size == 1:
            return location, 1.0
        return location, self._scale * np.exp(parameters[..., 1:].clip(-200, 200))


class NumPyroFamily(Family):
    """A function from θ to a NumPyro distribution. Use it with 64-bit floats enabled."""

    def __init__(self, member: Partial, start: NDArray) -> None:
        bases.require_usable(member(*start))
        self.name, self.start, self._member = type(member(*start)).__name__, start, member

    def masses(self, edges: NDArray, parameters: NDArray) -> NDArray:
        return families.masses_between(*self._at(bases.tails, edges, parameters))

    def log_density(self, x: NDArray, parameters: NDArray) -> NDArray:
        return self._at(bases.log_density, x, parameters)

    def quantiles(self, parameters: NDArray, num_cells: int) -> NDArray:
        return BaseCells.at_quantiles(self._member(*parameters), num_cells).edges

    def _at(self, function: Any, x: NDArray, parameters: NDArray) -> Any:
        padded = pad(x, bucket(x.size, 257))
        apply = partial(_for_each_member, function, self._member, padded)
        values = map_chunks(apply, parameters, NODES_PER_AXIS)
        return jax.tree.map(lambda each: each[:, : x.size], values)


def read_family(family: Any, start: Sequence[float] | None, data: Observations) -> Family:
    """Check the `family` and `start` arguments of `goodness_of_fit`."""
    is_function = callable(family) and not isinstance(family, Distribution)
    if is_function != (start is not None):
        raise InputError("start goes with a family that is a function: give both or neither")
    if is_function:
        guess = as_floats("start", start).ravel()
        require_count("the number of parameters", guess.size, 1, MAX_PARAMETERS)
        return NumPyroFamily(Partial(family), guess)
    if isinstance(family, Distribution):
        return NumPyroFamily(Partial(_itself, in_float64(family)), np.zeros(0))
    if family not in list(_NAMED):
        raise InputError(f"family is {family!r}: it must be one of {', '.join(_NAMED)}")
    return NamedFamily(family, data)


def _itself(base: Distribution) -> Distribution:
    return base


@program(static_argnums=0)
def _for_each_member(function: Any, member: Partial, x: Array, parameters: Array) -> Any:
    return jax.vmap(lambda row: function(member(*row), x))(parameters)
