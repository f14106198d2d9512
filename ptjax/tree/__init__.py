"""Pólya trees (Lavine 1994, section 1) and the random distributions that they generate.

The public names load on first use. They need NumPyro, which `beta` and `layout` do not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ptjax.tree.measure import RandomMeasure
    from ptjax.tree.polya_tree import PolyaTree
    from ptjax.tree.schedules import DirichletProcess, Geometric, Power, Schedule

__all__ = ["DirichletProcess", "Geometric", "PolyaTree", "Power", "RandomMeasure", "Schedule"]
_HOMES = {"PolyaTree": "polya_tree", "RandomMeasure": "measure"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ptjax.tree' has no attribute {name!r}")
    return getattr(import_module(f"ptjax.tree.{_HOMES.get(name, 'schedules')}"), name)
