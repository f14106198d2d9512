"""The prior of a significance filter's chances, and what the rows' own steps say about them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.selection import SignificanceFilter
from ptjax.numerics.precision import AnyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Steps:
    """The hyperparameters are the logs of the chances that are learned.

    Between neighbouring steps that can occur, the log chance changes by N(0, sd²).

    Attributes:
        counts: The units on each step.
    """

    selection: SignificanceFilter
    counts: Float[AnyArray, " steps"]
    sd: Any

    @property
    def learned(self) -> NDArray:
        return np.flatnonzero(np.isnan(self.selection.stated))

    @property
    def size(self) -> int:
        return len(self.learned)

    def log_chances(self, hyper: Any) -> Any:
        """Of every step, (..., steps), with 0 in place of that of a step that cannot occur."""
        stated = self.selection.stated
        logs = np.log(np.where(stated > 0, stated / np.nanmax(stated), 1)).astype(hyper.dtype)
        placed = hyper @ np.eye(len(stated), dtype=hyper.dtype)[self.learned]
        return placed + np.broadcast_to(logs, placed.shape)

    def chances(self, hyper: Any) -> Any:
        xp, logs = hyper.__array_namespace__(), self.log_chances(hyper)
        return xp.where(np.broadcast_to(self.selection.stated == 0, logs.shape), 0, xp.exp(logs))

    def jumps(self, hyper: Any) -> Any:
        return self.chances(hyper) @ self.selection.to_jumps.astype(hyper.dtype)

    @property
    def differences(self) -> NDArray:
        """From the log chances to their changes, (changes, steps)."""
        stated = self.selection.stated
        return np.diff(np.eye(len(stated))[stated != 0], axis=0)

    def log_prior(self, hyper: Any) -> Any:
        changes = self.differences.astype(hyper.dtype) @ self.log_chances(hyper) / self.sd
        return -(changes @ changes) / 2

    def log_density(self, hyper: Any) -> Any:
        """The prior, and each unit's own chance."""
        return self.log_prior(hyper) + self.counts @ self.log_chances(hyper)
