"""Densities and two-sample tests for points in 2 to 5 dimensions, by trees on boxes."""

from ptjax.boxes.comparison import PointComparison
from ptjax.boxes.density import PointDensity

__all__ = ["PointComparison", "PointDensity"]
