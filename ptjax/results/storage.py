"""Saved results: a zip of NumPy arrays with a JSON header, written atomically, with no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ptjax.checks import InputError
from ptjax.numerics.files import replacing
from ptjax.results import records

FORMAT_VERSION = 2

# Each module has restore(header, arrays, **code). A file names only its kind, never a module.
_RESTORERS = {
    "shrink": "ptjax.empirical_bayes.fit",
    "outcomes": "ptjax.empirical_bayes.outcomes.fit",
    "density": "ptjax.density.saving",
    "regression": "ptjax.regression.fit",
}
# Results that are plain records, and by module the classes that they may be built from.
_RECORDS: dict[str, dict[str, tuple[str, ...]]] = {
    "bounds": {"ptjax.robust.results": ("Bounds", "Envelope")},
    "points": {
        "ptjax.boxes.coordinates": ("Units",),
        "ptjax.boxes.density": ("PointDensity", "SampleRecord"),
        "ptjax.boxes.grid": ("Grid",),
        "ptjax.boxes.mixture": ("NormalMixture",),
        "ptjax.boxes.trees": ("Tree", "Trees"),
        "ptjax.tree.hidden_states": ("States",),
    },
    "comparison": {
        "ptjax.density.comparison": ("Comparison", "RankedSample"),
        "ptjax.boxes.comparison": ("PointComparison", "Regions", "Differences"),
    },
}


def save_record(path: str | os.PathLike[str], kind: str, result: Any) -> None:
    """Write a result that is one of the plain records of this `kind`."""
    arrays: dict[str, Any] = {}
    save(path, kind, {"record": records.encode(result, arrays)}, arrays)


def save(
    path: str | os.PathLike[str], kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a result of the given `kind`, for `load` to read."""
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, header=text, **arrays)


def refuse_unused(code: Mapping[str, Any]) -> None:
    """For the keywords of `load` that a result has not taken."""
    if code:
        raise InputError(f"this result does not need {', '.join(code)}: leave it out")


def load(path: str | os.PathLike[str], **code: Any) -> Any:
    """Read a fit, a comparison or bounds written by its ``save`` method.

    A file holds data only. If the fit used code of your own, pass it again by keyword, such as
    ``log_likelihood=``, ``base=`` or ``covariates=``. Methods that need it say so otherwise.
    """
    try:
        with Path(path).open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        header = json.loads(str(arrays.pop("header")))
        version, kind = header["format_version"], header["kind"]
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a fit saved by ptjax, or is damaged: {error}") from None
    if version > FORMAT_VERSION or kind not in _RESTORERS | _RECORDS:
        raise InputError(f"{path} was saved by a newer ptjax (format {version}): upgrade ptjax")
    if kind in _RECORDS:
        refuse_unused(code)
        modules = _RECORDS[kind].items()
        classes = {x: getattr(import_module(module), x) for module, names in modules for x in names}
        return records.decode(header["record"], arrays, classes)
    return import_module(_RESTORERS[kind]).restore(header, arrays, **code)
