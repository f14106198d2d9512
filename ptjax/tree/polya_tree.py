"""The Pólya tree: a prior over distributions that is updated by counting."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.numerics.indexing import sum_segments
from ptjax.numerics.programs import program
from ptjax.numerics.variates import beta_logits
from ptjax.tree import arguments, bases
from ptjax.tree.beta import branch_sum, shares, split_log_evidence
from ptjax.tree.layout import Balanced, Layout
from ptjax.tree.measure import RandomMeasure
from ptjax.tree.partition import Partition
from ptjax.tree.schedules import Power, Schedule

Values = ArrayLike | Sequence[float]

_VANISHING_CONCENTRATION = 1e-20
_POINTS_IN_CACHE = 2**20


@jax.tree_util.register_pytree_with_keys_class
class PolyaTree:
    """A Pólya tree of finite depth, centred on a base distribution G (Lavine 1994, section 1).

    Each node passes a share Y ~ Beta(alpha_left, alpha_right) of its mass to its left child, all
    independently. Inside a cell of the last level, mass lies as it does under G. By default a child
    at level m has alpha = 2 · c · m² · G(child | parent), which is c · m² on base quantiles.

    A tree is an immutable pytree, and its methods work under `jit`, `vmap` and `grad`. A bad value
    raises `InputError`, or gives NaN where it is traced and so cannot be seen.

    Args:
        base: A continuous, scalar NumPyro distribution with a CDF.
        depth: The number of levels, at most 20. The default is 8, or what `cut_points` implies.
        concentration: c, by default 1. Larger values hold the draws closer to the base.
        schedule: How alphas grow: `Power` (the default), `Geometric` or `DirichletProcess`.
        cut_points: The 2^depth - 1 inner edges, in order, in place of base quantiles.
            A repeated point makes a degenerate split.
        alpha: Explicit alphas, in place of `concentration` and `schedule`: an array
            (2^depth - 1, 2) of left and right alphas, level by level, or a list whose m-th entry
            is one number or 2^m numbers.

    Attributes:
        alpha: The left and right alpha of each split, (splits, 2).
        partition: The cells, and the base restricted to each.
        layout: The shape of the tree.
        concentration, schedule: As given, or None if the alphas were explicit.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=8, concentration=1.0)
    >>> print(tree.update([0.1, 0.2]).cdf(0.5))
    0.75
    """

    _FIELDS = ("alpha", "partition", "layout", "concentration", "schedule")

    alpha: Float[Array, "splits 2"]
    partition: Partition
    layout: Layout
    concentration: Array | None
    schedule: Schedule | None

    def __init__(
        self,
        base: Distribution,
        depth: int | None = None,
        concentration: ArrayLike | None = None,
        *,
        schedule: Schedule | None = None,
        cut_points: Values | None = None,
        alpha: ArrayLike | Sequence[Any] | None = None,
    ) -> None:
        bases.require_usable(base)
        layout = Balanced(arguments.read_depth(depth, cut_points, alpha))
        if cut_points is None:
            partition = Partition.at_quantiles(base, layout.num_cells)
        else:
            partition = Partition.at_edges(
                base, arguments.read_cut_points(cut_points, base, layout)
            )
        if alpha is None:
            schedule = Power() if schedule is None else schedule
            concentration = arguments.read_concentration(concentration, schedule)
            values = _scheduled_alpha(layout, partition, schedule, concentration)
        elif concentration is None and schedule is None:
            values = arguments.read_alpha(alpha, layout)
        else:
            raise InputError("alpha replaces concentration and schedule: give one or the other")
        arguments.require_alpha(values, layout, partition)
        vars(self).update(
            zip(self._FIELDS, (values, partition, layout, concentration, schedule), strict=True)
        )

    @classmethod
    def from_splits(
        cls,
        support: tuple[float, float],
        splits: Mapping[str, tuple[float, float, float]],
        base: Distribution | None = None,
    ) -> "PolyaTree":
        """A tree of any shape, from the splits that you can state (Lavine's Definition 2).

        Args:
            support: The lowest and highest value; either may be infinite.
            splits: For each path, (cut point, alpha left, alpha right). The root's path is "",
                and its children's are "0" (left) and "1" (right). At most 4,096 splits.
            base: How mass lies inside a cell. The default is uniform, so predictive methods on an
                unbounded support need one.

        >>> import ptjax
        >>> tree = ptjax.PolyaTree.from_splits((0, 4), {"": (1, 20, 60), "1": (2, 30, 30)})
        >>> print(tree.cdf(2.0))
        0.625
        """
        layout, edges, alpha = arguments.read_splits(support, splits, base)
        if base is None and all(abs(end) < float("inf") for end in support):
            base = dist.Uniform(*np.asarray(support, edges.dtype))
        partition = Partition.at_edges(base, edges)
        arguments.require_alpha(alpha, layout, partition)
        return cls.from_parts(alpha, partition, layout)

    @classmethod
    def from_parts(cls, alpha: Array, partition: Partition, layout: Layout) -> "PolyaTree":
        """Assemble a tree from its attributes, with no checks."""
        return cls.tree_unflatten(None, (alpha, partition, layout, None, None))

    @property
    def base(self) -> Distribution:
        """The distribution that sets how mass lies inside a cell."""
        return self.partition.base

    @property
    def edges(self) -> Float[Array, " cells+1"]:
        """The ends of the cells, from left to right."""
        return self.partition.edges

    @property
    def depth(self) -> int:
        """The level of the deepest cell."""
        return int(self.layout.levels[-1])

    @property
    def base_shares(self) -> Float[Array, "splits 2"]:
        """G(child | parent) for each branch."""
        return shares(self.layout.branch_totals(self.partition.base_masses))

    @property
    @jax.jit
    def proper_alpha(self) -> Float[Array, "splits 2"]:
        """`alpha`, where a split with both alphas 0 is read as the limit c → 0.

        Such a split sends all its mass one way, chosen with the base's odds.
        """
        unset = branch_sum(self.alpha)[..., None] == 0
        return jnp.where(unset, _VANISHING_CONCENTRATION * self.base_shares, self.alpha)

    @property
    @jax.jit
    def predictive(self) -> RandomMeasure:
        """The distribution of the next point, E[P]."""
        mean = shares(self.proper_alpha)
        log_mean = jnp.where(mean == 0, -jnp.inf, jnp.log(jnp.where(mean == 0, 1, mean)))
        return RandomMeasure(self.partition, self.layout.along_paths(log_mean))

    def count(self, x: Values, weights: Values | None = None) -> Float[Array, " cells"]:
        """The number of points, or their total weight, in each cell."""
        return _count(self.partition, *arguments.read_points(x, weights, self.edges))

    def update(self, x: Values, weights: Values | None = None) -> "PolyaTree":
        """The posterior given points `x`: each adds its weight to every alpha on its path."""
        return _add_counts(self, self.count(x, weights))

    def update_cells(self, counts: Values | Mapping[str, ArrayLike]) -> "PolyaTree":
        """The posterior given points that are known only by the cell that they fell in.

        Args:
            counts: A count for each cell of the last level, or a mapping from the path of a cell
                at any level to its count. Nothing below that cell changes.

        >>> import numpyro.distributions as dist, ptjax
        >>> print(ptjax.PolyaTree(dist.Normal()).update_cells({"0": 2}).cdf(0.0))
        0.75
        """
        if not isinstance(counts, Mapping):
            return _add_counts(
                self, arguments.read_counts("counts", counts, (self.layout.num_cells,))
            )
        alpha = self.alpha
        for path, count in counts.items():
            splits, sides = (jnp.array(each, int) for each in self.layout.branches_to(path))
            alpha = alpha.at[splits, sides].add(
                arguments.read_counts(f"counts[{path!r}]", count, ())
            )
        return self.with_alpha(alpha)

    def with_alpha(self, alpha: Float[Array, "splits 2"]) -> "PolyaTree":
        """The same tree with other alphas."""
        return self.tree_unflatten(None, (alpha, *(getattr(self, f) for f in self._FIELDS[1:])))

    def log_prob(self, x: ArrayLike) -> Array:
        """The predictive log density at each point on its own. Its sum is not `log_evidence`."""
        return self.predictive.log_prob(jnp.asarray(x))

    def cdf(self, x: ArrayLike) -> Array:
        """The predictive CDF."""
        return self.predictive.cdf(jnp.asarray(x))

    def icdf(self, q: ArrayLike) -> Array:
        """The predictive quantile function."""
        return self.predictive.icdf(jnp.asarray(q))

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from the predictive distribution."""
        return self.predictive.sample(key, tuple(shape))

    def sample_measures(self, key: Array, shape: tuple[int, ...] = ()) -> RandomMeasure:
        """Independent random distributions P, as one `RandomMeasure` of batch shape `shape`."""
        arguments.require_draws(tuple(shape), self.layout)
        return _sample_measures(self, key, tuple(shape))

    def log_evidence(self, x: Values, weights: Values | None = None) -> Float[Array, ""]:
        """The joint log density of the points, log E[∏ p(xᵢ)^wᵢ], with P integrated out.

        It is Σ wᵢ log g(xᵢ) plus, for each split with counts n and base shares s,
        log B(alpha + n) - log B(alpha) - n · log s. A point outside the support gives -inf.

        >>> import numpyro.distributions as dist, ptjax
        >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=1)
        >>> print(f"{tree.log_evidence([0.1, 0.2]):.4f}")  # log(4 / 3)
        0.2877
        """
        return _log_evidence(self, *arguments.read_points(x, weights, None))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return [(jax.tree_util.GetAttrKey(f), getattr(self, f)) for f in self._FIELDS], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Sequence[Any]) -> "PolyaTree":
        tree = object.__new__(cls)
        vars(tree).update(zip(cls._FIELDS, children, strict=True))
        return tree

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a PolyaTree is immutable: its methods return new trees")

    def __repr__(self) -> str:
        base = self.partition.stated_base
        name = None if base is None else type(base).__name__
        return f"PolyaTree(base={name}, depth={self.depth}, cells={self.layout.num_cells})"


def require_tree(tree: object, name: str = "tree") -> None:
    """Require one tree, not a batch of them."""
    if not isinstance(tree, PolyaTree):
        raise InputError(
            f"{name} is a {type(tree).__name__}: it must be a ptjax.PolyaTree, like "
            "PolyaTree(dist.Normal(), depth=5)"
        )
    if jnp.ndim(tree.alpha) != 2:
        raise InputError(
            f"{name} is batched, with alphas of shape {jnp.shape(tree.alpha)}: give one tree"
        )


@jax.jit
def _scheduled_alpha(
    layout: Layout, partition: Partition, schedule: Schedule, concentration: Array
) -> Array:
    masses = layout.branch_totals(partition.base_masses)
    total = schedule.total(jnp.asarray(layout.levels, masses.dtype), branch_sum(masses))
    return jnp.where(concentration >= 0, concentration, jnp.nan) * total[:, None] * shares(masses)


@jax.jit
def _count(partition: Partition, x: Array, weights: Array | None) -> Array:
    x, edges = x.ravel(), partition.edges
    usable = (x >= edges[0]) & (x <= edges[-1]) & jnp.isfinite(x)
    if weights is not None:
        weights = weights.ravel()
        usable = (usable & (weights > 0)) | (weights == 0)
    # The search passes over its points once a level, so it takes as many as fit in the cache.
    cells = jax.lax.map(partition.locate, x, batch_size=_POINTS_IN_CACHE)
    size = edges.size - 1
    counts = (
        jnp.bincount(cells, length=size) if weights is None else sum_segments(weights, cells, size)
    )
    return jnp.where(jnp.all(usable), counts.astype(edges.dtype), jnp.nan)


@jax.jit
def _add_counts(tree: PolyaTree, counts: Array) -> PolyaTree:
    return tree.with_alpha(tree.alpha + tree.layout.branch_totals(counts))


@jax.jit(static_argnums=2)
def _sample_measures(tree: PolyaTree, key: Array, shape: tuple[int, ...]) -> RandomMeasure:
    logits = beta_logits(key, jnp.broadcast_to(tree.proper_alpha, (*shape, *tree.alpha.shape)))
    return RandomMeasure(tree.partition, tree.layout.log_masses(logits))


@jax.jit
def _log_evidence(tree: PolyaTree, x: Array, weights: Array | None) -> Array:
    log_density = bases.log_density(tree.base, x)
    if weights is not None:
        log_density = weights * jnp.where(weights == 0, 0, log_density)
    under_base = jnp.sum(log_density)
    counts = tree.layout.branch_totals(_count(tree.partition, x, weights))
    log_ratio = jnp.sum(split_log_evidence(tree.proper_alpha, counts, tree.base_shares))
    return jnp.where(under_base == -jnp.inf, -jnp.inf, under_base + log_ratio)


@program
def proper_alpha(tree: PolyaTree) -> Array:
    """The property, for drivers, which run nothing operation by operation."""
    return tree.proper_alpha
