"""The estimators: build a design, fit, wrap the fit, and compare with R if asked."""

from curvemix.api.components import fpca, mfpca
from curvemix.api.factor import factor_model
from curvemix.api.regression import concurrent, fmm, fosr

__all__ = ["concurrent", "factor_model", "fmm", "fosr", "fpca", "mfpca"]
