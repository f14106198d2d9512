"""The base of one part: Tukey's g-and-h distribution, cut into cells by normal score."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.numerics import normal
from ptjax.populations.settings import Settings


@cache
def standard_cells(depth: int, settings: Settings) -> tuple[NDArray, NDArray, float]:
    """The normal scores of a part's cells, their masses under the base, and their kernels' sd."""
    edges = np.linspace(-settings.reach, settings.reach, 2**depth + 1)
    spacing = edges[1] - edges[0]
    # Binning and blurring each add variance, which this takes back.
    shrunk = np.sqrt(1 - (settings.overlap**2 + 1 / 12) * spacing**2)
    masses = np.diff(normal.cdf(np.concatenate([[-np.inf], edges[1:-1], [np.inf]])))
    return (edges[1:] + edges[:-1]) / 2 * shrunk, masses, float(settings.overlap * spacing)


def g_and_h(
    scores: Any, scale: Any, skew: Any, tail: Any, lean: Any, room: Any, settings: Settings
) -> tuple[Any, Any]:
    """Tukey's values (1 - exp(-g·z)) / g · exp(h·z² / 2) at normal scores z, and their slopes.

    `skew` and `tail` are standard normal under the prior. g is lean · most_lean · tanh(scale / 2)
    plus a multiple of `skew`. With a lean of 1, that is close to the log of a
    gamma variable of any shape. h rises with `tail`, until it has moved the last cell out by about
    `room`. Both are made to leave the bulk about where it was.
    """
    xp, skew = scale.__array_namespace__(), settings.skew_sd * skew
    half = scores * (settings.most_lean * lean * xp.tanh(scale / 2) + skew) / 2
    # sinh(x) / x, by a series that is good to 0.1% for |x| < 3 and has no singularity at 0.
    ratio = 1 + half**2 / 6 * (1 + half**2 / 20 * (1 + half**2 / 42 * (1 + half**2 / 72)))
    decay = xp.exp(-half)
    free = settings.tail_weight * xp.logaddexp(0, 2 * tail - 2)
    most = xp.log1p(room / (settings.reach * scale + 1e-9 * room)) / (settings.reach**2 / 2 - 1)
    h, values = free * most / (free + most), scores * decay * ratio
    stretch = xp.exp(h * (scores**2 / 2 - 1))
    return values * stretch + skew / 2, (decay**2 + values * h * scores) * stretch
