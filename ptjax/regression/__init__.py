"""Regression with Pólya tree errors (Lavine's section 4)."""

from ptjax.regression.kernel import RegressionDraws, regression_kernel

__all__ = ["RegressionDraws", "regression_kernel"]
