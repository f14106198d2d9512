"""The default shape: a few g-and-h parts, each divided into kernels by a tree."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.precision import AnyArray
from ptjax.numerics.products import times_constant
from ptjax.populations.part_base import g_and_h, standard_cells
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Constrained, Kernels, Shape, logit_moments
from ptjax.tree.beta import log_logit_density
from ptjax.tree.layout import Layout, Unbalanced, WithAtom, path_matrix

_LEAST_PARTS = 2
# A logit that leaves padding a negligible mass, whose square float32 can still hold.
_SURELY_LEFT = 20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parts(Shape):
    """The default. The top splits choose a part, and each part has a tree on a g-and-h base.

    The hyperparameters are log c, then each part's location, its scale, its skew and its tail.

    Attributes:
        anchors, widths, shares: Each part's location, width and share in the pilot fit. A part
            whose share is 0 is padding: it gets no mass, and its coordinates must not move.
        leans: How far each part takes the skew of a conjugate prior: 1 for a rate, 0 for a mean.
        room: How far a heavy tail may move a part's last cell.
        resolutions: The scale below which the data cannot tell a part from a point. It only shapes
            the sampler's coordinates.
        null_alpha: The Beta prior of an atom's share, or None if there is no atom.
    """

    settings: Settings
    anchors: Float[AnyArray, " parts"]
    widths: Float[AnyArray, " parts"]
    shares: Float[AnyArray, " parts"]
    leans: Float[AnyArray, " parts"]
    room: Any
    resolutions: Float[AnyArray, " parts"]
    null_alpha: Float[AnyArray, "2"] | None

    @property
    def layout(self) -> Layout:
        tree = _tree(len(self.anchors), self.settings)[0]
        return tree if self.null_alpha is None else WithAtom(tree)

    @property
    def num_hyper(self) -> int:
        return 1 + 4 * len(self.anchors)

    def read(self, hyper: Any) -> tuple[Any, ...]:
        """log c (...), and the locations, scales, skews and tails (..., parts)."""
        size = len(self.anchors)
        return hyper[..., 0], *(hyper[..., 1 + k * size : 1 + (k + 1) * size] for k in range(4))

    @property
    def num_parts(self) -> int:
        return len(self.anchors)

    def padded(self) -> tuple["Parts", NDArray]:
        count, size = self.num_parts, bucket(self.num_parts, _LEAST_PARTS)
        by_part = ("anchors", "widths", "leans", "resolutions")
        padded = replace(
            self,
            shares=pad(self.shares, size, 0),
            **{name: pad(getattr(self, name), size) for name in by_part},
        )
        # The last part's tree hangs one level lower, under a split that always turns to it.
        last, atoms = "1" * (count - 1), int(self.null_alpha is not None)
        tree, paths = _tree(size, self.settings)[0], _tree(count, self.settings)[0].paths
        if size > count:
            paths = tuple(last + "0" + x[len(last) :] if x.startswith(last) else x for x in paths)
        splits = [*range(atoms), *(atoms + tree.paths.index(path) for path in paths)]
        hyper = np.append(0, 1 + size * np.arange(4)[:, None] + np.arange(count))
        return padded, np.append(splits, padded.layout.num_splits + hyper)

    def on_real_cells(self, function: Callable[[int], Array]) -> Array:
        cells = self.num_parts << self.settings.depth
        if self.num_parts != _LEAST_PARTS:
            return function(cells)
        # Most tables have one part or two, so it pays to have both in one program.
        return lax.cond(self.shares[-1] > 0, lambda: function(cells), lambda: function(cells // 2))

    def alpha(self, hyper: Any) -> Any:
        xp, growing = hyper.__array_namespace__(), _tree(self.num_parts, self.settings)[1]
        totals, parts = self._under_branches(self.shares), self._under_branches(self.shares > 0)
        fixed = xp.where(growing == 0, share_alphas(totals, parts, self.settings), 0)
        alpha = fixed.astype(hyper.dtype) + xp.exp(hyper[0]) * growing.astype(hyper.dtype)
        return alpha if self.null_alpha is None else xp.concat([self.null_alpha[None], alpha])

    def kernels(self, hyper: Any) -> Kernels:
        scores, _, sd = standard_cells(self.settings.depth, self.settings)
        location, scale, skew, tail = (x[..., None] for x in self.read(hyper)[1:])
        z, leans = (
            x.astype(hyper.dtype).reshape((1,) * (hyper.ndim - 1) + x.shape)
            for x in (scores[None], self.leans[:, None])
        )
        values, slopes = g_and_h(z, scale, skew, tail, leans, self.room, self.settings)
        return Kernels(location + scale * values, scale * sd * slopes)

    def drift(self, hyper: Any) -> Any:
        return (
            self.read(hyper)[1] - self.anchors.reshape((1,) * (hyper.ndim - 1) + (-1,))
        ) @ self.shares

    def constrain(self, position: Array) -> Constrained:
        """The coordinates hold each part's mean and sd in place of its base's location and scale.

        Many units fix those two closely, whatever the splits do.
        """
        settings = self.settings
        standard, free = jnp.split(position, [self.layout.num_splits])
        concentration_score, means, sds, skews, tails = self.read(free)
        log_c = settings.log_concentration_at(concentration_score)
        alpha = self.alpha(log_c[None])
        centre, spread = logit_moments(alpha)
        left, right = self._under_branches(self.shares > 0).T > 0
        if self.null_alpha is not None:
            left, right = (jnp.append(True, x) for x in (left, right))
        logits = jnp.where(right, centre + spread * standard, _SURELY_LEFT * left)
        shift, stretch = self._moments(masses := self.masses(logits))
        scale = self.resolutions * jax.nn.softplus(sds) / stretch
        offset = self.widths * means - scale * shift
        squares = (
            (offset / (settings.location_sd * self.widths)) ** 2
            + (scale / (settings.scale_sd * self.widths)) ** 2
            + skews**2
            + tails**2
        )
        log_density = (
            jnp.sum(log_logit_density(spread * standard, *alpha.T) + jnp.log(spread), where=right)
            + jnp.sum(jax.nn.log_sigmoid(sds) - jnp.log(stretch) - squares / 2)
            + settings.overdispersion * jnp.sum(jnp.log1p((self.leans * scale) ** 2))
            - concentration_score**2 / 2
        )
        hyper = [log_c[None], self.anchors + offset, scale, skews, tails]
        return Constrained(logits, jnp.concatenate(hyper), log_density, masses)

    def with_logits(self, position: Array, logits: Array) -> Array:
        hyper = self.constrain(position)[1]
        concentration_score, _, _, *form = self.read(position[logits.size :])
        location, scale = self.read(hyper)[1:3]
        centre, spread = logit_moments(self.alpha(hyper))
        shift, stretch = self._moments(self.masses(logits))
        means = (location - self.anchors + scale * shift) / self.widths
        sds = inverse_softplus(scale * stretch / self.resolutions)
        free = [concentration_score[None], means, sds, *form]
        return jnp.concatenate([(logits - centre) / spread, *free])

    def start(
        self, counts: NDArray, widths: NDArray, scales: NDArray, *form: NDArray
    ) -> tuple[NDArray, NDArray]:
        """The pilot's position and rough posterior sds. `counts` are of any atom and each part."""
        alpha = self.alpha(np.array([self.settings.log_concentration[0]]))
        centre, spread = logit_moments(alpha)
        atoms, size = len(counts) - len(scales), len(scales)
        masses = standard_cells(self.settings.depth, self.settings)[1]
        cells = np.append(counts[:atoms], np.outer(counts[atoms:], masses))
        totals = (path_matrix(self.layout) @ cells).reshape(-1, 2)
        # Noise hides most of what the counts would say about the splits inside a part.
        inside = np.append(np.zeros(atoms), _tree(size, self.settings)[1][:, 0]) > 0
        seen = logit_moments(alpha + totals * np.where(inside, 0.1, 1)[:, None])
        errors, scales = 1 / np.sqrt(counts[atoms:] + 1), np.maximum(scales, self.resolutions)
        sds = np.minimum(errors * widths**2 / scales / self.resolutions, 1e9)
        free = [np.zeros(1 + size), inverse_softplus(scales / self.resolutions), *form]
        return (
            np.concatenate([np.where(inside, 0, (seen[0] - centre) / spread), *free]),
            np.concatenate(
                [
                    seen[1] / spread,
                    [0.5],
                    errors * widths / self.widths,
                    0.7 * sds,
                    *[np.minimum(10 * errors, 1)] * 2,
                ]
            ),
        )

    def _under_branches(self, by_part: Any) -> Any:
        """The sum over the parts under each branch, (splits, 2). Within a part it is a fraction."""
        paths, size = path_matrix(_tree(self.num_parts, self.settings)[0]), self.num_parts
        fractions = paths.reshape(-1, 2, size, 2**self.settings.depth).mean(axis=-1)
        return fractions @ by_part.astype(self.shares.dtype)

    def _moments(self, masses: Array) -> tuple[Array, Array]:
        """The mean and the sd of the normal score in each part."""
        scores, _, sd = standard_cells(self.settings.depth, self.settings)
        inside = masses[self.null_alpha is not None :].reshape(-1, len(scores))
        total, first, second = times_constant(inside, np.vander(scores, 3, increasing=True)).T
        return first / total, jnp.sqrt(second / total - (first / total) ** 2 + sd**2)


def share_alphas(totals: Any, parts: Any, settings: Settings) -> Any:
    """Of the splits that choose a part, from the pilot's shares and the parts under each branch.

    The shares are uniform on the simplex. But a small part must not grow into a copy of a large
    one, where the posterior is stiff.
    """
    xp = totals.__array_namespace__()
    held = totals.sum(axis=1, keepdims=True) / xp.where(parts > 0, totals, 1)[:, ::-1]
    return xp.maximum(parts, held / settings.share_growth).clip(min=1)


def inverse_softplus(x: Any) -> Any:
    xp = x.__array_namespace__()
    return x + xp.log(-xp.expm1(-x))


@cache
def _tree(num_parts: int, settings: Settings) -> tuple[Unbalanced, NDArray]:
    """The layout, and the alphas (splits, 2) that c multiplies: 0 at splits that choose a part."""
    roots = ["1" * part + "0" * (part < num_parts - 1) for part in range(num_parts)]
    masses = standard_cells(settings.depth, settings)[1]
    growing = {"1" * part: np.zeros(2) for part in range(num_parts - 1)}
    for level in range(settings.depth):
        branches = masses.reshape(2**level, 2, -1).sum(axis=-1)
        alphas = 2 * (level + 1) ** settings.exponent * branches / branches.sum(axis=1)[:, None]
        for turns, alpha in zip(product("01", repeat=level), alphas, strict=True):
            growing |= {root + "".join(turns): alpha for root in roots}
    layout = Unbalanced.from_paths(growing)
    return layout, np.array([growing[path] for path in layout.paths])
