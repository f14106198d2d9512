"""Tables that a result is more likely to enter when it is significant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.student_t import StudentT

MAX_THRESHOLDS = 8


@jax.tree_util.register_static
@dataclass(frozen=True, init=False)
class SignificanceFilter:
    """A result's chance of being in the table is a step function w of its z-value.

    A row's density is then w(z) · p(estimate) / E[w(Z)], where the expectation is over all studies
    with its standard error. z is estimate / std_error, or that of the log for ratios.

    Args:
        z: The thresholds, rising. For p < 0.05 in the positive direction it is 1.96.
        two_sided: Whether the steps are of |z|.
        chances: One for each step from the lowest z to the highest, with None for those to learn.
            Only their ratios matter. By default the step farthest from 0 has 1, and the rest are
            learned. ``[0, 1]`` is a table of significant results only.

    >>> SignificanceFilter(z=[1.96], two_sided=True).names
    ['|z| < 1.96', '|z| > 1.96']
    """

    z: tuple[float, ...]
    two_sided: bool
    chances: tuple[float | None, ...]

    def __init__(
        self,
        z: ArrayLike = (1.96,),
        two_sided: bool = False,
        chances: Sequence[float | None] | None = None,
    ) -> None:
        cuts = np.atleast_1d(as_floats("z", z))
        is_rising = cuts.ndim == 1 and np.isfinite(cuts).all() and (np.diff(cuts) > 0).all()
        if not (is_rising and 0 < cuts.size <= MAX_THRESHOLDS):
            raise InputError(f"z is {z}: give 1 to {MAX_THRESHOLDS} finite thresholds, rising")
        if two_sided and cuts[0] <= 0:
            raise InputError(f"z is {z}: a two-sided filter's thresholds must be positive")
        stated = np.full(cuts.size + 1, np.nan)
        stated[-1 if cuts[-1] >= -cuts[0] else 0] = 1
        stated = stated if chances is None else as_floats("chances", chances)
        if stated.shape != (cuts.size + 1,):
            raise InputError(
                f"chances is {chances}: give {cuts.size + 1}, from the lowest z to the highest"
            )
        if (stated < 0).any() or np.isinf(stated).any() or not (stated > 0).any():
            raise InputError(
                f"chances is {chances}: none can be negative, and one must be stated above 0"
            )
        known = tuple(None if math.isnan(x) else x for x in stated.tolist())
        vars(self).update(z=tuple(cuts.tolist()), two_sided=bool(two_sided), chances=known)

    @property
    def names(self) -> list[str]:
        """Of the steps."""
        z = "|z|" if self.two_sided else "z"
        between = [f"{low:g} < {z} < {high:g}" for low, high in pairwise(self.z)]
        return [f"{z} < {self.z[0]:g}", *between, f"{z} > {self.z[-1]:g}"]

    @property
    def stated(self) -> NDArray:
        """The chances, with NaN for those to learn."""
        return np.array(self.chances, float)

    @property
    def cuts(self) -> NDArray:
        """The thresholds on both sides of 0."""
        return np.array([*(-x for x in self.z[::-1] if self.two_sided), *self.z])

    @property
    def to_jumps(self) -> Float[NDArray, "steps 1+cuts"]:
        """From the chances to w at 0, and to its jump on going outwards across each cut."""
        inner = np.append(self.cuts[0] - 1, (self.cuts + np.append(self.cuts[1:], np.inf)) / 2)
        rises = np.diff(by_interval := np.eye(len(self.chances))[:, self.step_at(inner)])
        at_zero = by_interval[:, np.sum(self.cuts < 0)]
        return np.column_stack([at_zero, rises * np.where(self.cuts < 0, -1, 1)])

    def steps(self, family: Likelihood, rows: Columns) -> NDArray:
        """Each row's step."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = family.support.to_link(rows[0])[0] / rows[1]
        # A z-value that rounding has put just short of a threshold has reached it.
        return self.step_at(np.nan_to_num(z) * (1 + 1e-9))

    def require_passed(self, data: UnitData) -> None:
        """Require data with z-values, that this filter could have let through."""
        family = data.family
        if family.measured is not family:
            raise InputError("selection cannot go with support: leave one of them out")
        if not (family.normal_on_link or family.name in ("Normal", StudentT().name)):
            raise InputError(f"selection needs estimates with standard errors, not {data!r}")
        steps = self.steps(family, data.columns)
        possible = (self.stated[steps] != 0) | ~data.informative | (data.frequencies == 0)
        rule = f"it has {self.names[steps[np.argmin(possible)]]}, whose stated chance is 0"
        require_rows(possible, "estimates", data.columns[0], rule)

    def step_at(self, z: Any) -> Any:
        """The step of each z-value, NumPy's or JAX's."""
        return sum((abs(z) if self.two_sided else z) >= cut for cut in self.z)


def read_filter(z: Any, two_sided: bool, chances: Any) -> SignificanceFilter | None:
    """From the options of a command or the keys of a config."""
    if z is None and (two_sided or chances is not None):
        raise InputError("two-sided steps and their chances need thresholds: give selection too")
    return None if z is None else SignificanceFilter(z, two_sided, chances)
