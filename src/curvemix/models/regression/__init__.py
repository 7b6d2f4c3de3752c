"""The one regression model behind `fosr` and `fmm`."""

from curvemix.models.regression.fit import fit_regression
from curvemix.models.regression.kernel import KernelOptions
from curvemix.models.regression.record import RegressionModel
from curvemix.models.regression.structure import RandomOptions

__all__ = ["KernelOptions", "RandomOptions", "RegressionModel", "fit_regression"]
