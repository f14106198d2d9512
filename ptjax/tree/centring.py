"""Restrictions on a tree's splits that identify an intercept."""

from enum import Enum, auto

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.tree.arguments import visible
from ptjax.tree.layout import Balanced, Layout, Unbalanced
from ptjax.tree.polya_tree import PolyaTree

_SYMMETRIC = (dist.Cauchy, dist.Laplace, dist.Logistic, dist.Normal, dist.StudentT, dist.Uniform)
_TOLERANCE = 1e-4


class Centring(Enum):
    """MEDIAN fixes the root's split at one half. MIRROR also copies the left half to the right."""

    FREE = auto()
    MEDIAN = auto()
    MIRROR = auto()


def choose(tree: PolyaTree, fix_median: bool, symmetric: bool) -> Centring:
    """The restriction that was asked for, once the tree is known to allow it."""
    if not (fix_median or symmetric):
        return Centring.FREE
    option = "symmetric" if symmetric else "fix_median"
    if tree.layout.num_splits == 1:
        raise InputError(f"{option} leaves a tree of depth 1 nothing to sample: use a deeper one")
    if visible(tree.partition.base_masses):
        below = np.asarray(tree.partition.base_masses)[: _cells_on_left(tree.layout)].sum()
        if abs(below - 0.5) > _TOLERANCE:
            raise InputError(
                f"the tree's first cut has {below:.4g} of the base below it: {option} needs it "
                "at the base's median"
            )
    if not symmetric:
        return Centring.MEDIAN
    if not (isinstance(tree.base, _SYMMETRIC) and isinstance(tree.layout, Balanced)):
        names = ", ".join(each.__name__ for each in _SYMMETRIC)
        raise InputError(
            f"symmetric cannot apply to {tree}: it needs a tree with a depth, on one of these "
            f"bases: {names}. fix_median has no such limit"
        )
    if visible(tree.partition.base_masses):
        masses = np.asarray(tree.partition.base_masses)
        if not np.allclose(masses, masses[::-1], rtol=10 * _TOLERANCE, atol=0):
            raise InputError("symmetric needs cut points that mirror each other about the centre")
    if visible(tree.alpha):
        alpha = np.asarray(tree.alpha)
        if not np.allclose(alpha, alpha[_mirror_images(tree.layout), ::-1], rtol=10 * _TOLERANCE):
            raise InputError("symmetric needs alphas that mirror each other about the centre")
    return Centring.MIRROR


def free_splits(layout: Layout, how: Centring) -> NDArray[np.int32] | slice:
    """The splits that are sampled."""
    if how is Centring.MIRROR:
        return np.flatnonzero(np.arange(layout.num_splits) < _mirror_images(layout)).astype("i4")
    return slice(1 if how is Centring.MEDIAN else 0, None)


def all_logits(free: Float[Array, "*batch free"], layout: Layout, how: Centring) -> Array:
    """The logit of every split, from those of `free_splits`."""
    if how is Centring.FREE:
        return free
    root = jnp.zeros_like(free[..., :1])
    if how is Centring.MEDIAN:
        return jnp.concatenate([root, free], axis=-1)
    left = free_splits(layout, how)
    order = np.argsort(np.r_[0, left, _mirror_images(layout)[left]]).astype("i4")
    return jnp.concatenate([root, free, -free], axis=-1)[..., order]


def free_counts(counts: Float[Array, "splits 2"], layout: Layout, how: Centring) -> Array:
    """The counts that inform each of `free_splits`."""
    if how is Centring.MIRROR:
        counts = counts + counts[_mirror_images(layout), ::-1]
    return counts[free_splits(layout, how)]


def balance_smoothing(log_masses: Float[Array, "*batch cells"], tree: PolyaTree) -> Array:
    """Move the root's split from one half to where the *smoothed* density has half on each side."""
    middle, widths = _cells_on_left(tree.layout), tree.partition.base_masses
    share = widths[middle - 1] / (widths[middle - 1] + widths[middle])
    # Smoothing carries these parts of each side's mass across the cut.
    rightward = (1 - share) * jnp.exp(log_masses[..., middle - 1 : middle]) / 2
    leftward = share * jnp.exp(log_masses[..., middle : middle + 1]) / 2
    gain = (rightward - leftward) / (1 - rightward - leftward)
    side = np.where(np.arange(widths.size) < middle, 1, -1).astype(gain.dtype)
    return log_masses + jnp.log1p(gain * jnp.broadcast_to(side, log_masses.shape))


def _cells_on_left(layout: Layout) -> int:
    if isinstance(layout, Unbalanced):
        return sum(path.startswith("0") for path in layout.cell_paths)
    return layout.num_cells // 2


def _mirror_images(layout: Layout) -> NDArray[np.int32]:
    first_of_level = 2 ** (layout.levels - 1) - 1
    return (3 * first_of_level - np.arange(layout.num_splits)).astype(np.int32)
