"""`fit_density`: checks its arguments, and fits values on a line or points."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from ptjax.checks import (
    InputError,
    column_or_points,
    read_support,
    require_count,
)
from ptjax.density.fit import DensityFit, fit_observations
from ptjax.density.model import Prior, read_model
from ptjax.density.observations import observe
from ptjax.inexact import CensoredData
from ptjax.sampling.chains import warn_if_poor
from ptjax.tree import PolyaTree

if TYPE_CHECKING:
    from ptjax.boxes import PointDensity


def fit_density(
    x: ArrayLike | CensoredData,
    *,
    weights: ArrayLike | None = None,
    support: tuple[float | None, float | None] | None = None,
    rounding: float | None = None,
    prior: Prior | None = None,
    base: Distribution | None = None,
    depth: int | None = None,
    shift: bool | None = None,
    num_samples: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> "DensityFit | PointDensity":
    """Estimate a density, with its uncertainty, from exact, rounded or censored values.

    The default is the average of 2,048 adaptive Pólya trees, one for each shift of a fine grid,
    centred on a simple distribution fitted to the data. It is exact, with no sampling, unless some
    values are censored. Then it is the average of 16 shifted trees, each sampled by Gibbs.
    A value that repeats far more than rounding explains becomes an atom.

    Points in 2 to 5 dimensions give a `PointDensity`. They take `weights`, `rounding` (one unit, or
    one for each column), `prior`, `depth` (14 by default, and at most 16) and `seed`.

    Args:
        x: The values, (n,); `CensoredData`; or points, (n, dimensions).
        weights: How many times each row occurred. An uncensored row's may be fractional.
        support: The lowest and highest possible value, such as ``(0, None)``.
        rounding: The finest unit that the values were rounded to, or 0 to take each as exact, with
            no atoms. By default it is read from the ties, unless the prior is a `PolyaTree`.
        prior: `AdaptiveTree` (the default), `OptionalTree`, `PlainTree`, or a `PolyaTree`.
        base: A NumPyro distribution to centre on. Its quantiles become the cells.
        depth: The number of levels, at most 13. The default is 11, or 8 for censored data.
        shift: Whether to average over shifted partitions, as by default. False gives one tree.
        num_samples: For censored data, the draws to keep from each of 4 chains, rounded up to a
            multiple of 16. By default the chains run until they converge.
        seed: Fixes the posterior draws, and so the bands.
        progress: Whether a long run shows a bar. By default it does on a terminal.

    >>> import numpy as np, ptjax
    >>> fit = ptjax.fit_density(np.random.default_rng(0).normal(size=2000))
    >>> print(f"{fit.pdf(0.0):.1f} {fit.cdf(0.0):.1f}")
    0.4 0.5
    """
    require_count("seed", seed, 0, 2**64 - 1)
    x, has_columns = column_or_points("x", x)
    if has_columns:
        from ptjax.boxes.driver import fit_points, refuse_options

        refuse_options(support, base, shift, num_samples, progress)
        return fit_points(x, weights, rounding, prior, depth, seed)
    model = read_model(prior, base, depth, shift)
    if model.cells is not None:
        if support is not None:
            raise InputError("the base sets the support: leave support out, or truncate the base")
        support = model.cells.edges[0], model.cells.edges[-1]
    if num_samples is not None and not isinstance(x, CensoredData):
        raise InputError("num_samples is for censored data: use fit.draws(number) instead")
    rounding = 0 if rounding is None and isinstance(prior, PolyaTree) else rounding
    batch = observe(x, weights, read_support(support), rounding)
    fit = fit_observations(model, batch, 0.0, num_samples, seed, progress)
    warn_if_poor(fit.diagnostics)
    return fit
