"""The constants of the default prior for a regression."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """`docs/regression.md` states the model that these belong to.

    Attributes:
        prior_width: How far β may move the fitted values, in spreads of the response.
        log_scale_sd: Of the errors' log scale, around the pilot's.
        component_freedom: The prior sd of a component's parameters, in their standard errors.
        concentration_per_row: The least that the tree's concentration has as its prior mean, for
            each of n + 100 rows. A looser tree would break the posterior into spikes.
        least_concentration_shape: It is Gamma, with shape n / 100 or this.
        prior_odds: That the errors follow one feature: in scale, by ranks, and in any shape. They
            are divided by p (p - ¾) for p features, so a lone one gets the benefit of the doubt.
        num_shape_scores, scale_score_variance, shape_score_variance: The tests for that.
        sinh_rate: A feature's slope is spike · sinh(rate · u) / rate for u ~ N(0, 1),
            where the spike is a standard error times the odds.
        group_shift: The least spike of a group's shift, in standard errors of the location.
        widest_shift, widest_log_scale: The sds of normal factors that trim those priors.
    """

    prior_width: float = 10.0
    concentration_per_row: float = 32.0
    least_concentration_shape: float = 16.0
    log_scale_sd: float = 1.0
    component_freedom: float = 3.0
    prior_odds: tuple[float, float, float] = (0.2, 0.2, 0.05)
    num_shape_scores: int = 6
    scale_score_variance: float = 10.0
    shape_score_variance: float = 3.0
    sinh_rate: float = 0.5
    group_shift: float = 2.0
    widest_shift: float = 0.25
    widest_log_scale: float = 0.5

    def most_components(self, num_rows: int) -> int:
        return 5 if num_rows <= 2048 else 8

    def typical_concentration(self, num_rows: Any, num_components: Any) -> Any:
        """A shape that needs many components is one that they fit less well."""
        simplicity = 4 / (num_components - 1).clip(1, 4)
        return self.concentration_per_row * (num_rows + 100) * simplicity**1.5


SETTINGS = Settings()
