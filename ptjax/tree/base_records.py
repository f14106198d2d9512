"""A base as plain data: NumPyro's name for it and its named parameters."""

import inspect
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from ptjax.checks import InputError


class MissingBase(Distribution):
    """Stands in for a base that a file could not hold, and says so when it is used."""

    pytree_aux_fields = ("record",)
    support = constraints.real

    def __init__(self, name: str) -> None:
        self.record = name
        super().__init__(validate_args=False)

    def log_prob(self, value: Any) -> Any:
        raise InputError(f"this needs your {self.record} base: use ptjax.load(path, base=...)")

    cdf = log_prob


def describe(base: Distribution) -> dict[str, Any]:
    """The parameters are None unless it is a NumPyro distribution that takes only numbers."""
    if isinstance(base, MissingBase):
        return {"name": base.record, "parameters": None}
    name = type(base).__name__
    names = [each for each in inspect.signature(type(base)).parameters if each != "validate_args"]
    if getattr(dist, name, None) is not type(base) or not set(names) <= set(base.arg_constraints):
        return {"name": name, "parameters": None}
    with jax.enable_x64(True):
        return {"name": name, "parameters": {each: float(getattr(base, each)) for each in names}}


def rebuild(record: dict[str, Any], code: dict[str, Any]) -> Distribution:
    """The base that `describe` saw. If only the user can supply it, it is popped from `code`."""
    with jax.enable_x64(True):
        if record["parameters"] is None:
            return in_float64(code.pop("base", MissingBase(record["name"])))
        kind = getattr(dist, record["name"], None)
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise InputError(f"the saved base {record['name']!r} is not a NumPyro distribution")
        return in_float64(kind(**record["parameters"]))


def in_float64(values: Any) -> Any:
    """A pytree with its floats widened as they were typed: float32's 0.7 becomes 0.7 again."""

    def widen(leaf: Any) -> Any:
        array = np.asarray(leaf)
        if array.dtype != np.float32:
            return array.astype(np.float64) if isinstance(leaf, int | float) else array
        is_short_in_binary = (array.view(np.uint32) & 0xFF) == 0
        return np.where(is_short_in_binary, array, array.astype(str).astype(np.float64))

    return jax.tree.map(widen, values)
