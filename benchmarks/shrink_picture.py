"""Draws the README's picture, and the manual's forest plot."""

import re

import numpy as np

import ptjax
from benchmarks.measure import IMAGES
from ptjax.cli.figures import save_figure


def main():
    rng = np.random.default_rng(0)
    effects = np.where(rng.random(1000) < 0.7, rng.normal(-1, 0.5, 1000), rng.normal(3, 0.7, 1000))
    errors = rng.uniform(0.5, 1.5, 1000)
    fit = ptjax.shrink(ptjax.NormalData(rng.normal(effects, errors), errors))
    save_figure(fit.plot(label="effect"), IMAGES / "shrink.png")

    page = (IMAGES.parent / "decisions.md").read_text("utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names := {})
    save_figure(names["trials"].plot("forest", label="effect"), IMAGES / "forest.png")


if __name__ == "__main__":
    main()
