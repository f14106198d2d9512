"""How far two samples' quantiles differ, by fractional order statistics (Hutson 1999, 2002)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from ptjax.density.observations import Observations

_NODES = (np.arange(200) + 0.5) / 200


class RankedSample(NamedTuple):
    """A sample of `size` values as a curve from rank, between 1 and `size`, to value."""

    ranks: NDArray
    points: NDArray
    size: float

    @classmethod
    def of(cls, data: Observations) -> "RankedSample":
        """The curve is flat across an atom, and climbs across a rounding interval."""
        points = np.union1d(data.landmarks(), data.atoms[0])
        before, through = data.below(points), data.below(np.nextafter(points, np.inf))
        inset = np.minimum((through - before) / 2, 0.5)
        ranks = np.column_stack([before + inset, through - inset]).ravel() + 0.5
        return cls(np.maximum.accumulate(ranks), np.repeat(points, 2), data.total)

    def quantile_nodes(self, probability: float) -> NDArray:
        """Equally likely values of the population's quantile.

        Its rank is (n + 1) U for U ~ Beta((n + 1) p, (n + 1) (1 - p)). The tails are exponential.
        """
        end = self.size + 1
        rank = end * betaincinv(end * probability, end * (1 - probability), _NODES)
        lowest, highest = np.diff(self.value([[1, 2], [end - 2, end - 1]]))
        below, above = (np.log(np.clip(each, 1e-12, 1)) for each in (rank, end - rank))
        return self.value(rank) + lowest * below - highest * above

    def value(self, rank: NDArray | list) -> NDArray:
        return np.interp(rank, self.ranks, self.points)


def quantile_difference(
    first: RankedSample, second: RankedSample, probability: float, ends: NDArray
) -> list[float]:
    """Each sample's quantile, then the mean, sd and `ends` quantiles of second less first."""
    nodes = first.quantile_nodes(probability), second.quantile_nodes(probability)
    if min(first.size, second.size) < 2:  # One value says nothing of the error.
        return [nodes[0].mean(), nodes[1].mean(), np.diff(np.mean(nodes, 1))[0], *[np.nan] * 3]
    differences = np.subtract.outer(*nodes[::-1])
    moments = differences.mean(), differences.std()
    return [nodes[0].mean(), nodes[1].mean(), *moments, *np.quantile(differences, ends)]
