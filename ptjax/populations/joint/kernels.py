"""Rows under normal kernels of several dimensions: their likelihoods, and their posteriors."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.matrices import invert, times
from ptjax.populations.joint.margins import Residuals
from ptjax.populations.settings import Settings

_WIDE_SDS = 8.0 ** np.arange(1, 5)


class Conditioned(NamedTuple):
    """For each kernel: each row's log likelihood, and its posterior's means and variances of ε."""

    log_likelihoods: Float[Any, "kernels rows"]
    means: Float[Any, "kernels d rows"]
    variances: Float[Any, "kernels d rows"]


class Group(NamedTuple):
    """Kernels that share a covariance. With a further first axis, several such groups."""

    centre: Float[Any, " d"]
    offsets: Float[Any, "kernels d"]
    covariance: Float[Any, "d d"]

    @classmethod
    def single(cls, centres: Any, covariances: Any) -> "Group":
        """Groups of one kernel each."""
        return cls(centres, 0 * centres[..., None, :], covariances)

    def solve(self, rows: Residuals) -> tuple[Array, Array, Array]:
        """Under the kernel at the centre: log likelihoods, their slopes in it, and precisions."""
        both = rows.seen[:, None] * rows.seen[None]
        precision, log_determinant = invert(rows.noise + both * self.covariance[..., None])
        gaps = rows.values - rows.seen * self.centre[:, None]
        slopes = times(precision, gaps[:, None])[:, 0]
        squares = times(gaps[None], slopes[:, None])[0, 0]
        constant = math.log(2 * math.pi) * rows.seen.sum(axis=0)
        log_likelihoods = rows.log_jacobian - (log_determinant + squares + constant) / 2
        return log_likelihoods, slopes, both * precision

    def condition(self, rows: Residuals) -> Conditioned:
        at_centre, slopes, precision = self.solve(rows)
        turned = times(self.offsets[..., None], precision)
        pulls = (slopes[None] - turned / 2) * self.offsets[..., None]
        log_likelihoods = sum(pulls.swapaxes(0, 1), at_centre[None])
        gain = jnp.tensordot(self.covariance, precision, 1)
        means = (self.centre[:, None] + self.covariance @ slopes)[None] + self.offsets[..., None]
        means -= times(self.offsets[..., None], gain.swapaxes(0, 1))
        explained = sum((gain * self.covariance[..., None]).swapaxes(0, 1))
        variances = jnp.diag(self.covariance)[:, None] - explained
        return Conditioned(log_likelihoods, means, jnp.broadcast_to(variances, means.shape))


def condition_on_each(groups: Group, rows: Residuals) -> Conditioned:
    """For the kernels of several groups in turn."""
    found = lax.map(lambda group: group.condition(rows), groups)
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), found)


def wide_component(size: int, settings: Settings) -> tuple[Any, Group]:
    """The masses and the kernels of a fixed, heavy-tailed component that takes in outliers."""
    masses = settings.wide_masses(_WIDE_SDS)
    covariances = _WIDE_SDS[:, None, None] ** 2 * np.eye(size)
    return masses, Group.single(np.zeros((len(masses), size)), covariances)
