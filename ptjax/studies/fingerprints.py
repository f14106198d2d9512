"""Notices when a user's function has changed between two runs of one study."""

import hashlib
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np

from ptjax.studies.methods.base import on_host

_MAX_NESTING = 12


def fingerprint(function: Any) -> str:
    """A digest of its bytecode, its defaults and the constants that it closes over.

    Globals, and the contents of lists and other objects that may change as it runs, are not seen.
    """
    return hashlib.sha256(repr(_contents(function, _MAX_NESTING)).encode()).hexdigest()[:16]


def _contents(value: Any, depth: int) -> Any:
    match value:
        case None | int() | float() | str() | bytes():
            return value
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            parts: tuple = (jax.random.key_data(value),)
        case np.ndarray() | jax.Array():
            return np.asarray(value).tobytes()
        case frozenset():
            return sorted(map(repr, value))
        case tuple():
            parts = value
        case CodeType():
            parts = value.co_code, value.co_consts, value.co_names
        case FunctionType():
            closed = tuple(cell.cell_contents for cell in value.__closure__ or ())
            by_keyword = tuple((value.__kwdefaults__ or {}).items())
            parts = value.__code__, value.__defaults__, by_keyword, closed
        case partial():
            parts = value.func, value.args, tuple(value.keywords.items())
        case on_host():
            parts = (value.function,)
        case _:
            parts = (type(value).__qualname__, getattr(value, "__wrapped__", None))
    return [_contents(part, depth - 1) for part in parts] if depth else None
