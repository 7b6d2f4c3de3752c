"""Regression, mixed models and principal components for data whose observations are curves."""

from importlib import import_module
from typing import TYPE_CHECKING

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

# Loaded on first use, so that the command line answers at once.
_LAZY = {
    "api": "concurrent factor_model fmm fosr fpca mfpca",
    "compare": "Comparison",
    "data": "Curves read_curves",
    "models.bases": "Cyclic Fourier PrincipalComponents PSpline Wavelet",
    "models.factor.options": "GaussianPrior",
    "results.components": "FPCAResult MFPCAResult",
    "results.concurrent": "ConcurrentResult",
    "results.factor": "FactorResult",
    "results.mixed": "MixedResult",
    "results.regression": "RegressionResult",
}

if TYPE_CHECKING:
    from curvemix import simulate
    from curvemix.api import concurrent, factor_model, fmm, fosr, fpca, mfpca
    from curvemix.compare import Comparison
    from curvemix.data import Curves, read_curves
    from curvemix.models.bases import Cyclic, Fourier, PrincipalComponents, PSpline, Wavelet
    from curvemix.models.factor.options import GaussianPrior
    from curvemix.results.components import FPCAResult, MFPCAResult
    from curvemix.results.concurrent import ConcurrentResult
    from curvemix.results.factor import FactorResult
    from curvemix.results.mixed import MixedResult
    from curvemix.results.regression import RegressionResult
else:

    def __getattr__(name: str) -> object:
        if name == "simulate":
            return import_module("curvemix.simulate")
        for module, names in _LAZY.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"curvemix.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'curvemix' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
