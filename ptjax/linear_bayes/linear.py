"""The best linear combination of any functions of the sample (Goldstein 1975, Theorem 2.1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_count, require_rows
from ptjax.linear_bayes import least_squares
from ptjax.linear_bayes.draw_moments import atoms
from ptjax.linear_bayes.simulated import NUM_GROUPS, SimulatedPrior
from ptjax.linear_bayes.stated import ROUNDING_STEPS
from ptjax.tree import PolyaTree
from ptjax.tree.arguments import visible

MAX_SIMULATED_SAMPLE_SIZE = 10**6

Basis = Callable[[Any], Any] | Sequence[Callable[[Any], Any]]


class LinearMoments(NamedTuple):
    """All that Theorem 2.1 needs of a prior, for basis functions h, a target g and a weight w.

    Attributes:
        gram: D = E[w h h'], (2.6).
        cross: b = E[w g h], (2.5).
        target_square: e = E[w g²], (2.4).
    """

    gram: ArrayLike
    cross: ArrayLike
    target_square: float


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class LinearRule:
    """The estimate Σ λᵢ hᵢ(sample). Call it on one sample, or on many through `jax.vmap`.

    Attributes:
        coefficients: λ.
        risk: The Bayes risk, E[w(F) (g(F) - estimate)²].
        coefficients_se, risk_se: Their Monte Carlo standard errors; 0 for stated moments.
    """

    coefficients: NDArray
    risk: float
    coefficients_se: NDArray
    risk_se: float
    basis: Basis = field(repr=False)
    sample_shape: tuple[int, ...] | None = field(repr=False)

    def __call__(self, sample: Any) -> Any:
        """The estimate: in float64, or in the sample's own precision where that is traced."""
        if self.sample_shape not in (None, np.shape(sample)):
            raise InputError(
                f"the sample has shape {np.shape(sample)}: this rule is for one sample of shape "
                f"{self.sample_shape}. Use jax.vmap for many"
            )
        if not visible(sample):
            values = self._basis_at(sample)
            return jnp.sum(values * self.coefficients.astype(values.dtype))
        points = as_floats("sample", sample)
        require_rows(np.isfinite(points), "sample", points, "observations must be finite")
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            discrete = np.asarray(sample).dtype.kind in "iub"
            values = self._basis_at(jnp.asarray(np.asarray(sample, int) if discrete else points))
            return np.asarray(values) @ self.coefficients

    def _basis_at(self, sample: Array) -> Array:
        values = _evaluate(self.basis, sample)
        if values.shape != self.coefficients.shape:
            raise InputError(
                f"basis gave {values.size} values: the moments are for {self.coefficients.size}"
            )
        return values


def bayes_linear(
    prior: LinearMoments | SimulatedPrior | PolyaTree,
    basis: Basis,
    target: Callable[[Any], Any] | None = None,
    *,
    weight: Callable[[Any], Any] | None = None,
    sample_size: int | None = None,
) -> LinearRule:
    """The Bayes rule for g(F) among the rules Σ λᵢ hᵢ(sample), under the loss w(F) (g(F) - d)².

    It has λ = D⁻¹b and risk e - b'D⁻¹b, in the notation of `LinearMoments`. If D is singular, λ is
    one of the many that give the best rule.

    Args:
        prior: `LinearMoments` or a `SimulatedPrior`. A `PolyaTree` stands for
            `SimulatedPrior(tree)`, since any g and w may be given.
        basis: A list of JAX functions of the sample, or one that returns the vector of them.
            No constant is added.
        target: g, a JAX function of the distribution F that the prior draws.
        weight: w ≥ 0, likewise. The default is 1.
        sample_size: The length of a sample's first axis. By default it is one bare observation.

    >>> import ptjax
    >>> moments = ptjax.LinearMoments(gram=[[1, 0], [0, 5]], cross=[0, 1], target_square=1)
    >>> rule = ptjax.bayes_linear(moments, [lambda x: 1, lambda x: x])
    >>> print(f"{rule(10.0):.1f} with risk {rule.risk:.1f}")
    2.0 with risk 0.8
    """
    if isinstance(basis, Sequence) and basis and all(map(callable, basis)):
        basis = tuple(basis)
    elif not callable(basis):
        raise InputError(f"basis is {basis!r}: it must be a function, or a list of functions")
    sample_shape = None
    if isinstance(prior, LinearMoments):
        for name, value in (("target", target), ("weight", weight), ("sample_size", sample_size)):
            if value is not None:
                raise InputError(f"LinearMoments already account for {name}: leave it out")
        root, resolution = _stated_root(prior, basis)
        roots = [root]
    elif isinstance(prior, SimulatedPrior | PolyaTree):
        if not callable(target) or not (weight is None or callable(weight)):
            raise InputError("target and weight must be functions of F, like lambda F: F.mean")
        if sample_size is not None:
            require_count("sample_size", sample_size, 1, MAX_SIMULATED_SAMPLE_SIZE)
        prior = SimulatedPrior(prior) if isinstance(prior, PolyaTree) else prior
        draw_row = _Row(basis, target, weight, () if sample_size is None else (int(sample_size),))
        roots, sample_shape = _simulated_roots(prior, draw_row)
        # These roots come from the draws themselves, so they keep twice the digits.
        resolution = 1e-13
    else:
        raise InputError(
            f"prior is {prior!r}: it must be LinearMoments, a SimulatedPrior or a PolyaTree"
        )
    solutions = [least_squares.solve(root, root.shape[1] - 1, resolution) for root in roots]
    coefficients, risks = (np.array(each) for each in zip(*solutions, strict=True))
    errors = least_squares.jackknife_error(coefficients), least_squares.jackknife_error(risks)
    return LinearRule(
        coefficients[0], float(risks[0]), errors[0], float(errors[1]), basis, sample_shape
    )


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Row:
    """Draws a sample from F, and gives h(sample), g(F) and w(F). Equal ones share a compilation."""

    basis: Basis
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any] | None
    shape: tuple[int, ...]

    def sample(self, measure: Any, key: Array) -> Array:
        if hasattr(measure, "sample"):
            return measure.sample(key, self.shape)
        points, weights = atoms(measure)
        sample = jax.random.choice(key, points, self.shape, p=weights)
        return jnp.where(jnp.isnan(weights.sum()), jnp.nan, sample)

    def row(self, measure: Any, key: Array) -> Array:
        g = _scalar("target", self.target(measure))
        w = _scalar("weight", 1 if self.weight is None else self.weight(measure))
        return jnp.append(_evaluate(self.basis, self.sample(measure, key)), jnp.stack([g, w]))


def _simulated_roots(prior: SimulatedPrior, row: _Row) -> tuple[list[NDArray], tuple[int, ...]]:
    """A root of the bordered matrix and of each jackknife replicate, and the shape of a sample."""
    rows = prior.rows(Partial(_Row.row, row), 8 * max(row.shape, default=1))
    values, weights = rows[:, :-1], rows[:, -1]
    for name, ok, rule in (
        ("a basis function", np.isfinite(values[:, :-1]).all(axis=1), "finite"),
        ("target", np.isfinite(values[:, -1]), "finite"),
        ("weight", np.isfinite(weights) & (weights >= 0), "finite and at least 0"),
    ):
        if not ok.all():
            raise InputError(f"{name} is not {rule} at draw {np.argmin(ok):,}: it must always be")
    if not weights.any():
        raise InputError("weight is 0 at every draw, so all rules are as good: check it")
    groups = np.array_split(values * np.sqrt(weights)[:, None], NUM_GROUPS)
    factors = [np.linalg.qr(group, "r") for group in groups]

    def root(kept: list[NDArray], count: int) -> NDArray:
        return np.linalg.qr(np.vstack(kept), "r") / np.sqrt(count)

    roots = [root(factors, len(rows))]
    for out, group in enumerate(groups):
        roots.append(root(factors[:out] + factors[out + 1 :], len(rows) - len(group)))
    return roots, prior.shape_of(Partial(_Row.sample, row))


def _stated_root(moments: LinearMoments, basis: Basis) -> tuple[NDArray, float]:
    gram, cross, square = (as_floats(*each) for each in moments._asdict().items())
    size = len(basis) if isinstance(basis, tuple) else cross.size
    if (gram.shape, cross.shape, square.shape) != ((size, size), (size,), ()) or not size:
        raise InputError(
            f"gram, cross and target_square have shapes {gram.shape}, {cross.shape} and "
            f"{square.shape}: {size} basis functions need {(size, size)}, {(size,)} and ()"
        )
    matrix = least_squares.bordered(gram, cross, square)
    if not np.isfinite(matrix).all():
        raise InputError("gram, cross and target_square must be finite")
    single = any(np.asarray(each).dtype == np.float32 for each in moments)
    precision = ROUNDING_STEPS * float(np.finfo(np.float32 if single else np.float64).eps)
    scale = least_squares.diagonal_scale(matrix)
    rounding = precision * np.outer(scale, scale)
    if np.any(np.abs(matrix - matrix.T) > 100 * rounding):
        raise InputError("gram is not symmetric: entry (i, j) must be E[w hᵢ hⱼ]")
    fault = "gram is not positive semidefinite, or the risk would be negative"
    least_squares.require_semidefinite(matrix, rounding, scale, fault)
    return least_squares.square_root(matrix), precision**0.5


def _evaluate(basis: Basis, sample: Array) -> Array:
    if not callable(basis):
        return jnp.stack([_scalar(f"basis[{i}]", h(sample)) for i, h in enumerate(basis)])
    values = jnp.atleast_1d(jnp.asarray(basis(sample), float))
    if values.ndim != 1:
        raise InputError(f"basis gave shape {values.shape}: it must give a vector for one sample")
    return values


def _scalar(name: str, value: Any) -> Array:
    value = jnp.asarray(value, float)
    if value.shape != ():
        raise InputError(f"{name} gave shape {value.shape}: it must give one number")
    return value
