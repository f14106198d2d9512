"""Distributions as a config writes them: ``"0.8 * Atom(0) + 0.2 * StudentT(5, 0, 1.5)"``."""

import ast
import math
from dataclasses import dataclass, field
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import uniforms
from ptjax.studies.variates import draw
from ptjax.tree import bases

_EXAMPLE = '"Normal(0, 2)" or "0.8 * Atom(0) + 0.2 * StudentT(5, 0, 1.5)"'


@dataclass(frozen=True)
class Population:
    """A mixture of NumPyro distributions and of atoms, which are plain numbers."""

    text: str
    shares: tuple[float, ...] = field(compare=False, repr=False)
    parts: tuple[Distribution | float, ...] = field(compare=False, repr=False)

    @cached_property
    def atoms(self) -> list[tuple[float, float]]:
        """The (share, value) of each atom."""
        return [pair for pair in self._pairs() if isinstance(pair[1], float)]

    @cached_property
    def non_atoms(self) -> list[tuple[float, Distribution]]:
        """The (share, distribution) of each other part."""
        return [pair for pair in self._pairs() if isinstance(pair[1], Distribution)]

    @property
    def support(self) -> tuple[float, float]:
        ends = [value for _, value in self.atoms]
        ends += [float(end) for _, part in self.non_atoms for end in bases.support(part)]
        return min(ends), max(ends)

    @property
    def is_whole(self) -> bool:
        """Whether every draw is a whole number."""
        return all(x.is_integer() if isinstance(x, float) else x.is_discrete for x in self.parts)

    @property
    def mean(self) -> float:
        return sum(share * float(getattr(part, "mean", part)) for share, part in self._pairs())

    def cdf(self, x: Array) -> Array:
        spread = sum(share * bases.tails(part, x)[0] for share, part in self.non_atoms)
        return jnp.asarray(spread + sum(share * (value <= x) for share, value in self.atoms))

    def density(self, x: Array) -> Array:
        return jnp.asarray(
            sum(w * jnp.exp(bases.log_density(part, x)) for w, part in self.non_atoms)
        )

    def sample(self, key: Array, size: int, fixed_shares: bool = False) -> Array:
        """With `fixed_shares`, each part gets its share of the draws, to the nearest one."""
        place = (jnp.arange(size) + 0.5) / size if fixed_shares else uniforms(key, (size,))
        values, starts = jnp.zeros(size), np.cumsum([0, *self.shares[:-1]])
        for index, (start, part) in enumerate(zip(starts, self.parts, strict=True)):
            draws = jnp.zeros(size) + draw(part, subkey(key, index), size)
            values = jnp.where(place >= start, draws, values) if index else draws
        return values

    def _pairs(self) -> list:
        return list(zip(self.shares, self.parts, strict=True))


def read_population(name: str, text: str | float) -> Population:
    """Parse `text`, the value of the key `name`. It is never evaluated. A number is an atom."""
    try:
        shares, parts = zip(*_terms(ast.parse(str(text).strip(), mode="eval").body), strict=True)
    except SyntaxError:
        raise InputError(f"{name} is {text!r}: write it like {_EXAMPLE}") from None
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise InputError(f"{name} is {text!r}: {error}") from None
    if min(shares) <= 0 or abs(sum(shares) - 1) > 1e-6:
        raise InputError(f"{name} is {text!r}: its shares must be positive and sum to 1")
    return Population(str(text), shares, parts)


def read_base(text: str) -> Distribution:
    """One continuous distribution, for a prior to be centred on."""
    base, *others = read_population("base", text).parts
    if others:
        raise InputError(f"base is {text!r}: it must be one distribution, not a mixture")
    bases.require_usable(base)
    return base  # type: ignore[return-value]


def _terms(node: ast.expr) -> list[tuple[float, Distribution | float]]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _terms(left) + _terms(right)
        case ast.BinOp(share, ast.Mult(), ast.Call() as call):
            return [(_number(share), _part(call))]
        case ast.Call():
            return [(1.0, _part(node))]
    return [(1.0, _number(node))]


def _part(call: ast.Call) -> Distribution | float:
    name, numbers = ast.unparse(call.func), [_number(each) for each in call.args]
    named = {str(each.arg): _number(each.value) for each in call.keywords}
    if name == "Atom":
        if len(numbers) != 1 or named:
            raise ValueError("Atom takes one number")
        return numbers[0]
    kind = getattr(dist, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Distribution)):
        raise ValueError(f"{name} is not a NumPyro distribution. Write it like {_EXAMPLE}")
    part = kind(*numbers, **named, validate_args=True)
    if part.shape() != () or np.diff(bases.support(part)) < 0:
        raise ValueError(f"{name} must be scalar, with its bounds in order")
    return part


def _number(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as value) if math.isfinite(value):
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand)
        case ast.BinOp(left, ast.Div(), right) if _number(right):
            return _number(left) / _number(right)
    raise ValueError(f"{ast.unparse(node)} is not a finite number. Write it like {_EXAMPLE}")
