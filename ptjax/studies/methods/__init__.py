"""The built-in methods, by the names that a config gives as `kind`."""

from ptjax.studies.methods.base import Method
from ptjax.studies.methods.oracle import Oracle
from ptjax.studies.methods.parametric import Hierarchical, Parametric
from ptjax.studies.methods.raw import Raw
from ptjax.studies.methods.regression import Regress
from ptjax.studies.methods.samples import Bounds, Density
from ptjax.studies.methods.trees import Dirichlet, Shrink, Tree

METHODS: dict[str, type[Method]] = {
    "shrink": Shrink,
    "tree": Tree,
    "dirichlet": Dirichlet,
    "raw": Raw,
    "parametric": Parametric,
    "hierarchical": Hierarchical,
    "oracle": Oracle,
    "density": Density,
    "bounds": Bounds,
    "regress": Regress,
}
