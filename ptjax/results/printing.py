"""Numbers as text, with as many digits as their uncertainty calls for."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = {"r_hat": ".3f", "ess": ".0f"}


def with_error(value: float, error: float) -> str:
    """A value to the second digit of its standard error."""
    if not 1e-7 * abs(value) < error < math.inf:
        return f"{value:.7g}"
    place = math.floor(math.log10(error)) - 1
    if -9 < place < 6:
        return f"{value:.{max(-place, 0)}f} ± {error:.{max(-place, 0)}f}"
    digits = max(math.floor(math.log10(abs(value) or error)) - place, 0)
    return f"{value:.{digits}e} ± {error:.1e}"


def interval_line(title: str, summary: Mapping[str, float], level: float) -> str:
    """A sentence with a quantity's mean and interval, in as many digits as its sd calls for."""
    style = _style(summary, 2)
    mean, lower, upper = (format(summary[name], style) for name in ("mean", "lower", "upper"))
    return f"{title}: {mean} ({100 * level:g}% interval {lower} to {upper})."


def summary_text(summary: "pd.DataFrame") -> str:
    """A fit's summary. Each row shows its `sd` in its `mean`, even far from 0."""
    text = summary.astype(object)
    for name, row in summary.iterrows():
        style = _style(row, 3)
        text.loc[name] = [format(x, _FORMATS.get(column, style)) for column, x in row.items()]
    return text.to_string(index_names=False)


def _style(row: Mapping[str, float], digits: int) -> str:
    with np.errstate(invalid="ignore"):
        precision = np.nan_to_num(np.log10(abs(row["mean"]) / (row["sd"] or 1) + 1))
    return f".{int(np.clip(precision + digits, digits + 1, 15))}g"
