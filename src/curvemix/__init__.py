"""Regression, mixed models and principal components for data whose observations are curves."""

from curvemix import simulate
from curvemix.api import concurrent, factor_model, fmm, fosr, fpca, mfpca
from curvemix.compare import Comparison
from curvemix.data import Curves, read_curves
from curvemix.errors import (
    ComparisonWarning,
    ConvergenceError,
    CurvemixError,
    CurvemixWarning,
    DataError,
    DataWarning,
    DependencyError,
    FitWarning,
    FormulaError,
    ModelError,
    OptionError,
    RError,
)
from curvemix.models.bases import Cyclic, Fourier, PrincipalComponents, PSpline, Wavelet
from curvemix.models.factor.options import GaussianPrior
from curvemix.results.components import FPCAResult, MFPCAResult
from curvemix.results.concurrent import ConcurrentResult
from curvemix.results.factor import FactorResult
from curvemix.results.mixed import MixedResult
from curvemix.results.regression import RegressionResult

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "ComparisonWarning",
    "ConcurrentResult",
    "ConvergenceError",
    "CurvemixError",
    "CurvemixWarning",
    "Curves",
    "Cyclic",
    "DataError",
    "DataWarning",
    "DependencyError",
    "FPCAResult",
    "FactorResult",
    "FitWarning",
    "FormulaError",
    "Fourier",
    "GaussianPrior",
    "MFPCAResult",
    "MixedResult",
    "ModelError",
    "OptionError",
    "PSpline",
    "PrincipalComponents",
    "RError",
    "RegressionResult",
    "Wavelet",
    "concurrent",
    "factor_model",
    "fmm",
    "fosr",
    "fpca",
    "mfpca",
    "read_curves",
    "simulate",
]
