"""Penalised least squares or likelihood, with robust or independence-based errors."""

from __future__ import annotations

from curvemix.inference.uncertainty import Smoother, Uncertainty
from curvemix.linalg.penalised import fit_lightly, fit_penalised
from curvemix.regression.generalised import fit_generalised
from curvemix.regression.problem import Problem
from curvemix.regression.record import RegressionModel, Units
from curvemix.regression.units import least_squares_leverage, unit_scores

# Where events are few, residuals can be too. So a robust variance is at least this share of the
# family's own, for curves as units and for clusters, within which contrasts can be more precise.
_LEAST_SHARE = 0.6, 0.2


def fit_least_squares(problem: Problem, errors: str, units: Units) -> RegressionModel:
    """Fit as if all points were independent, and then allow for their correlation, or not."""
    if problem.family.gaussian:
        smooth = fit_penalised(problem.equations, problem.smoothing)
        df = max(problem.equations.n_points - smooth.edf.sum(), 1.0)
        noise = smooth.rss / df
    else:
        problem, smooth = fit_generalised(problem)
        df, noise = float("inf"), 1.0
    equations, regressors = problem.equations, problem.columns.regressors
    if errors == "independent":
        fits = [smooth]
        uncertainty = Uncertainty(covariance=noise * equations.normal, df=df)
    else:
        light = fit_lightly(equations, smooth, problem.detail)
        fits = [smooth, light]
        leverage = least_squares_leverage(problem, units, light.edf)
        scores = regressors.scores(
            problem.residual_points(light.coefficients), problem.spectrum.modes
        )
        least = _LEAST_SHARE[units.count < len(units.codes)] * equations.normal
        uncertainty = Uncertainty(
            leverage.correct(unit_scores(units, scores)),
            leverage=leverage,
            least=None if problem.family.gaussian else least,
        )
    smoothers = [
        Smoother(
            problem.unshifted(fit.coefficients),
            fit.inverse,
            noise**0.5 * fit.bias(problem.bias_prior(smooth.smoothing, fit.smoothing)),
        )
        for fit in fits
    ]
    return RegressionModel(
        problem, smoothers, smooth.smoothing, smooth.edf, noise, errors, units, uncertainty
    )
