"""Where a unit's value lies, and the link that maps it to the whole line."""

import math
from enum import Enum
from typing import Any

import jax
import numpy as np
import scipy

from ptjax.checks import InputError


@jax.tree_util.register_static
class Support(Enum):
    """The range of a unit's value θ. The *link scale* is θ, log θ or logit θ."""

    REAL = (-math.inf, math.inf)
    POSITIVE = (0.0, math.inf)
    UNIT = (0.0, 1.0)

    def from_link(self, x: Any) -> Any:
        if self is Support.REAL:
            return x
        if self is Support.POSITIVE:
            return x.__array_namespace__().exp(x)
        return jax.nn.sigmoid(x) if isinstance(x, jax.Array) else scipy.special.expit(x)

    def to_link(self, theta: Any) -> tuple[Any, Any]:
        """The value on the link scale, infinite at or beyond an end, and the link's slope."""
        if self is Support.REAL:
            return theta, 1.0
        xp = theta.__array_namespace__()
        theta = xp.clip(theta, *self.value)
        with np.errstate(divide="ignore"):
            if self is Support.POSITIVE:
                return xp.log(theta), 1 / theta
            return xp.log(theta) - xp.log1p(-theta), 1 / (theta * (1 - theta))

    def shifted(self, theta: Any, shift: Any) -> Any:
        """θ moved by `shift` on the link scale."""
        return self.from_link(self.to_link(theta)[0] + shift)

    def require_base_within(self, lowest: float, highest: float) -> None:
        low, high = self.value
        if lowest < low or highest > high:
            raise InputError(
                f"the prior's base lives on ({lowest:g}, {highest:g}), but these units' values lie "
                f"in ({low:g}, {high:g}): choose a base within that range"
            )
