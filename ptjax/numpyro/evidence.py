"""A tree's evidence as a factor: the population summed out."""

import numpyro
from jax import Array

from ptjax.checks import InputError
from ptjax.numpyro.jumps import refuse_gradient
from ptjax.tree.arguments import read_points
from ptjax.tree.polya_tree import PolyaTree, Values, require_tree

_JUMPS = (
    "a tree's evidence jumps when a point crosses the edge of a cell, and a latent variable moves "
    "the points or the edges, so NUTS and SVI would give a wrong answer. Keep the base fixed, or "
    "observe the points from polya_tree(..., smooth=True)"
)


def evidence_factor(name: str, tree: PolyaTree, x: Values, weights: Values | None = None) -> Array:
    """Add log p(x₁, ..., xₙ) to the model, for points from P ~ `tree`, and return it.

    P is integrated out, so there are no splits to sample. The tree's alphas may depend on latent
    values. Points or edges that do raise `InputError`, since the evidence jumps in them.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=1)
    >>> print(f"{evidence_factor('x', tree, [0.1, 0.2]):.4f}")  # log(4 / 3)
    0.2877
    """
    require_tree(tree)
    x = read_points(x, weights, None)[0]
    log_evidence = refuse_gradient(_JUMPS, tree.log_evidence(x, weights), (x, tree.edges))
    with numpyro.handlers.trace() as sites:
        numpyro.factor(name, log_evidence)
    # A handler such as `scope` may have renamed the site.
    if any(site["cond_indep_stack"] for site in sites.values()):
        raise InputError(
            f"evidence_factor {name!r} is inside a plate, which would count all its points once "
            "for each member: move it outside"
        )
    return log_evidence
