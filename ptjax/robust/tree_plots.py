"""The plot of a partly specified tree. Matplotlib loads when it is drawn."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, betaln, xlog1py, xlogy

from ptjax.checks import InputError
from ptjax.robust.bounds import sample_masses
from ptjax.robust.cells import MAX_SHAPED_CELLS, read_cells
from ptjax.sampling.chains import seed_key
from ptjax.tree import PolyaTree

_DRAWS, _MOST_SPLITS, _MOST_TICKS = 1000, 6, 6


def plot_partial_tree(
    tree: PolyaTree,
    shape: str | None = None,
    *,
    mode: float | None = None,
    reference_cdf: Callable[[NDArray], Any] | None = None,
    seed: int = 0,
    axes: Sequence[Any] | None = None,
) -> Any:
    """Lavine's Figures 1 to 3, for checking that a tree says what you meant. Returns the figure.

    They show the densities of the highest splits, the cells' average densities in 1,000 draws
    from the tree, and the CDF at the cut points in 1,000 draws that allow the shape.

    Args:
        reference_cdf: A CDF to mark in the third panel, in place of the tree's own mean.
        axes: Three axes to draw on.
    """
    from ptjax.results.plotting import new_panels

    cells = read_cells(tree, shape, mode)
    if len(cells.kept) > MAX_SHAPED_CELLS:
        raise InputError(f"the tree has {len(cells.kept):,} cells: plots take {MAX_SHAPED_CELLS}")
    free = np.asarray(tree.sample_measures(seed_key(seed), (_DRAWS,)).masses)
    shaped = free
    if cells.shape != "none":
        shaped = sample_masses(tree, cells.shape, mode=mode, num_samples=_DRAWS, seed=seed)
    splits, densities, cdfs = new_panels(3)[1] if axes is None else axes
    _plot_splits(splits, tree)

    means, bounded = np.exp(cells.log_means), np.isfinite(cells.widths)
    names = [f"[{a:.3g}, {b:.3g})" for a, b in zip(cells.edges, cells.edges[1:], strict=False)]
    heights, typical = free[:, cells.kept] / cells.widths, means / cells.widths
    _boxes(densities, heights[:, bounded], typical[bounded], np.array(names)[bounded], "mean")
    densities.set(title="Cell densities under the tree", xlabel="cell", ylabel="average density")

    cuts, below = cells.edges[1:-1], shaped[:, cells.kept].cumsum(axis=1)[:, :-1]
    marks, label = means.cumsum()[:-1], "mean under the tree"
    if reference_cdf is not None:
        marks, label = reference_cdf(cuts), "reference"
    _boxes(cdfs, below, marks, [f"{cut:.3g}" for cut in cuts], label)
    given = "" if cells.shape == "none" else f", if {cells.shape}"
    cdfs.set(title=f"Random CDFs{given}", xlabel="cut point", ylabel="probability below")
    return splits.figure


def _plot_splits(ax: Any, tree: PolyaTree) -> None:
    alpha, paths, shown = jax.device_get(tree.alpha).astype(float), [""], 0
    while paths and shown < _MOST_SPLITS:
        path = paths.pop(0)
        if (index := tree.layout.split_index(path)) is None:
            continue
        paths += [path + "0", path + "1"]
        a, b = alpha[index]
        if a > 0 and b > 0:
            low, high = betaincinv(a, b, [1e-4, 1 - 1e-4]).clip(1e-3, 1 - 1e-3)
            y = np.linspace(low, high, 300)
            density = np.exp(xlogy(a - 1, y) + xlog1py(b - 1, -y) - betaln(a, b))
            name = f"$Y_{{{path}}}$" if path else "$Y$"
            ax.plot(y, density, label=f"{name} ~ Beta({a:.3g}, {b:.3g})")
            shown += 1
    ax.set(title="Splits", xlabel="share that goes left", ylabel="density", xlim=(0, 1))
    ax.set_ylim(bottom=0)
    if shown:
        ax.legend(frameon=False, fontsize="small")


def _boxes(ax: Any, draws: NDArray, marks: Any, names: Any, label: str) -> None:
    from ptjax.results.plotting import BLUE, GREY, ORANGE

    if not len(names):
        return
    places, few = np.arange(len(names)), len(names) <= 16
    outliers = {"marker": ".", "markersize": 3, "markeredgecolor": GREY}
    line = {"color": BLUE, "linewidth": 1 if few else 0.5}
    parts = {f"{part}props": line for part in ("box", "whisker", "cap", "median")}
    ax.boxplot(draws, positions=places, showfliers=few, flierprops=outliers, **parts)
    ax.plot(places, marks, "D", color=ORANGE, markersize=6 if few else 2, label=label)
    every = -(-len(names) // _MOST_TICKS)
    ax.set_xticks(places[::every], names[::every], fontsize="small")
    ax.legend(frameon=False)
