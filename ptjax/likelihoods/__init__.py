"""What a row says about its unit: a file for each family of likelihoods, and their registry.

The files load on first use, so that the command line can list its flags without importing JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ptjax.likelihoods.binomial import BinomialData
    from ptjax.likelihoods.custom import CustomData
    from ptjax.likelihoods.data import UnitData
    from ptjax.likelihoods.multivariate import MultivariateNormalData
    from ptjax.likelihoods.normal import NormalData
    from ptjax.likelihoods.poisson import PoissonData
    from ptjax.likelihoods.selection import SignificanceFilter
    from ptjax.likelihoods.student_t import StudentTData

__all__ = [
    "BinomialData",
    "CustomData",
    "MultivariateNormalData",
    "NormalData",
    "PoissonData",
    "SignificanceFilter",
    "StudentTData",
    "UnitData",
]


class Kind(NamedTuple):
    """A kind of data: its class, what it estimates, and the class's arguments, outcome first.

    `defaults` are those of a study's scenario.
    """

    class_name: str
    about: str
    arguments: tuple[str, ...]
    defaults: tuple[float, ...] = ()

    @property
    def data_class(self) -> Any:
        return __getattr__(self.class_name)


# A key is a file in this folder, a flag of `ptjax shrink`, and a value of a scenario's `data`.
KINDS = {
    "normal": Kind("NormalData", "estimates", ("estimates", "std_errors"), (1.0,)),
    "student_t": Kind("StudentTData", "estimates", ("estimates", "std_errors", "df")),
    "binomial": Kind("BinomialData", "proportions", ("successes", "trials")),
    "poisson": Kind("PoissonData", "rates", ("counts", "exposure"), (1.0,)),
}


def __getattr__(name: str) -> Any:
    files = {kind.class_name: file for file, kind in KINDS.items()}
    files |= {"CustomData": "custom", "UnitData": "data", "SignificanceFilter": "selection"}
    files["MultivariateNormalData"] = "multivariate"
    if name not in files:
        raise AttributeError(f"module 'ptjax.likelihoods' has no attribute {name!r}")
    return getattr(import_module(f"ptjax.likelihoods.{files[name]}"), name)
