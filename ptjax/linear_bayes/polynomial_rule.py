"""What `bayes_polynomial` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.linear_bayes.least_squares import jackknife_error
from ptjax.linear_bayes.orders import Term, symmetries
from ptjax.linear_bayes.symmetric import SymmetricBasis
from ptjax.tree.arguments import visible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class PolynomialRule:
    """A symmetric polynomial in the sample, with its risk. Call it, also under `jit` and `vmap`.

    Every standard error is from Monte Carlo, and is 0 unless the prior was simulated.
    """

    moment: int
    degree: int
    sample_size: int
    _basis: SymmetricBasis = field(repr=False)
    # In both, row 0 is the estimate and any others are its jackknife replicates.
    _coefficients: NDArray = field(repr=False)
    _risks: NDArray = field(repr=False)
    _find_full_bayes: Callable[[], tuple[float, float]] | None = field(repr=False)

    def __call__(self, x: Any) -> Any:
        """The estimate from each sample in `x`, (..., sample_size).

        For samples of one, the last axis may be left out. The result is NumPy float64, unless `x`
        is traced: then it has the precision of `x`.
        """
        samples = self._read(x)
        with jax.default_matmul_precision("highest"):
            return self._basis(samples) @ self._coefficients[0].astype(samples.dtype)

    def standard_error(self, x: Any) -> NDArray:
        """The Monte Carlo error in the rule's value at `x`."""
        estimates = self._basis(self._read(x)) @ self._coefficients.T
        return jackknife_error(np.moveaxis(estimates, -1, 0))

    @property
    def risk(self) -> float:
        """The Bayes risk: the expected squared error."""
        return float(self._risks[0, -1])

    @property
    def risk_se(self) -> float:
        """The standard error of `risk`."""
        return float(jackknife_error(self._risks)[-1])

    @property
    def terms(self) -> list[Term]:
        """The orders (j, k, ...) of each basis function."""
        return list(self._basis.orders.terms)

    @property
    def coefficients(self) -> NDArray:
        """For each of `terms`, the weight of the average of qⱼ(x₁) qₖ(x₂) ··· over distinct
        observations, where the q are orthonormal under the prior distribution of one observation.
        """
        return self._coefficients[0].copy()

    @property
    def coefficients_se(self) -> NDArray:
        """The standard errors of `coefficients`."""
        return jackknife_error(self._coefficients)

    def monomial_coefficients(self, centre: float = 0) -> dict[Term, float]:
        """The rule in Goldstein's form (3.22), in powers of x - centre.

        The entry (2, 1) multiplies each distinct monomial xᵢ² xⱼ, and the entry () is the constant.
        Far from `centre` these terms cancel, so call the rule to evaluate it.
        """
        return dict(zip(self.terms, self._monomials(centre)[0].tolist(), strict=True))

    def monomial_coefficients_se(self, centre: float = 0) -> dict[Term, float]:
        """The standard errors of `monomial_coefficients`."""
        errors = jackknife_error(self._monomials(centre))
        return dict(zip(self.terms, errors.tolist(), strict=True))

    def risk_table(self) -> "pd.DataFrame":
        """The best risk at each degree up to this rule's. Degree 0 gives the prior variance.

        For a tree it adds the risk of the full Bayes rule, and `efficiency`: that risk over each
        degree's. Other priors do not determine it.
        """
        import pandas as pd

        columns: dict[str, Any] = {"risk": self._risks[0], "risk_se": jackknife_error(self._risks)}
        if self._full_bayes is not None:
            least, error = self._full_bayes
            risks = self._risks[0]
            efficiency = np.divide(least, risks, out=np.ones_like(risks), where=risks > 0)
            columns |= {"full_bayes_risk": least, "full_bayes_se": error, "efficiency": efficiency}
        return pd.DataFrame(columns, pd.RangeIndex(self.degree + 1, name="degree"))

    def plot(self, ax: "Axes | None" = None) -> Any:
        """Draw `risk_table` from degree 1 on, with two standard errors around what is simulated."""
        from ptjax.results.plotting import BLUE, GREY, ORANGE, axes_or_new

        ax, table = axes_or_new(ax), self.risk_table()
        # The prior variance can be n times the rest, and would flatten them.
        shown = table.iloc[min(self.degree, 1) :]
        errors = 2 * shown["risk_se"] if self.risk_se else None
        ax.errorbar(
            shown.index, shown["risk"], errors, fmt="o-", color=BLUE, label="best polynomial"
        )
        if self._full_bayes is not None:
            least, error = self._full_bayes
            ax.axhline(least, color=ORANGE, linestyle="--", label="full Bayes rule")
            ax.axhspan(least - 2 * error, least + 2 * error, color=ORANGE, alpha=0.15, linewidth=0)
        ax.set(xlabel="degree", ylabel="Bayes risk", xticks=shown.index)
        ax.set_title(f"Moment {self.moment}, n = {self.sample_size:,}", loc="left")
        prior_variance = f"prior variance {table['risk'].iloc[0]:.3g}"
        ax.set_title(prior_variance, loc="right", color=GREY, fontsize="medium")
        ax.legend(frameon=False)
        return ax.figure

    @cached_property
    def _full_bayes(self) -> tuple[float, float] | None:
        return None if self._find_full_bayes is None else self._find_full_bayes()

    def _monomials(self, centre: float) -> NDArray:
        if not np.isfinite(origin := as_floats("centre", centre)).all() or origin.shape != ():
            raise InputError(f"centre is {centre!r}: it must be one finite number")
        orders, forms = self._basis.orders, self._basis.polynomials.in_powers(origin)
        counts = [math.perm(self.sample_size, len(t)) / symmetries(t) for t in orders.terms]
        return self._coefficients @ orders.expansion(forms) / counts

    def _read(self, x: Any) -> Any:
        if visible(x):
            x = as_floats("x", x)
            require_rows(np.isfinite(x), "x", x, "observations must be finite")
        else:
            x = jnp.asarray(x)
            x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
        if x.shape[-1:] == (self.sample_size,):
            return x
        if self.sample_size == 1:
            return x[..., None]
        raise InputError(
            f"x has shape {x.shape}: its last axis must hold the {self.sample_size:,} observations "
            "that this rule is for. Build another rule for another sample_size"
        )
