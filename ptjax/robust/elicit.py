"""A partly specified tree from what a person can state: a few quantiles, and how sure they are."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError, as_floats, read_support, require_count, require_rows
from ptjax.tree import PolyaTree

MAX_QUANTILES = 1024


def tree_from_quantiles(
    support: tuple[float, float],
    probabilities: ArrayLike,
    values: ArrayLike,
    *,
    sample_size: ArrayLike | None = None,
    std_errors: ArrayLike | None = None,
    base: Distribution | None = None,
) -> PolyaTree:
    """A tree that cuts at `values`, under which the mass below each has the stated mean and spread.

    The mass F(x) below a value x with probability p has mean p and variance p (1 - p) / (n + 1),
    as if p had been estimated from n points. Both hold exactly, before any shape is imposed. The
    surest statements become the highest splits. With one n for all, the masses are Dirichlet.

    Args:
        support: The lowest and highest value; either may be infinite.
        probabilities, values: The quantiles, both increasing; at most 1,024.
        sample_size: n, one for all the quantiles or one for each.
        std_errors: In place of `sample_size`, the standard deviation of F(x).
        base: As for `PolyaTree.from_splits`. Robust bounds do not use it.

    >>> import ptjax
    >>> tree = ptjax.tree_from_quantiles((0, 10), [0.5, 0.9], [1, 4], sample_size=20)
    >>> print(tree.alpha.round(3))
    [[10. 10.]
     [ 8.  2.]]
    """
    p, x = as_floats("probabilities", probabilities), as_floats("values", values)
    ends = read_support(support)
    if p.ndim != 1 or p.shape != x.shape:
        raise InputError(
            f"probabilities has shape {p.shape} and values has shape {x.shape}: give two lists of "
            "one length"
        )
    require_count("the number of quantiles", len(p), 1, MAX_QUANTILES)
    for name, stated, (low, high) in (("probabilities", p, (0, 1)), ("values", x, ends)):
        ordered = (stated > np.append(low, stated[:-1])) & (stated < high)
        require_rows(ordered, name, stated, f"they must increase, between {low:g} and {high:g}")
    sizes = _read_sizes(p, sample_size, std_errors)
    splits = {path: (x[i], *alpha) for path, i, alpha in _match_moments(p, sizes)}
    return PolyaTree.from_splits((ends[0], ends[1]), splits, base)


def _read_sizes(p: NDArray, sample_size: ArrayLike | None, std_errors: ArrayLike | None) -> NDArray:
    if (sample_size is None) == (std_errors is None):
        raise InputError("say how sure you are with sample_size or with std_errors, and not both")
    name = "sample_size" if std_errors is None else "std_errors"
    stated = as_floats(name, sample_size if std_errors is None else std_errors)
    if stated.shape not in ((), p.shape):
        raise InputError(f"{name} has shape {stated.shape}: give one number, or {len(p)}")
    stated = np.broadcast_to(stated, p.shape)
    require_rows((stated > 0) & (stated < np.inf), name, stated, "it must be finite and above 0")
    if std_errors is None:
        return stated
    sizes = p * (1 - p) / stated**2 - 1
    require_rows(sizes > 0, name, stated, "for a probability p it must be below sqrt(p (1 - p))")
    return sizes


def _match_moments(p: NDArray, sizes: NDArray) -> list[tuple[str, int, NDArray]]:
    """Each split's path, quantile and alphas.

    In a cell from a to b, F(x) = F(a) + Y (F(b) - F(a)). Y supplies whatever variance F(x) does
    not inherit from F(a) and F(b).
    """
    splits = []
    waiting = [("", 0, len(p), np.array([0.0, 1.0]), np.zeros((2, 2)))]
    while waiting:
        path, start, stop, means, covariance = waiting.pop()
        if start == stop:
            continue
        surest = start + np.flatnonzero(sizes[start:stop] == sizes[start:stop].max())
        i = int(surest[(len(surest) - 1) // 2])
        width, across = means[1] - means[0], np.array([-1, 1])
        shares = np.array([p[i] - means[0], means[1] - p[i]]) / width
        with_ends, variance = covariance @ shares[::-1], p[i] * (1 - p[i]) / (sizes[i] + 1)
        inherited = shares[::-1] @ with_ends
        most = shares.prod() * (width**2 + across @ covariance @ across)
        total = most / (variance - inherited) - 1
        if not total > 0:
            raise InputError(
                f"the quantile at probability {p[i]:g} has standard error {variance**0.5:.3g}, "
                f"but surer quantiles around it hold that below {(inherited + most) ** 0.5:.3g}: "
                "be surer of it, or less sure of them"
            )
        splits.append((path, i, total * shares))
        joint = np.insert(np.insert(covariance, 1, with_ends, 0), 1, 0, 1)
        joint[:, 1] = np.insert(with_ends, 1, variance)
        waiting.append((path + "0", start, i, np.array([means[0], p[i]]), joint[:2, :2]))
        waiting.append((path + "1", i + 1, stop, np.array([p[i], means[1]]), joint[1:, 1:]))
    return splits
