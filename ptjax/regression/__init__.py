"""Regression with Pólya tree errors (Lavine's section 4)."""

from ptjax.regression.driver import regress, regress_nonlinear
from ptjax.regression.fit import RegressionFit
from ptjax.regression.kernel import RegressionDraws, regression_kernel

__all__ = ["RegressionDraws", "RegressionFit", "regress", "regress_nonlinear", "regression_kernel"]
