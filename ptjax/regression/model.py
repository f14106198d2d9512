"""A regression in the user's own terms: the function r(X, β), the covariates and the prior on β."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.tree.base_records import in_float64

Shape = tuple[int, ...]


def linear_function(design: Array, beta: Array) -> Array:
    return design @ beta


@dataclass(frozen=True)
class MissingCode:
    """Stands in for a function that a file could not hold, and says so when it is called."""

    keyword: str

    def __call__(self, *_: Any) -> NoReturn:
        raise InputError(f"this needs your code: use ptjax.load(path, {self.keyword}=...)")


def split_into(flat: Array, shapes: list[Shape]) -> list[Array]:
    """Cut a vector into arrays of these shapes."""
    stops = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    pieces = jnp.split(flat, stops[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """How a vector of coefficients makes β: one array, or a dict of them if there are `names`."""

    names: tuple[str, ...] | None
    shapes: tuple[Shape, ...]

    @property
    def terms(self) -> list[str]:
        return [
            f"{name}[{', '.join(map(str, index))}]" if shape else name
            for name, shape in zip(self.names or ("beta",), self.shapes, strict=True)
            for index in np.ndindex(shape)
        ]

    def unpack(self, coefficients: Float[Array, " terms"]) -> Any:
        parts = split_into(coefficients, list(self.shapes))
        return parts[0] if self.names is None else dict(zip(self.names, parts, strict=True))


class NormalPrior(NamedTuple):
    """whitening · (β - mean) ~ N(0, I). Unlike a covariance, this holds at any condition number."""

    mean: Float[Array, " terms"]
    whitening: Float[Array, "terms terms"]

    def log_prob(self, coefficients: Array) -> Array:
        return -jnp.sum((self.whitening @ (coefficients - self.mean)) ** 2) / 2


class StatedPrior(NamedTuple):
    """Independent NumPyro distributions, one for each array in β."""

    parts: tuple[Distribution, ...]

    def log_prob(self, coefficients: Array) -> Array:
        values = split_into(coefficients, [part.shape() for part in self.parts])
        with jax.numpy_rank_promotion("allow"):  # NumPyro relies on it.
            logs = [
                jnp.where(part.support(value), part.log_prob(value), -jnp.inf).sum()
                for part, value in zip(self.parts, values, strict=True)
            ]
        return jnp.sum(jnp.stack(logs))


def read_prior(prior: Any) -> tuple[StatedPrior, Packing]:
    """Check a distribution, or a mapping from names to distributions."""
    named = isinstance(prior, Mapping)
    parts = tuple(prior.values()) if named else (prior,)
    if not parts or not all(isinstance(x, Distribution) and not x.is_discrete for x in parts):
        raise InputError(
            f"prior is {prior!r}: it must be a continuous NumPyro distribution, or a dict of them"
        )
    if named and not all(isinstance(name, str) for name in prior):
        raise InputError(f"prior has the keys {list(prior)}: they must be names")
    packing = Packing(tuple(prior) if named else None, tuple(part.shape() for part in parts))
    return StatedPrior(in_float64(parts)), packing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """A `Regression` whose coordinates are the coefficients themselves.

    Attributes:
        x: The design matrix, or the user's covariates: any arrays with a row on their first axis.
        prior: None in a loaded fit that was not given it again.
        reference: For a function of the user's, the coefficients whose fitted values the errors'
            spread follows. Without them it follows the columns of `x`.
    """

    function: Callable[[Any, Any], Array] = field(metadata={"static": True})
    packing: Packing
    x: Any
    prior: NormalPrior | StatedPrior | None
    reference: Any = None

    def beta(self, coefficients: Array) -> Any:
        return self.packing.unpack(coefficients)

    def fitted(self, coefficients: Array) -> Float[Array, " rows"]:
        values = jnp.asarray(self.function(self.x, self.beta(coefficients)), coefficients.dtype)
        shape = (count_rows(self.x),)
        if values.shape not in ((), shape):
            raise InputError(
                f"function gave an array of shape {values.shape}: it must give one number for "
                f"each row, {shape}"
            )
        return jnp.broadcast_to(values, shape)

    def log_prior(self, coefficients: Array) -> Array:
        if self.prior is None:
            raise InputError("this needs your prior: use ptjax.load(path, prior=...)")
        return self.prior.log_prob(coefficients)


def count_rows(x: Any) -> int:
    return len(jax.tree.leaves(x)[0])


def take_rows(x: Any, index: Any) -> Any:
    return jax.tree.map(lambda column: column[index], x)
