"""What a method is: a function from one replicate's data to estimates of its true values."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from msgspec import Meta, structs

from ptjax.checks import interval_probabilities
from ptjax.configs import Section
from ptjax.sampling.chains import MAX_CHAINS, MAX_STEPS
from ptjax.sampling.diagnostics import TARGET_ESS, TARGET_R_HAT
from ptjax.sampling.threads import using_cpu
from ptjax.studies.populations import Population
from ptjax.studies.scenarios import Estimand

Estimates = Mapping[str, Any]
Fit = Callable[[Array, Any], Estimates]
NumSamples = Annotated[int, Meta(ge=4, le=MAX_STEPS)]


@dataclass(frozen=True)
class Task:
    """What a method is told. Scenarios with equal tasks and shapes share a compiled program."""

    kind: str
    level: float
    estimand: Estimand | None = None
    population: Population | None = None
    size: int = 0

    @property
    def probabilities(self) -> Array:
        """The probabilities at the ends of an interval."""
        return jnp.array(interval_probabilities(self.level))


class Method(Section, frozen=True, kw_only=True):
    """A built-in method. Its fields are the keys of its table in a config."""

    kinds: ClassVar[tuple[str, ...]]
    knows_population: ClassVar[bool] = False

    def bind(self, task: Task) -> "Fit | Driven":
        """Check the settings on the host, and return the function that fits a replicate."""
        raise NotImplementedError

    def longer(self) -> "Method | None":
        """The method to run instead on a batched replicate that did not converge, if any."""
        return None


class Sampled(Method, frozen=True, kw_only=True):
    """A method that runs chains. Without `num_samples`, it may rerun a replicate for longer.

    `lengths` holds the draws that each chain keeps in the first run and in the second.
    """

    lengths: ClassVar[tuple[int, int]]
    num_chains: Annotated[int, Meta(ge=1, le=MAX_CHAINS)] = 4
    num_samples: NumSamples | None = None

    @property
    def num_draws(self) -> int:
        return self.num_samples or self.lengths[0]

    def longer(self) -> Method | None:
        return None if self.num_samples else structs.replace(self, num_samples=self.lengths[1])

    def health(self, max_r_hat: Any, min_ess: Any) -> dict[str, Any]:
        """The chains' diagnostics, judged as every ptjax fit judges them."""
        converged = (max_r_hat < TARGET_R_HAT) & (min_ess >= TARGET_ESS)
        figures = {"max_r_hat": max_r_hat, "min_ess": min_ess, "num_samples": self.num_draws}
        return figures | {"converged": converged}


@dataclass(frozen=True)
class on_host:
    """Mark a study's method as one that JAX cannot trace. It is called for each replicate in turn.

    `function` takes an integer seed and the data as NumPy arrays. If it raises an exception, that
    replicate is recorded as failed, with the message.

    >>> import numpy as np, ptjax
    >>> pooled = ptjax.on_host(lambda seed, data: {"mean": np.median(data["estimates"])})
    """

    function: Callable[[int, Any], Estimates]


class Driven(on_host):
    """One of ptjax's own drivers. Unlike a user's function, it is known to be safe on threads."""


def device_for(fit: Fit | on_host) -> AbstractContextManager:
    """A driver runs on the CPU: one fit is a long chain of small steps, which cannot fill a GPU."""
    return using_cpu() if isinstance(fit, Driven) else nullcontext()


def normal_interval(mean: Array, sd: Array, task: Task) -> dict[str, Array]:
    reach = ndtri(task.probabilities[1]) * sd
    return {"mean": mean, "lower": mean - reach, "upper": mean + reach}
