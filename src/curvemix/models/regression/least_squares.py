"""Penalised least squares, with robust or independence-based errors."""

from __future__ import annotations

from curvemix.models.regression.problem import Problem
from curvemix.models.regression.record import RegressionModel, Units
from curvemix.models.regression.units import find_leverage, least_squares_roots, sum_by_unit
from curvemix.numerics.penalised import fit_lightly, fit_penalised
from curvemix.numerics.residuals import project_blocks
from curvemix.numerics.uncertainty import Smoother, Uncertainty


def fit_least_squares(problem: Problem, errors: str, units: Units) -> RegressionModel:
    """Fit as if all points were independent, and then allow for their correlation, or not."""
    x, equations = problem.columns.x, problem.equations
    smooth = fit_penalised(equations, problem.smoothing)
    df = max(equations.n_points - smooth.edf.sum(), 1.0)
    noise = smooth.rss / df
    if errors == "independent":
        fits = [smooth]
        uncertainty = Uncertainty(covariance=noise * equations.normal, df=df)
    else:
        light = fit_lightly(equations, smooth, problem.detail)
        fits = [smooth, light]
        left = project_blocks(problem.residuals(light.coefficients), len(x), problem.spectrum.modes)
        roots = least_squares_roots(problem, units)
        leverage = find_leverage(problem, units, roots, light.edf)
        scores = leverage.correct(sum_by_unit(units, x, left.products))
        uncertainty = Uncertainty(scores, None, leverage)
    smoothers = [
        Smoother(
            problem.unshifted(fit.coefficients),
            fit.inverse,
            noise**0.5 * fit.bias(smooth.smoothing),
        )
        for fit in fits
    ]
    return RegressionModel(
        problem, smoothers, smooth.smoothing, smooth.edf, noise, errors, units, uncertainty
    )
