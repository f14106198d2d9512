"""Numbers as text, with as many digits as their uncertainty calls for."""

import math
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


def summary_text(summary: "pd.DataFrame") -> str:
    """A fit's summary. Each row shows its `sd` in its `mean`, even far from 0."""
    text = summary.astype(object)
    for name, row in summary.iterrows():
        with np.errstate(invalid="ignore"):
            precision = np.nan_to_num(np.log10(abs(row["mean"]) / (row["sd"] or 1) + 1))
        style = f".{int(np.clip(precision + 3, 4, 15))}g"
        text.loc[name] = [format(x, _FORMATS.get(column, style)) for column, x in row.items()]
    return text.to_string(index_names=False)
