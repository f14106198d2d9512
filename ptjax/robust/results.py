"""What the drivers return."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import as_probabilities
from ptjax.results.printing import with_error
from ptjax.results.storage import save_record

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 2e-6


@dataclass(frozen=True, eq=False)
class Estimate[Value: (float, NDArray)]:
    """A range over a class of priors. After an update it is the range given the cell counts.

    Attributes:
        lower, upper: The bounds, which may be infinite.
        lower_se, upper_se: Their Monte Carlo standard errors; 0 for a bound that is exact.
        log_shape_probability: The log of the probability that the tree's masses allow the shape.
        log_shape_probability_se: Its standard error.
        shape, mode, method: As asked for.
        sampler: "rejection", "importance", or "exact" where nothing had to be drawn.
        num_samples: The number of draws made, rejected ones included.
        effective_samples: The number of equally weighted draws that they are worth.
    """

    lower: Value
    upper: Value
    lower_se: Value
    upper_se: Value
    log_shape_probability: float
    log_shape_probability_se: float
    shape: str
    mode: float | None
    method: str
    sampler: str
    num_samples: int
    effective_samples: float

    @property
    def shape_probability(self) -> float:
        return math.exp(self.log_shape_probability)

    @property
    def shape_probability_se(self) -> float:
        return self.shape_probability * self.log_shape_probability_se

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file that `ptjax.load` reads."""
        save_record(path, "bounds", self)

    def _table(self, name: str, labels: Any) -> "pd.DataFrame":
        import pandas as pd

        columns = {x: getattr(self, x) for x in QuantileBounds._fields}
        return pd.DataFrame(columns, pd.Index(labels, name=name))

    def notes(self) -> str:
        """What the bounds range over, and how they were found."""
        start = f"{self.method.capitalize()} bounds given the cell counts, over all "
        if self.sampler == "exact":
            return f"{start}densities. They are exact."
        mode = "" if self.mode is None else f" with mode {self.mode:g}"
        chance = with_error(self.shape_probability, self.shape_probability_se)
        if self.shape_probability < 1e-3:
            chance = f"exp({with_error(self.log_shape_probability, self.log_shape_probability_se)})"
        return (
            f"{start}{self.shape} densities{mode}.\nThe shape has probability {chance}. "
            f"{self.sampler.capitalize()} sampling made {self.num_samples:,} draws, "
            f"worth {self.effective_samples:,.0f}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Bounds(Estimate[float]):
    """The range of one expectation. `quantity` names it; see `Estimate` for the rest."""

    quantity: str

    def summary(self) -> "pd.DataFrame":
        """One row: `lower` and `upper`, and their Monte Carlo standard errors."""
        return self._table("quantity", [self.quantity])

    def plot(self, ax: Any = None) -> Any:
        """Draw the range, and return the matplotlib figure."""
        from ptjax.robust.plots import plot_range

        return plot_range((self.lower, self.upper), self.quantity, ax)

    def __repr__(self) -> str:
        lower, upper = with_error(self.lower, self.lower_se), with_error(self.upper, self.upper_se)
        return f"{self.quantity} is from {lower} to {upper}.\n{self.notes()}"


class QuantileBounds(NamedTuple):
    """The range of predictive quantiles, and the Monte Carlo standard errors of its ends."""

    lower: NDArray
    upper: NDArray
    lower_se: NDArray
    upper_se: NDArray


@dataclass(frozen=True, eq=False, repr=False)
class Envelope(Estimate[NDArray]):
    """The range of the predictive CDF at each point of `grid`; see `Estimate` for the rest.

    Each point's range is sharp on its own. No one prior need follow a whole curve.
    """

    grid: NDArray
    support: tuple[float, float]

    def summary(self) -> "pd.DataFrame":
        """A row for each grid point: `lower` and `upper`, and their Monte Carlo standard errors."""
        return self._table("x", self.grid)

    def quantile(self, probabilities: ArrayLike) -> QuantileBounds:
        """The range of the predictive quantiles: the curves, joined by lines and inverted.

        Where a curve does not cross the probability within the grid, the bound is the nearest
        point that is sure to hold: an end of the grid, or of the support.
        """
        levels = as_probabilities("probabilities", probabilities)
        # A curve can be flat at a stated probability. Densities are positive, so the inner end of
        # the flat stretch is the bound, whichever way rounding falls.
        inward = _ROUNDING * np.minimum(levels, 1 - levels)
        beyond = (self.support[0], self.grid[-1]), (self.grid[0], self.support[1])
        lower, lower_se = self._invert(self.upper, self.upper_se, levels + inward, beyond[0])
        upper, upper_se = self._invert(self.lower, self.lower_se, levels - inward, beyond[1])
        return QuantileBounds(
            np.minimum(lower, upper), np.maximum(lower, upper), lower_se, upper_se
        )

    def _invert(
        self, curve: NDArray, error: NDArray, levels: NDArray, beyond: tuple[float, float]
    ) -> tuple[NDArray, NDArray]:
        early, middle, late = (
            np.interp(levels, np.maximum.accumulate(curve + way * error), self.grid, *beyond)
            for way in (1, 0, -1)
        )
        with np.errstate(invalid="ignore"):
            return middle, np.where(late == early, 0, late - early) / 2

    def plot(self, ax: Any = None) -> Any:
        """Draw the envelope, and return the matplotlib figure."""
        from ptjax.robust.plots import plot_envelope

        return plot_envelope(self.grid, self.lower, self.upper, self.support, ax)

    def __repr__(self) -> str:
        return f"The predictive CDF's range at {len(self.grid)} points.\n{self.notes()}"
