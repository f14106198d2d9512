"""What a family of likelihoods provides. A family is static, and its rows are columns beside it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.likelihoods.curves import Curves, Tabulated
from ptjax.likelihoods.support import Support
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.sampling.threads import map_chunks

if TYPE_CHECKING:
    from ptjax.likelihoods.data import UnitData

# One array for each column, either all NumPy or all JAX. The outcome comes first.
Columns = tuple[Any, ...]

# By the name that a saved fit gives.
FAMILIES: dict[str, Callable[..., "Likelihood"]] = {}


class Likelihood(ABC):
    """A family of likelihoods p(row | θ). Decorate a subclass with `family`.

    Only `log_prob` and `approximate` are required. The rest make it faster or able to do more.

    Attributes:
        name: What messages call it; by default, the name of its class.
        smooth: Whether it is smooth in the columns, so that near rows can stand for each other.
        precision_name: What the precision is called in messages; None if rows have none.
        estimated_precision: Whether the precision may have been computed from the outcome.
        normal_on_link: Whether it is exactly the normal curve that `approximate` describes.
    """

    support: Support
    name: ClassVar[str]
    smooth: ClassVar[bool] = True
    precision_name: ClassVar[str | None] = None
    estimated_precision: ClassVar[bool] = False
    normal_on_link: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @property
    def measured(self) -> "Likelihood":
        """The family without any further bounds on θ."""
        return self

    def adopt(self, data: "UnitData") -> "UnitData":
        """New rows, with what this family has learned about the fitted ones or been told."""
        return data

    @abstractmethod
    def log_prob(self, theta: Array, row: Columns) -> Array:
        """log p(row | θ) for one row of scalars, at an array of θ."""

    @abstractmethod
    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        """The rough centre and width of each likelihood on the link scale.

        A width of 0 marks an exact observation; infinity or NaN, a row that says nothing.
        """

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        """`log_prob` at values on the link scale."""
        return self.log_prob(self.support.from_link(x), row)

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        """The rows' `Curves`, with offsets in this `unit`, and the log of the factor left out."""
        return Tabulated.of(self, rows, unit)

    def blurred(self, rows: Columns, widths: NDArray) -> Columns:
        """The rows with each exact observation given this width on the link scale."""
        return rows[0], np.where(rows[1] == 0, widths, rows[1]), *rows[2:]

    def log_precision(self, rows: Columns) -> NDArray:
        """The log of a precision that is fixed by design, in the manner of 1 / standard error."""
        return -np.log(self.approximate(rows)[1])

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        """Outcomes for units with values θ, and the designs of `rows` of the same shape."""
        raise InputError("ptjax cannot simulate from your own likelihood: use sample_new_units")

    def pooled(self, rows: Columns, others: Columns) -> Columns | None:
        """Rows whose likelihoods are proportional to the products of these, if there are such."""
        return None

    def to_columns(self, *arguments: Any) -> Columns:
        """The columns, from the outcome and the design as users give them."""
        return arguments

    def to_arguments(self, rows: Columns) -> Columns:
        """The inverse of `to_columns`."""
        return rows

    def outcome_range(self, rows: Columns) -> tuple[Any, Any] | None:
        """The least and the greatest outcome if it is a count, or None."""
        return None

    def overdispersion(self, rows: Columns) -> float:
        """The squared coefficient of variation that a typical count has beyond its sampling's."""
        return 0.0

    def shape_coordinates(self, rows: Columns) -> Columns:
        """Whatever else shapes the likelihood, on a scale where a change of 1 is large."""
        return ()

    def raw_estimates(self, rows: Columns) -> NDArray:
        """Each unit's estimate from its own data alone."""
        return rows[0]


def precision_weighted(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """The centre and the width of the product of two normal curves."""
    share = 1 / (1 + (second[1] / first[1]) ** 2)
    return first[0] + share * (second[0] - first[0]), second[1] * share**0.5


def log_likelihoods(family: Likelihood, theta: NDArray, rows: Columns) -> NDArray:
    """log p(row | θ) at each row's own θ, in float64 on the host."""
    with full_precision():
        return map_chunks(lambda chunk: _log_probs(family, *chunk), (theta, rows), 1024)


@program
def _log_probs(family: Likelihood, theta: Array, rows: Columns) -> Array:
    return jax.vmap(family.log_prob)(theta, rows)


@dataclass_transform(frozen_default=True)
def family[Family: Likelihood](cls: type[Family]) -> type[Family]:
    """Make a `Likelihood` a frozen dataclass, static under `jit`, that can be saved by name."""
    FAMILIES[cls.__name__] = jax.tree_util.register_static(dataclass(frozen=True)(cls))
    return cls


@dataclass_transform(frozen_default=True)
def family_with_arrays[Family: Likelihood](cls: type[Family]) -> type[Family]:
    """`family`, for one whose fields are traced: arrays that were learned, or other families."""
    made = dataclass(frozen=True, eq=False)(cls)
    FAMILIES[cls.__name__] = jax.tree_util.register_dataclass(made)
    return cls


def is_exact(centre: Any, width: Any) -> Any:
    """Whether a likelihood's width, from `approximate`, is lost in the rounding of its centre."""
    return width <= 1e3 * np.finfo(centre.dtype).eps * abs(centre)
