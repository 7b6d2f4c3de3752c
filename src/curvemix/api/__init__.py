"""The estimators: build a design, fit, wrap the fit, and compare with R if asked."""

from curvemix.api.components import fpca, mfpca
from curvemix.api.regression import fmm, fosr

__all__ = ["fmm", "fosr", "fpca", "mfpca"]
