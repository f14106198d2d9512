"""Probabilities from both tails of a distribution, which keeps their relative precision.

They take NumPy's arrays or JAX's.
"""

from typing import Any


def probability_between(start: tuple[Any, Any], stop: tuple[Any, Any]) -> Any:
    """The mass between two points given the mass below and above each, from the nearer tail."""
    from_left, from_right = stop[0] - start[0], start[1] - stop[1]
    xp = from_left.__array_namespace__()
    return xp.maximum(xp.where(start[0] < 0.5, from_left, from_right), 0)


def masses_between(below: Any, above: Any) -> Any:
    """Cell masses from the two tails at the edges, which run along the last axis."""
    return probability_between((below[..., :-1], above[..., :-1]), (below[..., 1:], above[..., 1:]))


def from_outer_tail(z: Any, outer: Any) -> tuple[Any, Any]:
    """The mass below and above `z` under a symmetric distribution, from the smaller of the two."""
    where = outer.__array_namespace__().where
    return where(z < 0, outer, 1 - outer), where(z < 0, 1 - outer, outer)
