"""The features that the errors' spread and shape may follow."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from ptjax.numerics.precision import AnyArray

_FENCE = 2  # In interquartile ranges, beyond the quartiles.
_LARGEST_FEATURE = 3


class SpreadTerms(NamedTuple):
    """Columns, clipped to `lowest` and `highest`, and their squares, centred and decorrelated.

    Bounded features keep a wild covariate, a rare category or an extrapolation from getting a wild
    spread. A constant column gives features of zeros. `is_group` marks two-valued columns, whose
    squares are zeros too. A square is of the distance from the mean, in ranges.
    """

    lowest: Float[AnyArray, " columns"]
    highest: Float[AnyArray, " columns"]
    centres: Float[AnyArray, " features"]
    whitening: Float[AnyArray, "features features"]
    is_group: Bool[AnyArray, " columns"]

    @classmethod
    def of(
        cls, columns: Float[Array, "rows columns"], present: Bool[Array, " rows"]
    ) -> "SpreadTerms":
        count, used = jnp.sum(present), present[:, None]
        ordered = jnp.sort(jnp.where(used, columns, jnp.inf), axis=0)
        least, first, third, most = ordered[(count - 1) * jnp.array([0, 1, 3, 4]) // 4]
        fence = jnp.where(third > first, _FENCE * (third - first), jnp.inf)
        lowest, highest = jnp.maximum(least, first - fence), jnp.minimum(most, third + fence)
        at_an_end = (columns == least[None]) | (columns == most[None])
        is_group, varies = jnp.all(at_an_end, 0, where=used), most > least
        clipped = jnp.clip(columns, lowest[None], highest[None])
        raw = _with_squares(clipped, jnp.mean(clipped, axis=0, where=used), highest - lowest)
        centres = jnp.mean(raw, axis=0, where=used)
        centred = jnp.where(used & jnp.append(varies, ~is_group)[None], raw - centres[None], 0)
        norms = jnp.linalg.norm(centred, axis=0)
        inverse = jnp.where(norms > 0, 1 / norms, 0)
        values, vectors = jnp.linalg.eigh(inverse[:, None] * (centred.T @ centred) * inverse[None])
        # The symmetric root leaves each feature as near as can be to its own column.
        roots = jnp.where(values > 1e-5, jnp.sqrt(count / values), 0)
        whitening = inverse[:, None] * (vectors * roots[None] @ vectors.T)
        largest = jnp.max(jnp.abs(centred @ whitening), axis=0)
        whitening /= jnp.maximum(largest / _LARGEST_FEATURE, 1)[None]
        return cls(lowest, highest, centres, whitening, is_group & varies)

    @property
    def group_freedom(self) -> Float[Array, " features"]:
        """As in Welch's test, a few groups are not presumed to be alike. Many are pooled."""
        groups = self.is_group.astype(self.centres.dtype)
        return jnp.append(groups / jnp.maximum(jnp.sum(groups), 1) ** 2, 0 * groups)

    def features(
        self, columns: Float[AnyArray, "rows columns"]
    ) -> Float[AnyArray, "rows features"]:
        clipped = columns.clip(self.lowest[None], self.highest[None])
        raw = _with_squares(clipped, self.centres[: len(self.lowest)], self.highest - self.lowest)
        return (raw - self.centres[None]) @ self.whitening


def _with_squares(columns: AnyArray, means: AnyArray, ranges: AnyArray) -> AnyArray:
    xp = columns.__array_namespace__()
    squares = ((columns - means[None]) / xp.where(ranges > 0, ranges, 1)[None]) ** 2
    return xp.concat([columns, squares], axis=1)
