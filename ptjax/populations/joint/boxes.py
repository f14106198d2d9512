"""The shape of two or three outcomes: a few parts, each a tree on boxes under a linear map."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.matrices import times, whiten
from ptjax.numerics.precision import AnyArray
from ptjax.numerics.products import times_constant
from ptjax.populations.parts import inverse_softplus, share_alphas
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import logit_moments
from ptjax.tree.beta import log_logit_density
from ptjax.tree.layout import Unbalanced, path_matrix, signed

# By the number of outcomes: the boxes along each axis and their width in normal scores, for a part
# that is alone and for one of several.
GRIDS = {2: ((8, 0.75), (6, 0.9)), 3: ((5, 1.05), (4, 1.2))}


class Placed(NamedTuple):
    """The box at a point z of a part's grid lies at drift + origin + map · z."""

    drift: Float[Any, " d"]
    origins: Float[Any, "d parts"]
    maps: Float[Any, "d d parts"]


class KernelGrid(NamedTuple):
    """A part's boxes, in the order of its tree's cells.

    Attributes:
        paths: Ones where a box lies under a branch, (branches, boxes).
        shape_terms: Smooth functions of the boxes, by which the base may depart from a normal.
    """

    points: Float[NDArray, "boxes d"]
    sd: float
    paths: NDArray
    levels: NDArray
    shape_terms: Float[NDArray, "shape_terms boxes"]


@cache
def box_grid(size: int, is_alone: bool, settings: Settings) -> KernelGrid:
    """The tree halves the axes in turn, until each box is one step wide."""
    (count, spacing), splits, boxes = GRIDS[size][not is_alone], [], {}
    pending = [("", [np.arange(count)] * size, 0)]
    for path, ranges, turn in pending:
        if not (axes := [k % size for k in range(turn, turn + size) if len(ranges[k % size]) > 1]):
            boxes[path] = np.concatenate(ranges)
            continue
        splits.append(path)
        for side, half in zip("01", np.array_split(ranges[axes[0]], 2), strict=True):
            pending.append(
                (path + side, [*ranges[: axes[0]], half, *ranges[axes[0] + 1 :]], axes[0] + 1)
            )
    layout = Unbalanced.from_paths(splits)
    points = spacing * (np.array([boxes[path] for path in layout.cell_paths]) - (count - 1) / 2)
    # Hermite and Laguerre polynomials, made to grow no faster than a normal's log density.
    squares = np.vstack([np.sum(points**2, axis=1) - size - 2, points.T**2 - 3])
    skews = points.T * (points.T**2 - 3) / np.hypot(2, points.T)
    shape_terms = np.vstack([-np.hypot(1, squares / 2), skews / 2])
    return KernelGrid(
        points, settings.box_overlap * spacing, path_matrix(layout), layout.levels, shape_terms
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Boxes:
    """The top splits choose a part, whose hyperparameters are its own mean, sds and correlations.

    Many units fix those closely, so its boxes are mapped to have them whatever the splits do.

    Attributes:
        anchors, widths, shares: Each part's mean, widths and share in the pilot fit.
        resolutions: The sds below which the data cannot tell a part from a point. They only shape
            the sampler's coordinates.
    """

    settings: Settings
    anchors: Float[AnyArray, "parts d"]
    widths: Float[AnyArray, "parts d"]
    shares: Float[AnyArray, " parts"]
    resolutions: Float[AnyArray, "parts d"]

    @property
    def grid(self) -> KernelGrid:
        return box_grid(self.anchors.shape[1], len(self.anchors) == 1, self.settings)

    @property
    def size(self) -> int:
        """The number of the sampler's coordinates."""
        return len(self.anchors) * (sum(self._lengths) + 1)

    @property
    def _lengths(self) -> list[int]:
        """Of a part's splits, shape_terms, means, sds and partial correlations."""
        size, grid = self.anchors.shape[1], self.grid
        return [len(grid.levels), len(grid.shape_terms), size, size, size * (size - 1) // 2]

    def constrain(self, position: Array) -> tuple[Float[Array, "parts boxes"], Placed, Array]:
        """The masses, the places of the boxes, and the log prior density.

        The position holds the score of log c, the splits that choose a part, and then each part's.
        """
        settings, grid, count = self.settings, self.grid, len(self.anchors)
        score, choices, own = jnp.split(position, [1, count])
        splits, shape_terms, means, sds, partials = jnp.split(
            own.reshape(count, -1), np.cumsum(self._lengths[:-1]), axis=1
        )
        log_c = settings.log_concentration_at(score)
        inside, log_prior = _masses(splits, self._alphas(log_c[0], shape_terms), grid.paths)
        shares = jnp.ones_like(self.shares)
        if count > 1:
            paths = path_matrix(_choice_of(count))
            shares, more = _masses(choices[None], self._choice_alphas()[None], paths)
            shares, log_prior = shares[0], log_prior + more
        moves, scales = self.widths * means, self.resolutions * jax.nn.softplus(sds)
        root, log_uniform = _correlation_root(partials.T, len(self.anchors.T))
        squares = (means / settings.location_sd) ** 2 + (
            scales / settings.scale_sd / self.widths
        ) ** 2
        log_prior += log_uniform + jnp.sum(jax.nn.log_sigmoid(sds) - squares / 2)
        log_prior -= (jnp.sum(shape_terms**2) + score[0] ** 2) / 2
        drift = self.shares @ moves
        middles, whitening = self._standardising(inside)
        maps = times(scales.T[:, None] * root, whitening)
        origins = (self.anchors + moves - drift[None]).T - times(maps, middles[:, None])[:, 0]
        return shares[:, None] * inside, Placed(drift, origins, maps), log_prior

    def start(
        self, counts: NDArray, totals: NDArray, covariances: NDArray
    ) -> tuple[NDArray, NDArray]:
        """The pilot's position and rough posterior sds. `totals` have the noise added."""
        (count, size), grid = self.anchors.shape, self.grid
        widths, errors = np.sqrt(np.einsum("pjj->pj", totals)), (counts[:, None] + 1) ** -0.5
        covariances = covariances + self.resolutions[:, None] ** 2 * np.eye(size)
        sds = np.sqrt(np.einsum("pjj->pj", covariances))
        root = np.linalg.cholesky(covariances / sds[:, None] / sds[..., None])
        left, below = (
            np.cumsum(root[..., ::-1] ** 2, axis=2)[..., ::-1] ** 0.5,
            np.tril_indices(size, -1),
        )
        partials = root[:, *below] / left[:, *below]
        blur = (widths / sds)[:, below[0]] * (widths / sds)[:, below[1]]
        normal = np.exp(-np.sum(grid.points**2, axis=1) / 2)
        # Noise hides most of what the counts would say about the splits inside a part.
        seen = 0.1 * np.outer(
            counts, (grid.paths @ normal).reshape(-1, 2).sum(axis=1) / normal.sum()
        )
        prior = 2 * np.exp(self.settings.log_concentration[0]) * grid.levels**self.settings.exponent
        own = [
            (0 * seen, (1 + seen / prior) ** -0.5),
            (
                np.zeros((count, len(grid.shape_terms))),
                np.tile(np.minimum(10 * errors, 0.7), len(grid.shape_terms)),
            ),
            (0 * widths, errors * widths / self.widths),
            (
                inverse_softplus(sds / self.resolutions),
                0.7 * errors * widths**2 / sds / self.resolutions,
            ),
            (np.arctanh(partials), np.minimum(errors * blur, 0.7)),
        ]
        choices = np.zeros((2, 0))
        if count > 1:
            alphas, paths = self._choice_alphas(), path_matrix(_choice_of(count))
            (centre, spread), after = map(
                logit_moments, (alphas, alphas + (paths @ counts).reshape(-1, 2))
            )
            choices = np.array([after[0] - centre, after[1]]) / spread
        centre, spreads = np.hstack(
            [[[0], [0.5]], choices, np.concatenate(own, axis=2).reshape(2, -1)]
        )
        return centre, spreads

    def _choice_alphas(self) -> Any:
        paths = path_matrix(_choice_of(len(self.shares))).astype(self.shares.dtype)
        totals, parts = (x.reshape(-1, 2) for x in (paths @ self.shares, paths.sum(axis=1)))
        return share_alphas(totals, parts, self.settings)

    def _alphas(self, log_c: Array, shape_terms: Array) -> Float[Array, "parts splits 2"]:
        """2 · c · level^exponent · G(child | parent), for a base G that is a bent normal."""
        settings, grid, size = self.settings, self.grid, self.anchors.shape[1]
        kurtoses, skews = jnp.split(shape_terms, [size + 1], axis=1)
        kurtoses *= settings.bend_size * jnp.sqrt(1 + kurtoses**2)
        # Both are limited, since a heavier tail would pile the mass up at the grid's edge.
        kurtoses = (jax.nn.softplus(2 * kurtoses + float(np.log(np.e - 1))) - 1) / 2
        amounts = jnp.hstack([kurtoses, jnp.tanh(settings.bend_size * skews)])
        normal = -np.sum(grid.points**2, axis=1, dtype=shape_terms.dtype)[None] / 2
        base = jax.nn.softmax(normal + times_constant(amounts, grid.shape_terms), axis=1)
        branches = times_constant(base + settings.least_box_mass, grid.paths.T).reshape(
            len(base), -1, 2
        )
        totals = (2.0 * grid.levels**settings.exponent).astype(shape_terms.dtype)[None, :, None]
        shares = branches / (branches[..., :1] + branches[..., 1:])
        return jnp.exp(log_c) * totals * shares + 1

    def _standardising(self, masses: Array) -> tuple[Array, Array]:
        """Each part's mean on its grid, and the map that gives it unit covariance."""
        grid, size = self.grid, self.anchors.shape[1]
        squares = grid.points[:, :, None] * grid.points[:, None] + grid.sd**2 * np.eye(size)
        middles = times_constant(masses, grid.points).T
        spreads = times_constant(masses, squares.reshape(len(squares), -1)).T.reshape(
            size, size, -1
        )
        spreads -= middles[:, None] * middles[None]
        identity = np.eye(size, dtype=masses.dtype)[..., None] + 0 * spreads
        return middles, jnp.array(whiten(spreads, identity)[0])


@cache
def _choice_of(count: int) -> Unbalanced:
    return Unbalanced.from_paths("1" * part for part in range(count - 1))


def _masses(standard: Array, alphas: Any, paths: NDArray) -> tuple[Array, Array]:
    """The masses of trees whose splits have these standardised logits, and their log density."""
    centre, spread = (x.T for x in logit_moments(jnp.asarray(alphas)))
    log_shares = jax.nn.log_sigmoid(signed(centre + spread * standard)).reshape(len(standard), -1)
    densities = log_logit_density(spread * standard, alphas[..., 0], alphas[..., 1])
    return jnp.exp(times_constant(log_shares, paths)), jnp.sum(densities + jnp.log(spread))


def _correlation_root(partials: Float[Array, "pairs parts"], size: int) -> tuple[Array, Array]:
    """Cholesky factors from Fisher's z of partial correlations, and the log density of those z
    when every correlation matrix is equally likely (Lewandowski, Kurowicka and Joe)."""
    zero, pairs, rows, log_density = (
        0 * partials[0],
        iter(partials),
        [],
        jnp.zeros((), partials.dtype),
    )
    for i in range(size):
        left, row = 1 + zero, []
        for j in range(i):
            log_cosh = jnp.logaddexp(z := next(pairs), -z) - float(np.log(2))
            row.append(left * jnp.tanh(z))
            left, log_density = left * jnp.exp(-log_cosh), log_density - (size - j) * log_cosh.sum()
        rows.append(jnp.stack([*row, left, *[zero] * (size - 1 - i)]))
    return jnp.stack(rows), log_density
