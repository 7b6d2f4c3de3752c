"""Penalised least squares, with robust or independence-based errors."""

from __future__ import annotations

from curvemix.models.regression.problem import Problem
from curvemix.models.regression.record import RegressionModel, Units
from curvemix.models.regression.units import find_leverage, least_squares_roots, sum_by_unit
from curvemix.numerics.mode_blocks import multiply
from curvemix.numerics.penalised import fit_penalised
from curvemix.numerics.residuals import project_blocks
from curvemix.numerics.uncertainty import Uncertainty


def fit_least_squares(problem: Problem, errors: str, units: Units) -> RegressionModel:
    """Fit as if all points were independent, and then allow for their correlation, or not."""
    x = problem.columns.x
    smooth = fit_penalised(problem.equations, problem.smoothing)
    residuals = project_blocks(
        problem.residuals(smooth.coefficients), len(x), problem.spectrum.modes
    )
    df = max(problem.equations.n_points - smooth.edf.sum(), 1.0)
    noise = float(residuals.squares.sum() / df)
    bias = noise * smooth.bias()
    if errors == "independent":
        uncertainty = Uncertainty(bias, sampling=noise * smooth.inverse - bias, df=df)
    else:
        leverage = find_leverage(problem, units, least_squares_roots(problem, units), smooth.edf)
        scores = leverage.correct(sum_by_unit(units, x, residuals.products))
        uncertainty = Uncertainty(bias, multiply(smooth.inverse, scores), leverage=leverage)
    coefficients = problem.unshifted(smooth.coefficients)
    return RegressionModel(
        problem, coefficients, smooth.smoothing, smooth.edf, noise, errors, units, uncertainty
    )
