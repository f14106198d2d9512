"""Where a unit's value lies, and the link that maps it to the whole line."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import scipy

from ptjax.checks import InputError


@jax.tree_util.register_static
@dataclass(frozen=True)
class Support:
    """The range of a unit's value θ.

    The *link scale* is θ itself, the log of its distance from one end, or its logit between two.
    """

    low: float
    high: float
    REAL: ClassVar["Support"]
    POSITIVE: ClassVar["Support"]
    UNIT: ClassVar["Support"]

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def link(self) -> str:
        return ("identity", "log", "logit")[math.isfinite(self.low) + math.isfinite(self.high)]

    @property
    def open_side(self) -> int:
        """1 or -1 for a half-line that runs up or down; otherwise 0."""
        return math.isfinite(self.low) - math.isfinite(self.high)

    def from_link(self, x: Any) -> Any:
        if self.link == "identity":
            return x
        if side := self.open_side:
            return self.ends[side < 0] + side * x.__array_namespace__().exp(side * x)
        share = jax.nn.sigmoid(x) if isinstance(x, jax.Array) else scipy.special.expit(x)
        return self.low + (self.high - self.low) * share

    def to_link(self, theta: Any) -> tuple[Any, Any]:
        """The value on the link scale, infinite at or beyond an end, and the link's slope."""
        if self.link == "identity":
            return theta, 1.0
        xp = theta.__array_namespace__()
        above, below = xp.maximum(theta - self.low, 0), xp.maximum(self.high - theta, 0)
        with np.errstate(divide="ignore"):
            if side := self.open_side:
                distance = above if side > 0 else below
                return side * xp.log(distance), 1 / distance
            return xp.log(above) - xp.log(below), 1 / above + 1 / below

    def shifted(self, theta: Any, shift: Any) -> Any:
        """θ moved by `shift` on the link scale."""
        return self.from_link(self.to_link(theta)[0] + shift)

    def require_base_within(self, lowest: float, highest: float) -> None:
        if lowest < self.low or highest > self.high:
            raise InputError(
                f"the prior's base lives on ({lowest:g}, {highest:g}), but these units' values lie "
                f"in ({self.low:g}, {self.high:g}): choose a base within that range"
            )


Support.REAL = Support(-math.inf, math.inf)
Support.POSITIVE = Support(0.0, math.inf)
Support.UNIT = Support(0.0, 1.0)
