"""One outcome's side of a joint population, in the form that a fit of one outcome has."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.location_scale import LocationScale
from ptjax.populations.shapes import Kernels, KernelShape


@jax.tree_util.register_static
@dataclass(frozen=True)
class Marginal(KernelShape):
    """One outcome's side of joint kernels. Its hyperparameters list them for each draw: the draw's
    number and drift, then the kernels' means, then their sds."""

    size: int

    @property
    def num_cells(self) -> int:
        return self.size

    def kernels(self, hyper: Any) -> Kernels:
        return Kernels(hyper[..., None, 2 : 2 + self.size], hyper[..., None, 2 + self.size :])

    def drift(self, hyper: Any) -> Any:
        return hyper[..., 1]


def marginal_population(joint: JointDraws, outcome: int) -> tuple[LocationScale, NDArray]:
    """One outcome's population, and the draws of its hyperparameters."""
    frame, dependence = joint.margins.frames[outcome], joint.margins.dependences[outcome]
    shape: Any = Marginal(joint.masses.shape[1])
    population = LocationScale(shape, dependence, frame, np.zeros((1, dependence.num_coefficients)))
    own = (
        joint.drift[:, outcome],
        *joint.marginal(outcome),
        joint.margins.split(joint.dependence)[outcome],
    )
    return population, np.column_stack([np.arange(len(joint)), *own])
