"""The shape of four or more outcomes: a tree that picks a pattern of effects, and then a radius.

A pattern is a line or an ellipsoid. The lines are each outcome alone, all alike, and the longest
axis of each learned ellipsoid. The ellipsoids are the learned ones, and a sphere.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.precision import AnyArray
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.cells import FixedTree
from ptjax.populations.joint.kernels import Conditioned, Group, condition_on_each
from ptjax.populations.joint.margins import Residuals
from ptjax.populations.joint.pilot import Part
from ptjax.tree.layout import Unbalanced

# The radii of a learned ellipsoid, and their alphas.
_RADII = np.array([0.2, 0.45, 0.7, 1.0, 1.3, 1.7, 2.3, 3.2])
_RADIUS_ALPHAS = np.array([0.3, 0.4, 1.0, 3.0, 1.0, 0.4, 0.2, 0.15])
_EVEN_ALPHA = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Patterns:
    """The cells are the centre, each line at each radius, and each ellipsoid at each radius.

    Attributes:
        floor: The variance of the centre in each outcome, which every line has too.
        variances: Along each line's direction.
    """

    centre: Float[AnyArray, " d"]
    floor: Float[AnyArray, " d"]
    directions: Float[AnyArray, "lines d"]
    variances: Float[AnyArray, "lines radii"]
    ellipsoids: Group

    @classmethod
    def around(
        cls,
        centre: NDArray,
        floor: NDArray,
        parts: list[Part],
        sampling_covariances: NDArray,
        rows: Residuals,
        weights: NDArray,
    ) -> "Patterns":
        """With radii that run from within the noise to what the farthest row needs.

        `sampling_covariances` are added to the parts' covariances.
        """
        size, gaps = len(centre), rows.values - rows.seen * centre[:, None]
        longest = [np.linalg.eigh(part.covariance)[1][:, -1] for part in parts]
        directions = np.vstack([np.eye(size), np.full(size, size**-0.5), *longest])
        errors = np.where(rows.seen > 0, np.einsum("jjr->jr", rows.noise), np.nan) ** 0.5
        noise = np.sqrt(directions**2 @ np.nanquantile(errors, 0.25, axis=1) ** 2)

        def radii(distances: NDArray, error: float) -> NDArray:
            # Every radius has some prior mass, so one longer than the rows need inflates the sds.
            high = max(quantiles(distances, weights, 0.998) / 2.5, 1.5 * error)
            steps = np.geomspace(max(0.5 * error, high / 100), high, len(_RADII) - 1)
            return np.append(steps, max(1.3 * high, distances.max() / 2))

        lengths = np.array([*map(radii, np.abs(directions @ gaps), noise)])
        sphere = radii(np.linalg.norm(gaps, axis=0) / size**0.5, noise[size] / 2)
        shapes = [(centre, np.eye(size), sphere), *((*part, _RADII) for part in parts)]
        centres = np.repeat([mean for mean, *_ in shapes], len(_RADII), axis=0)
        covariances = np.concatenate([sds[:, None, None] ** 2 * x for _, x, sds in shapes])
        floors = np.array([np.diag(floor), *sampling_covariances]).repeat(len(_RADII), axis=0)
        ellipsoids = Group.single(centres, covariances + floors)
        return cls(centre, floor, directions, lengths**2, ellipsoids)

    @property
    def prior(self) -> FixedTree:
        """A Dirichlet distribution at each node, as Beta splits that halve its children."""
        even, learned = [*np.full(len(_RADII), _EVEN_ALPHA)], [*_RADIUS_ALPHAS]
        lines = [(1.0, [(x, None) for x in even])] * len(self.directions)
        count = len(self.ellipsoids.centre) // len(_RADII)
        shells = [(1.0, [(x, None) for x in even])]
        shells += [(2.0, [(x, None) for x in learned])] * (count - 1)
        alphas = {}
        pending: list[Any] = [("", [(0.5, None), (1.0, lines), (2.0, shells)])]
        for path, children in pending:
            while children is not None and len(children) == 1:
                children = children[0][1]
            if children is not None:
                halves = children[: len(children) // 2], children[len(children) // 2 :]
                alphas[path] = [sum(alpha for alpha, _ in half) for half in halves]
                pending += zip((path + "0", path + "1"), halves, strict=True)
        layout = Unbalanced.from_paths(alphas)
        return FixedTree(layout, np.array([alphas[path] for path in layout.paths]))  # type: ignore[arg-type]

    def kernels(self) -> Group:
        """Every cell's, written out."""
        outer = self.directions[:, None, :, None] * self.directions[:, None, None]
        lines = np.concatenate([0 * outer[0], *(self.variances[..., None, None] * outer)])
        own = Group.single(np.tile(self.centre, (len(lines), 1)), lines + np.diag(self.floor))
        return Group(*map(np.concatenate, zip(own, self.ellipsoids, strict=True)))

    def condition(self, rows: Residuals) -> Conditioned:
        """A line changes the centre's covariance by rank one, so it needs no inverse of its own."""
        at_centre, slopes, precision = Group.single(self.centre, jnp.diag(self.floor)).solve(rows)
        floor, directions = self.floor[:, None], self.directions
        means = self.centre[:, None] + floor * slopes
        variances = floor - floor**2 * jnp.diagonal(precision).T
        turned = jnp.tensordot(directions, precision, 1)
        levers = (directions[..., None] - floor[None] * turned)[:, None]
        pulls, information = directions @ slopes, jnp.einsum("lj,ljr->lr", directions, turned)
        widening = 1 + self.variances[..., None] * information[:, None]
        along = self.variances[..., None] / widening
        lines = Conditioned(
            at_centre[None, None] + (along * pulls[:, None] ** 2 - jnp.log(widening)) / 2,
            means[None, None] + levers * (along * pulls[:, None])[:, :, None],
            variances[None, None] + levers**2 * along[:, :, None],
        )

        def joined(centre: Array, line: Array, shell: Array) -> Any:
            return jnp.concatenate([centre[None], lax.collapse(line, 0, 2), shell])

        shells = condition_on_each(self.ellipsoids, rows)
        return Conditioned(*map(joined, (at_centre, means, variances), lines, shells))
