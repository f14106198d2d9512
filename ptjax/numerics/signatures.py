"""Text that names a program's static values and pytree structures alike in every process."""

import ast
import dataclasses
import pkgutil
from enum import Enum
from typing import Any

import numpy as np
from jax.tree_util import PyTreeDef, default_registry

# The code of these is fixed by the versions that the cache is keyed on.
_KNOWN_PACKAGES = ("ptjax", "numpyro", "jax", "numpy", "builtins")


class Unnamed(Exception):
    """A value whose behaviour no text can vouch for, such as a user's function."""


def describe(value: Any) -> str:
    """Values that are described alike are traced alike. Literals are described by their `repr`."""
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return repr(value)
    if type(value) in (tuple, list):
        items = "".join(f"{describe(item)}," for item in value)
        return f"({items})" if type(value) is tuple else f"[{items}]"
    if isinstance(value, PyTreeDef):
        return describe((value.node_data(), value.children()))
    if isinstance(value, Enum):
        return f"{describe(type(value))}.{value.name}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return describe(type(value)) + describe(fields)
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    if module.partition(".")[0] in _KNOWN_PACKAGES and _is_named(value, f"{module}:{name}"):
        return f"{module}:{name}"
    raise Unnamed(value)


def _is_named(value: Any, name: str) -> bool:
    """A closure, a bound method or a wrapper carries a name that leads to something else."""
    try:
        found = pkgutil.resolve_name(name)
    except (ValueError, AttributeError, ImportError):
        return value is type(None)
    return value is found or value is getattr(found, "__wrapped__", None)


def write_structure(structure: PyTreeDef) -> Any:
    """A pytree's structure as JSON."""
    node = structure.node_data()
    return node and [*map(describe, node), [*map(write_structure, structure.children())]]


def read_structure(written: Any, inputs: PyTreeDef) -> PyTreeDef:
    """The structure of a program's result. Its static values are literals, or are in `inputs`."""
    known: dict[str, Any] = {describe(type(None)): type(None)}
    pending = [inputs]
    for each in pending:
        known |= {describe(value): value for value in each.node_data() or ()}
        pending += each.children()

    def read(written: Any) -> PyTreeDef:
        if written is None:
            return PyTreeDef.from_node_data_and_children(default_registry, None, [])
        kind, static, children = written
        try:
            node = (
                known[kind] if kind in known else pkgutil.resolve_name(kind),
                known[static] if static in known else ast.literal_eval(static),
            )
        except (ValueError, SyntaxError):
            raise Unnamed(static) from None
        return PyTreeDef.from_node_data_and_children(default_registry, node, map(read, children))

    return read(written)
