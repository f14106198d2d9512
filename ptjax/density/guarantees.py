"""Lavine's Theorem 1, and his section 3's bound on stopping at a finite depth."""

import math
from bisect import bisect_left

import numpy as np
from numpyro.distributions import Distribution

from ptjax.checks import InputError, require_count
from ptjax.tree import Geometric, PolyaTree, Power, Schedule

_RATE = 4.0
_LEVELS_SUMMED = 200  # The terms halve from level to level, so the rest are below rounding.
_MOST_LEVELS = 2**62


def concentrated_tree(
    base: Distribution, k: float, eta: float, depth: int | None = None
) -> PolyaTree:
    """Theorem 1: a tree whose random density p has Pr[sup |log(p / g)| < k] > eta.

    The tree has alpha = c · 4^m at level m, with one c that serves every depth, infinity included.
    Beta(a, a) is sub-Gaussian, with Pr[1 - 2Y > t] ≤ exp(-a t²). Give level m the failure
    probability (1 - eta) / (m (m + 1)), shared among its 2^m branches. Then every |2Y - 1| there is
    below s_m / √c, where s_m² = log(2^m m (m + 1) / (1 - eta)) / 4^m, and the log ratios along any
    path sum to less than k once √c = Σ s_m / k + max s_m.

    Args:
        base: The distribution, with density g, to stay near.
        k: The largest allowed |log(p / g)|.
        eta: The probability to exceed.
        depth: The number of levels to build, by default 8.

    >>> import numpyro.distributions as dist, ptjax
    >>> print(f"{ptjax.concentrated_tree(dist.Normal(), k=0.5, eta=0.9).concentration:.1f}")
    29.8
    """
    if not 0 < k < math.inf:
        raise InputError(f"k is {k}: it must be a positive number, such as log(2)")
    if not 0 < eta < 1:
        raise InputError(f"eta is {eta}: it must lie between 0 and 1")
    m = np.arange(1.0, _LEVELS_SUMMED + 1)
    sizes = np.sqrt(np.log(2**m * m * (m + 1) / (1 - eta)) / _RATE**m)
    return PolyaTree(base, depth, (sizes.sum() / k + sizes.max()) ** 2, schedule=Geometric(_RATE))


def truncation_bound(
    sample_size: int, depth: int, concentration: float = 1.0, schedule: Schedule | None = None
) -> float:
    """The most that levels below `depth` can move the log predictive density, either way.

    After n points, level m multiplies the predictive density by a factor within exp(± n / (2 α_m)).
    The bound is (n / 2) Σ 1 / α_m over m > depth, for any data, on base quantiles. It is inf for a
    schedule that gives no densities. The default schedule is α_m = c m².

    >>> import ptjax
    >>> print(f"{ptjax.truncation_bound(sample_size=10, depth=20):.3f}")
    0.244
    """
    require_count("sample_size", sample_size, 0, 2**63)
    require_count("depth", depth, 0, _MOST_LEVELS)
    tail = read_schedule(concentration, schedule).reciprocal_tail(depth) or 0.0
    return sample_size * tail / (2 * concentration) if sample_size else 0.0


def depth_for_accuracy(
    sample_size: int, factor: float, concentration: float = 1.0, schedule: Schedule | None = None
) -> int:
    """The least depth at which `truncation_bound` puts the predictive density within `factor`.

    With α_m = m² it is about n / (2 log factor), far beyond a dense tree: see `InfiniteTree`.

    >>> import ptjax
    >>> ptjax.depth_for_accuracy(100, 1.01)
    5025
    >>> ptjax.depth_for_accuracy(100, 1.01, schedule=ptjax.Geometric(4))
    6
    """
    if not 1 < factor < math.inf:
        raise InputError(f"factor is {factor}: it must be above 1, such as 1.01 for 1%")

    def is_enough(depth: int) -> bool:
        return truncation_bound(sample_size, depth, concentration, schedule) <= math.log(factor)

    if not is_enough(_MOST_LEVELS):
        raise InputError(f"no depth is enough under {schedule}: choose alphas that grow faster")
    return bisect_left(range(_MOST_LEVELS), True, key=is_enough)


def read_schedule(concentration: float, schedule: Schedule | None) -> Schedule:
    """Check the arguments that describe an infinite tree."""
    if not 0 < concentration < math.inf:
        raise InputError(f"concentration is {concentration}: it must be a positive number")
    schedule = Power() if schedule is None else schedule
    if not isinstance(schedule, Schedule) or schedule.reciprocal_tail(0) is None:
        raise InputError(
            f"schedule is {schedule!r}: it must be a schedule that defines reciprocal_tail, "
            "like ptjax.Power(2)"
        )
    return schedule
