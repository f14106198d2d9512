"""Whether the errors' spread or shape follows each feature, judged from a fit in which none does.

Holding the errors alike makes skewed data tell several times more about a slope, but only if they
are alike. These odds set how firmly the prior holds them so.
"""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.regression.rows import Rows
from ptjax.regression.settings import SETTINGS
from ptjax.tree.student_mixture import StudentMixture

_WILD = 6  # A residual of this many spreads halves its row's weight.
_CLEAR_ODDS = 10


def cauchy_weights(residuals: Array) -> Array:
    """Near 1, but near 0 for a wild residual. They are measured in spreads."""
    return 1 / (1 + (residuals / _WILD) ** 2)


def odds_of_dependence(
    base: StudentMixture,
    residuals: Rows,
    scale_scores: Array,
    features: Float[Array, "rows features"],
) -> Float[Array, " features"]:
    """From score tests for the scale and, as in Neyman's smooth test, for the shape.

    The shape's scores are cosines of each residual's quantile, averaged over any interval. The
    second half of the features are squares, each let in once its own column clearly matters.
    """
    features = jnp.split(features, 2, axis=1)[0]
    ends = residuals.lower, residuals.lower if residuals.upper is None else residuals.upper
    start, stop = (base.curves(end)[1][None] for end in ends)
    orders = jnp.arange(1, SETTINGS.num_shape_scores + 1, dtype=start.dtype)[:, None]
    waves = jnp.cos(jnp.pi * orders * (start + stop) / 2) * jnp.sinc(orders * (stop - start) / 2)
    weights = residuals.present * cauchy_weights(residuals.points)

    def log_bayes_factor(scores: Array, variance: float) -> Array:
        """For z-values that are N(0, 1 + variance) rather than N(0, 1)."""
        scores = weights[None] * (scores - (scores @ weights / jnp.sum(weights))[:, None])
        squares = (scores @ features) ** 2 / (scores**2 @ features**2 + 1)
        return jnp.sum(squares * variance / (1 + variance) - math.log1p(variance), axis=0) / 2

    # With skewed errors the first cosine, a test of ranks, sees a change of scale best.
    log_factors = [
        log_bayes_factor(scale_scores[None], SETTINGS.scale_score_variance),
        log_bayes_factor(waves[:1], SETTINGS.scale_score_variance),
        log_bayes_factor(waves, SETTINGS.shape_score_variance),
    ]
    num_features = jnp.sum(jnp.any(features != 0, axis=0)).clip(1).astype(start.dtype)
    prior_odds = jnp.array(SETTINGS.prior_odds, start.dtype) / (
        num_features * (num_features - 0.75)
    )
    odds = prior_odds @ jnp.exp(jnp.stack(log_factors).clip(max=20))
    return jnp.append(odds, 2 * (odds / (odds + _CLEAR_ODDS)) ** 2)
