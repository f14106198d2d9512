"""Writes a verb's plot."""

from pathlib import Path
from typing import Any

from ptjax.numerics.files import replacing

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def save_figure(figure: Any, path: Path) -> None:
    import matplotlib.pyplot as plt

    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)
    plt.close(figure)
