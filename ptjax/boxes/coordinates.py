"""Standard units for each column, and the linear maps after which trees cut the axes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.boxes.points import Points, column_title
from ptjax.checks import InputError
from ptjax.numerics.quantiles import quantiles

_LINEAR_REACH = 8.0
_NORMAL_DECILE_RANGE = 2.563
_LEAST_VARIANCE = 1e-12  # Along any direction, as a share of the most.


class Units(NamedTuple):
    """y = (x - centre) / scale up to 8 scales out, and logarithmic beyond, which tames outliers.

    Each column is mapped on its own, so marginals and conditionals carry over.
    """

    centre: NDArray
    scale: NDArray

    @classmethod
    def of(cls, rows: NDArray, weights: NDArray) -> "Units":
        low, centre, high = np.transpose([quantiles(x, weights, [0.1, 0.5, 0.9]) for x in rows.T])
        spread = np.average(abs(rows - centre), axis=0, weights=weights)
        return cls(centre, np.where(high > low, (high - low) / _NORMAL_DECILE_RANGE, spread))

    def select(self, axes: tuple[int, ...]) -> "Units":
        return Units(self.centre[list(axes)], self.scale[list(axes)])

    def standardise(self, x: NDArray) -> NDArray:
        z = (x - self.centre) / self.scale
        return z.clip(-_LINEAR_REACH, _LINEAR_REACH) * (1 + self._log_excess(z))

    def log_jacobian(self, x: NDArray) -> NDArray:
        """log |dy/dx|, summed over the last axis."""
        return -(self._log_excess((x - self.centre) / self.scale) + np.log(self.scale)).sum(axis=-1)

    def restore(self, y: NDArray) -> NDArray:
        with np.errstate(over="ignore"):
            growth = np.exp(np.maximum(abs(y) / _LINEAR_REACH - 1, 0))
            return self.centre + self.scale * y.clip(-_LINEAR_REACH, _LINEAR_REACH) * growth

    @staticmethod
    def _log_excess(z: NDArray) -> NDArray:
        return np.log(np.maximum(abs(z) / _LINEAR_REACH, 1))


def whitening(rows: NDArray, weights: NDArray) -> NDArray:
    """The symmetric matrix that gives rows in standard units a covariance of I, outliers aside."""
    inner = rows.clip(-_LINEAR_REACH, _LINEAR_REACH)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(inner.T, aweights=weights, ddof=0)))
    return directions / np.sqrt(variances.clip(min=_LEAST_VARIANCE)) @ directions.T


def rotation(dimensions: int, rng: np.random.Generator) -> NDArray:
    """A uniformly random orthogonal matrix."""
    q, r = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))
    return q * np.sign(np.diagonal(r))


def require_volume(points: Points) -> None:
    """Points on a line or a plane have no density."""
    (count, dimensions), titles = points.rows.shape, [*map(column_title, points.columns)]
    if count <= dimensions:
        raise InputError(
            f"x has {count} distinct point{'s' * (count != 1)}: a density in {dimensions} "
            f"dimensions needs at least {dimensions + 1}. The shape must be (points, dimensions)"
        )
    for title, values in zip(titles, points.rows.T, strict=True):
        if values.min() == values.max():
            raise InputError(f"{title} is constant, at {values[0]:g}: leave that column out")
    units = Units.of(points.rows, np.ones(count))
    z = (points.rows - units.centre) / units.scale
    # In homogeneous coordinates a row can be rescaled, so that no outlier hides the rest.
    z = np.c_[z, np.ones(count)] / np.maximum(abs(z).max(axis=1, keepdims=True), 1)
    variances, directions = np.linalg.eigh(z.T @ z)
    if variances[0] < _LEAST_VARIANCE * variances[-1]:
        tied = [x for x, part in zip(titles, directions[:-1, 0], strict=True) if abs(part) > 1e-4]
        raise InputError(
            f"{' and '.join(tied)} are collinear, so the points have no density in {dimensions} "
            "dimensions: leave one of those columns out"
        )
