"""Where `ptjax.load` finds a density fit."""

from typing import Any

from numpy.typing import NDArray

from ptjax.density.fit import DensityFit, assemble
from ptjax.density.records import read_fit


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> DensityFit:
    """Rebuild a fit. A base other than NumPyro's plain ones must be passed again as ``base=``."""
    return assemble(*read_fit(header, arrays, code))
