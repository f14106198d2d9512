"""The distribution of ε: a Pólya tree whose cells are normal kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.precision import AnyArray
from ptjax.numerics.products import times_constant
from ptjax.tree.beta import log_logit_density
from ptjax.tree.layout import Layout, path_matrix, signed


class Kernels(NamedTuple):
    """The mean and the sd of each cell's kernel, (..., parts, cells in a part)."""

    means: Any
    sds: Any


class Constrained(NamedTuple):
    """The splits' logits, the hyperparameters, the log prior and the masses at a position."""

    logits: Array
    hyper: Array
    log_prior: Array
    masses: Array


class KernelShape(ABC):
    """A kernel for each cell but an atom, which is all that a fit's results need of a shape."""

    @property
    @abstractmethod
    def num_cells(self) -> int: ...

    @abstractmethod
    def kernels(self, hyper: Any) -> Kernels:
        """For hyperparameters (..., num_hyper), NumPy's or JAX's."""

    def drift(self, hyper: Any) -> Any:
        """How far the bulk has moved from the pilot fit's, (...). The scale stretches about it."""
        return hyper.sum(axis=-1) * 0


class Shape(KernelShape):
    """Beta splits over the kernels. It is a pytree."""

    @property
    def num_cells(self) -> int:
        return self.layout.num_cells

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def num_hyper(self) -> int: ...

    @abstractmethod
    def alpha(self, hyper: Array) -> Float[Array, "splits 2"]: ...

    @abstractmethod
    def constrain(self, position: Array) -> Constrained: ...

    @abstractmethod
    def with_logits(self, position: Array, logits: Array) -> Array:
        """The position that has these logits, and the hyperparameters of `position`."""

    @property
    def num_parts(self) -> int:
        return 1

    def padded(self) -> tuple["Shape", NDArray]:
        """The same prior in a size that others share, and where its coordinates lie in that."""
        return self, np.arange(self.layout.num_splits + self.num_hyper)

    def on_real_cells(self, function: Callable[[int], Array]) -> Array:
        """`function` of a number of kernels that takes in all but padding."""
        return function(self.layout.num_cells)

    def masses(self, logits: Float[Array, " splits"]) -> Float[Array, " cells"]:
        """One product, which compiles far faster than a pass down the tree and its gradient."""
        log_shares = jax.nn.log_sigmoid(signed(logits)).ravel()
        return jnp.exp(times_constant(log_shares, path_matrix(self.layout)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Smoothed(Shape):
    """A stated tree, each of whose cells becomes a normal kernel, so that it can move."""

    tree: Layout
    alphas: Float[AnyArray, "splits 2"]
    means: Float[AnyArray, " cells"]
    sds: Float[AnyArray, " cells"]

    @property
    def layout(self) -> Layout:
        return self.tree

    @property
    def num_hyper(self) -> int:
        return 0

    def alpha(self, hyper: Array) -> Array:
        return self.alphas

    def kernels(self, hyper: Any) -> Kernels:
        shape, xp = (*hyper.shape[:-1], 1, len(self.means)), hyper.__array_namespace__()
        return Kernels(xp.broadcast_to(self.means, shape), xp.broadcast_to(self.sds, shape))

    def constrain(self, position: Array) -> Constrained:
        offsets = position - logit_moments(self.alphas)[0]
        log_prior = jnp.sum(log_logit_density(offsets, *self.alphas.T))
        return Constrained(position, position[:0], log_prior, self.masses(position))

    def with_logits(self, position: Array, logits: Array) -> Array:
        return logits


def logit_moments(alpha: Any) -> tuple[Any, Any]:
    """Roughly the mean and the sd of the logit of each Beta(alpha) split."""
    xp, (left, right) = alpha.__array_namespace__(), alpha.T
    return xp.log(left / right), xp.sqrt(1 / left + 1 / right)
