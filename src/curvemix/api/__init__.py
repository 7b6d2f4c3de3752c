"""The estimators: build a design, fit, wrap the fit, and compare with R if asked."""

from curvemix.api.components import fpca, mfpca
from curvemix.api.regression import concurrent, fmm, fosr

__all__ = ["concurrent", "fmm", "fosr", "fpca", "mfpca"]
