"""Values on which many responses pile, such as zeros among costs.

A continuous error distribution could explain a pile only by a flat line through it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Piles(NamedTuple):
    """A response is one of `values`, with these `shares`, whatever its row. Otherwise it is the
    regression's, held between `floor` and `ceiling`, which moves no median between them."""

    floor: float = -np.inf
    ceiling: float = np.inf
    values: NDArray = np.zeros(0)
    shares: NDArray = np.zeros(0)

    @classmethod
    def of(cls, points: NDArray, piled: NDArray) -> "Piles":
        """From a number for each response, and whether it is on a pile."""
        values, counts = np.unique(points[piled], return_counts=True)
        floor = points.min() if points.min() in values else -np.inf
        ceiling = points.max() if points.max() in values else np.inf
        inner = (floor < values) & (values < ceiling)
        return cls(float(floor), float(ceiling), values[inner], counts[inner] / len(points))

    @property
    def rest(self) -> float:
        """The share of the responses that follow the regression."""
        return 1 - float(self.shares.sum())

    def holds(self, y: NDArray) -> NDArray:
        return np.isin(y, [self.floor, *self.values, self.ceiling])

    def opened(self, lower: NDArray, upper: NDArray, piled: NDArray) -> tuple[NDArray, NDArray]:
        """The ends of the regression's response: beyond a floor or ceiling it could be anything."""
        return (
            np.where(piled & (lower <= self.floor), -np.inf, lower),
            np.where(piled & (upper >= self.ceiling), np.inf, upper),
        )

    def share_between(self, lower: NDArray, upper: NDArray) -> NDArray:
        return ((lower[:, None] <= self.values) & (self.values <= upper[:, None])) @ self.shares

    def pdf(self, y: NDArray, density: NDArray) -> NDArray:
        """The density between the piles, from the regression's own."""
        return self.rest * density * (self.floor <= y) * (y <= self.ceiling)

    def cdf(self, y: NDArray, below: NDArray) -> NDArray:
        held = np.where(y < self.floor, 0, np.where(y < self.ceiling, below, 1))
        return self.rest * held + self.share_between(np.full_like(y, -np.inf), y)

    def levels(self, probabilities: NDArray) -> NDArray:
        """The regression's levels that `quantiles` needs: one for each stretch between values."""
        return (probabilities[:, None] - np.r_[0, np.cumsum(self.shares)]) / self.rest

    def quantiles(self, at_levels: NDArray) -> NDArray:
        """From the regression's quantiles at `levels`, (..., probabilities, stretches)."""
        least = np.maximum(at_levels, np.r_[-np.inf, self.values]).min(axis=-1)
        return least.clip(self.floor, self.ceiling)

    def __str__(self) -> str:
        ends = ((self.floor, "or less"), (self.ceiling, "or more"))
        lines = [
            f"Responses pile on {x:g}, which counts as {x:g} {way}."
            for x, way in ends
            if np.isfinite(x)
        ]
        for value, share in zip(self.values, self.shares, strict=True):
            lines.append(
                f"{share:.0%} of the responses are {value:g}. The terms describe the others."
            )
        return "\n".join(lines)
