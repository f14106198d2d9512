"""Two independent observations of each unit."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood, log_likelihoods, precision_weighted
from ptjax.likelihoods.curves import Curves


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Repeated(Likelihood):
    """The `first` family has the first `split` columns, and the unit's precision is the first's."""

    first: Likelihood
    second: Likelihood
    split: int = field(metadata={"static": True})
    smooth = False

    def __post_init__(self) -> None:
        vars(self).update(
            support=self.first.support, estimated_precision=self.first.estimated_precision
        )

    def log_prob(self, theta: Array, row: Columns) -> Array:
        one, other = self._parted(row)
        return self.first.log_prob(theta, one) + self.second.log_prob(theta, other)

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        one, other = self._parted(row)
        return self.first.log_prob_at_link(x, one) + self.second.log_prob_at_link(x, other)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        if (pooled := self._pooled(rows)) is not None:
            return self.first.approximate(pooled)
        one, other = self._parted(rows)
        return precision_weighted(self.first.approximate(one), self.second.approximate(other))

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        if (pooled := self._pooled(rows)) is None:
            return super().curves(rows, unit)
        # The two likelihoods differ by a factor that is the same at every θ.
        curves, log_unit = self.first.curves(pooled, unit)
        theta = self.support.from_link(np.asarray(self.approximate(rows)[0]))
        factor = log_likelihoods(self, theta, rows) - log_likelihoods(self.first, theta, pooled)
        return curves, log_unit + factor

    def log_precision(self, rows: Columns) -> NDArray:
        return self.first.log_precision(rows[: self.split])

    def _parted(self, rows: Columns) -> tuple[Columns, Columns]:
        return rows[: self.split], rows[self.split :]

    def _pooled(self, rows: Columns) -> Columns | None:
        return self.first.pooled(*self._parted(rows)) if self.first == self.second else None
