"""Priors for densities: Pólya trees in which each split has a hidden state.

A state sets the split's concentration ν, the sum of its two alphas, and states pass from parent
to child as a Markov chain. With ν = ∞ a split has stopped: it divides its mass as the base does.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, require_count
from ptjax.tree.schedules import Power, Schedule

_ADAPTIVE_STATES = 9  # ν = 1, 4, ..., 4^8
_LEARNED_CONCENTRATIONS = 10 ** np.linspace(-3, 3, 13)


class States(NamedTuple):
    """A prior as NumPy or JAX arrays, root first.

    Attributes:
        concentration: ν, (levels, states, 1). Where ν varies along a level, the last axis runs
            over the first cell of each node.
        transition: P(state | parent's state), (levels, parent's state, state). The root's parent
            is in state 0. A state that can be left should reach every other.
    """

    concentration: Any
    transition: Any


@dataclass(frozen=True)
class AdaptiveTree:
    """An adaptive Pólya tree (after Ma 2017), which learns a concentration for every split.

    The states are ν = 1, 4, ..., 4^8 and ∞. A child's log ν is its parent's plus log `growth` plus
    Laplace noise, so the tree is stiff where the density is smooth and loose at sharp features.

    Args:
        growth: The typical ratio of a child's concentration to its parent's.
        stop_probability: The chance that a split stops at once, along with all below it.
        free_levels: How many top levels keep ν = 4. A base fitted to the data cannot then pass
            for certain knowledge, which would make the bands too narrow.
    """

    growth: float = 8.0
    stop_probability: float = 0.05
    free_levels: int = 3

    def __post_init__(self) -> None:
        _require_between("growth", self.growth, 0, math.inf)
        _require_between("stop_probability", self.stop_probability, 0, 1)
        require_count("free_levels", self.free_levels, 0, 20)

    def states(self, depth: int) -> States:
        finite = _ADAPTIVE_STATES
        steps = np.arange(4 * finite)[None] - np.arange(finite)[:, None]
        moves = np.exp(-2 * np.abs(steps - math.log(self.growth, 4)))
        moves *= (1 - self.stop_probability) / moves.sum(axis=1, keepdims=True)
        step = np.eye(finite + 1)
        step[:finite, :finite] = moves[:, :finite]
        step[:finite, finite] = self.stop_probability + moves[:, finite:].sum(axis=1)
        transition = np.tile(step, (depth, 1, 1))
        transition[: self.free_levels] = np.eye(finite + 1)[1]
        # The first state that is learned has no informative parent.
        transition[self.free_levels : self.free_levels + 1] = 1 / (finite + 1)
        return States(_at_every_level([*4.0 ** np.arange(finite), np.inf], depth), transition)


@dataclass(frozen=True)
class OptionalTree:
    """The optional Pólya tree of Wong and Ma (2010): each node either stops or splits again.

    Args:
        stop_probability: The chance that a node stops, so that its mass lies as the base's does.
        alpha: A node that goes on has a Beta(alpha, alpha) split, where the base halves it.
    """

    stop_probability: float = 0.5
    alpha: float = 0.5

    def __post_init__(self) -> None:
        _require_between("stop_probability", self.stop_probability, 0, 1)
        _require_between("alpha", self.alpha, 0, math.inf)

    def states(self, depth: int) -> States:
        step = np.array([[1 - self.stop_probability, self.stop_probability], [0, 1]])
        return States(
            _at_every_level([2 * self.alpha, np.inf], depth), np.tile(step, (depth, 1, 1))
        )


@dataclass(frozen=True)
class PlainTree:
    """Lavine's tree: one concentration c for all splits, and alphas that follow a schedule.

    Args:
        concentration: c. By default it is learned, with equal prior weight on 13 values that are
            evenly spaced in log c from 0.001 to 1,000.
        schedule: How alphas grow. Each node at level m - 1 is taken to have base mass 2^(1 - m).
    """

    concentration: float | None = None
    schedule: Schedule = field(default_factory=Power)

    def __post_init__(self) -> None:
        if self.concentration is not None:
            _require_between("concentration", self.concentration, 0, math.inf)
        if not isinstance(self.schedule, Schedule):
            raise InputError(f"schedule is {self.schedule!r}: give one like ptjax.Power(2)")

    def states(self, depth: int) -> States:
        values = _LEARNED_CONCENTRATIONS if self.concentration is None else [self.concentration]
        totals = 2 * self.schedule.alpha(np.arange(1, depth + 1))
        transition = np.tile(np.eye(len(values)), (depth, 1, 1))
        transition[0] = 1 / len(values)
        return States(np.outer(totals, values)[..., None], transition)


def _at_every_level(concentrations: list[float], depth: int) -> NDArray:
    return np.tile(concentrations, (depth, 1))[..., None]


def _require_between(name: str, value: float, low: float, high: float) -> None:
    if not low < value < high:
        raise InputError(f"{name} is {value}: it must be above {low} and below {high}")
