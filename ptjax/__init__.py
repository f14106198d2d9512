"""Pólya trees in JAX.

The public names are those in the ``__all__`` of the modules below. They load on first use, so
that importing ptjax does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ptjax.boxes import *  # noqa: F403
    from ptjax.checks import *  # noqa: F403
    from ptjax.density import *  # noqa: F403
    from ptjax.empirical_bayes import *  # noqa: F403
    from ptjax.inexact import *  # noqa: F403
    from ptjax.likelihoods import *  # noqa: F403
    from ptjax.linear_bayes import *  # noqa: F403
    from ptjax.regression import *  # noqa: F403
    from ptjax.results import *  # noqa: F403
    from ptjax.robust import *  # noqa: F403
    from ptjax.studies import *  # noqa: F403
    from ptjax.tables import *  # noqa: F403
    from ptjax.tree import *  # noqa: F403

# A name is looked for in this order, so the main job imports nothing that it does not need.
_PUBLIC_MODULES = (
    "checks",
    "results",
    "tables",
    "inexact",
    "likelihoods",
    "empirical_bayes",
    "tree",
    "robust",
    "density",
    "linear_bayes",
    "regression",
    "boxes",
    "studies",
)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name in _PUBLIC_MODULES:
        return import_module(f"ptjax.{name}")
    if not name.startswith("_"):
        for module in (import_module(f"ptjax.{each}") for each in _PUBLIC_MODULES):
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'ptjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [name for each in _PUBLIC_MODULES for name in import_module(f"ptjax.{each}").__all__]
