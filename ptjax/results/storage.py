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

FORMAT_VERSION = 2

# Each module has restore(header, arrays, **code). A file names only its kind, never a module.
_RESTORERS = {
    "shrink": "ptjax.empirical_bayes.fit",
    "outcomes": "ptjax.empirical_bayes.outcomes.fit",
    "density": "ptjax.density.saving",
    "points": "ptjax.boxes.saving",
    "regression": "ptjax.regression.fit",
}


def save(
    path: str | os.PathLike[str], kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a result of the given `kind`, for `load` to read."""
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, header=text, **arrays)


def load(path: str | os.PathLike[str], **code: Any) -> Any:
    """Read a fit written by its ``save`` method.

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
    if version > FORMAT_VERSION or kind not in _RESTORERS:
        raise InputError(f"{path} was saved by a newer ptjax (format {version}): upgrade ptjax")
    return import_module(_RESTORERS[kind]).restore(header, arrays, **code)
