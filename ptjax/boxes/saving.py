"""Where `ptjax.load` finds a density of points."""

from typing import Any

from numpy.typing import NDArray

from ptjax.boxes.coordinates import Units
from ptjax.boxes.density import PointDensity, SampleRecord
from ptjax.boxes.grid import Grid
from ptjax.boxes.mixture import NormalMixture
from ptjax.boxes.trees import Tree, Trees
from ptjax.checks import InputError
from ptjax.results.records import decode
from ptjax.tree.hidden_states import States

_CLASSES = (PointDensity, SampleRecord, Units, Trees, Tree, Grid, NormalMixture, States)


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> PointDensity:
    if code:
        raise InputError(f"this fit needs no {min(code)}: leave it out")
    return decode(header["fit"], arrays, {each.__name__: each for each in _CLASSES})
