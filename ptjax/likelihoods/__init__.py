"""What a row says about its unit: a file for each family of likelihoods, and their registry.

The files load on first use, so that the command line can list its flags without importing JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ptjax.likelihoods.binomial import BinomialData as BinomialData
    from ptjax.likelihoods.custom import CustomData as CustomData
    from ptjax.likelihoods.data import UnitData as UnitData
    from ptjax.likelihoods.multivariate import MultivariateNormalData as MultivariateNormalData
    from ptjax.likelihoods.negative_binomial import NegativeBinomialData as NegativeBinomialData
    from ptjax.likelihoods.normal import NormalData as NormalData
    from ptjax.likelihoods.poisson import PoissonData as PoissonData
    from ptjax.likelihoods.selection import SignificanceFilter as SignificanceFilter
    from ptjax.likelihoods.student_t import StudentTData as StudentTData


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
    "negative_binomial": Kind(
        "NegativeBinomialData", "rates", ("counts", "exposure", "dispersion")
    ),
}
_FILES = {kind.class_name: file for file, kind in KINDS.items()} | {
    "CustomData": "custom",
    "MultivariateNormalData": "multivariate",
    "SignificanceFilter": "selection",
    "UnitData": "data",
}
__all__ = sorted(_FILES)


def __getattr__(name: str) -> Any:
    if name not in _FILES:
        raise AttributeError(f"module 'ptjax.likelihoods' has no attribute {name!r}")
    return getattr(import_module(f"ptjax.likelihoods.{_FILES[name]}"), name)
