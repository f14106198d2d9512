"""Draws the pictures of empirical Bayes in docs/images, including Lavine's Figures 4 and 5."""

from pathlib import Path

import numpy as np
import numpyro.distributions as dist

import ptjax
from ptjax.cli.figures import save_figure

IMAGES = Path(__file__).parents[1] / "docs" / "images"
# Berry and Christensen's estimates under a Dirichlet process, as Lavine quotes them.
QUOTED = [0.1143, 0.2178, 0.7795]


def main():
    lots = ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5)
    fit = ptjax.shrink(
        lots, ptjax.PolyaTree(dist.Uniform(0, 1)), sampler="collapsed", num_samples=5000
    )
    figure = fit.plot(
        "units", rows=[0, 1, 4], names=["lots 1, 3, 4 and 6", "lot 2", "lot 5"], label="defect rate"
    )
    figure.axes[0].plot(
        QUOTED, [0, 0, 0], "kD", clip_on=False, label="Berry and Christensen (quoted)"
    )
    figure.axes[0].legend(frameon=False, loc="upper center")
    save_figure(figure, IMAGES / "lavine-figure-4.png")
    save_figure(
        fit.plot("pairs", names=[f"lot {lot}" for lot in range(1, 7)]),
        IMAGES / "lavine-figure-5.png",
    )

    rng = np.random.default_rng(0)
    effects = np.where(rng.random(1000) < 0.7, rng.normal(-1, 0.5, 1000), rng.normal(3, 0.7, 1000))
    errors = rng.uniform(0.5, 1.5, 1000)
    fit = ptjax.shrink(ptjax.NormalData(rng.normal(effects, errors), errors))
    save_figure(fit.plot(label="effect"), IMAGES / "shrink.png")


if __name__ == "__main__":
    main()
