"""Mixed models for binary and count curves, by the Laplace approximation to the likelihood.

Each pass replaces the family by weighted least squares at the current random curves, and improves
the Gaussian criterion of that. On its own this is penalised quasi-likelihood, which is biased
because it overlooks how the weights move the log-determinant. That movement is 2 d'W (fitted
link), with d half the weights' log-slope times the link's posterior variance. It equals fitting
the response less d, and subtracting d's own quadratic form. So the passes end at the optimum of
the Laplace criterion itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from curvemix.errors import ConvergenceError, FitWarning, warn
from curvemix.linalg.bases import Basis
from curvemix.linalg.mode_blocks import add_mode_diagonal, null_projector
from curvemix.linalg.penalised import Smooth
from curvemix.linalg.regressors import Points, times
from curvemix.progress import Progress
from curvemix.regression.generalised import light_penalty
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.curve_products import general_grams
from curvemix.regression.mixed.likelihood import Evaluation, Likelihood
from curvemix.regression.mixed.optimise import OptimiserRecord, Point, improve, minimise
from curvemix.regression.mixed.parts import GeneralPart
from curvemix.regression.mixed.posterior import Posterior
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem

_MAX_PASSES = 200
_MAX_RESTARTS = 4
# Of the weighted sum of squared changes in the link, which is on the scale of the criterion.
_TOLERANCE = 1e-5
# Passes that creep, as under separation, settle for 0.03 standard errors after this many.
_PATIENCE, _COARSE = 40, 1e-3
_LONGEST_STEP = 3.0
# The gain in the criterion for which the passes begin again from another covariance.
_WORTHWHILE = 2e-4
# Beyond this variance on the link scale, a curve's own deviation all but decides its outcomes.
_MOST_OWN_VARIANCE = 4.0
_VAST = 1e3

_LAPLACE = "Laplace approximation, by passes of weighted least squares"
QUASI_LIKELIHOOD = "Laplace approximation for the factors, with a working correlation within curves"
RUNS_NOTE = (
    "The outcomes come in long runs, as gaze does, or are rare, so a random curve for each curve "
    "would fit them exactly and make the coefficients arbitrarily large. The coefficients are "
    "therefore averaged over curves' own deviations, which are allowed for as a correlation, with "
    "no likelihood."
)


def fit_laplace(
    problem: Problem, structure: Structure, smooth: Smooth, tick: Progress
) -> tuple[Problem, Likelihood, Point, OptimiserRecord]:
    """Maximise the likelihood, with light smoothing, from the population-averaged fit `smooth`.

    The problem comes back linearised at the predicted random curves.
    """
    outcome = _iterate(problem, structure, smooth, tick, own_curves=True)
    if outcome is None:
        warn(RUNS_NOTE, FitWarning)
        outcome = _iterate(problem, structure, smooth, tick, own_curves=False)
    assert outcome is not None
    return outcome


def _iterate(
    problem: Problem, structure: Structure, smooth: Smooth, tick: Progress, own_curves: bool
) -> tuple[Problem, Likelihood, Point, OptimiserRecord] | None:
    """Without `own_curves`, those stay out of the link and only correlate the working residuals.

    None means that their variance ran away.
    """
    equations, joint, options = problem.equations, structure.joint, structure.options
    scarce = problem.family.events < len(problem.design.rows)
    bounded = own_curves and (problem.family.name == "binomial" or scarce)
    bounded &= options.covariance == options.residual == "smooth"
    penalty = light_penalty(problem, smooth)
    hidden = null_projector(add_mode_diagonal(equations.normal, penalty), equations.active)
    rows = np.arange(len(problem.design.rows))
    curves = np.zeros((len(rows), structure.n_channels * joint.size))
    for span, weights in structure.tiers[-1].pieces:
        curves[:, span] = weights @ smooth.coefficients
    point, covariance, change, share, start = None, None, np.inf, 1.0, tick.done
    found: tuple[Problem, Likelihood, Point, OptimiserRecord] | None = None
    restarts = 0
    for passes in range(1, _MAX_PASSES + 1):
        problem = replace(problem, own_curves=(joint, structure.by_channel(curves)))
        grams = general_grams(_adjusted(problem, joint, covariance), len(rows), joint)
        part = GeneralPart(rows, structure.tiers, grams, structure.span, n_sides=2)
        likelihood = Likelihood([part], equations.n_points, hidden, False, penalty)
        if point is None:
            guess = _modest_start(problem, structure, likelihood)
            point, first = minimise(likelihood, structure.templates, guess, tick, tolerance=1.0)
        else:
            point = improve(likelihood, point, tick)
        if bounded and np.trace(point.components[-1].matrix) > _MOST_OWN_VARIANCE:
            return None
        posterior, reduction = Posterior(point.fit, structure.span), point.fit.reductions[0]
        step = posterior.fitted(own_curves) - curves
        if own_curves:
            size = np.vdot(step, grams[:, 0, :-2, :-2] @ step[..., None])
        else:
            size = np.vdot(step, reduction.whiten(0 * step, True) - reduction.whiten(step, True))
        previous, change = change, float(size)
        tolerance = _TOLERANCE if passes < _PATIENCE else _COARSE
        if change < tolerance and covariance is not None:
            record = OptimiserRecord(
                _LAPLACE if own_curves else QUASI_LIKELIHOOD,
                first.start,
                _criterion(problem, posterior, curves + step) if own_curves else np.nan,
                *(tick.done - start, passes, change, tolerance),
                reason="the fitted curves stopped changing",
            )
            if found is not None and found[-1].criterion < record.criterion:
                return found
            last, found = found, (problem, likelihood, point, record)
            restarts += 1
            stalled = last is not None and record.criterion > last[-1].criterion - _WORTHWHILE
            if stalled or restarts > _MAX_RESTARTS:
                return found
            # Small steps cannot leave a flat or faint shape, so the other shapes are tried now.
            here = point.components, None
            try:
                rival = minimise(likelihood, structure.templates, here, tick, _TOLERANCE)[0]
            except ConvergenceError:
                return found
            if rival.fit.criterion > point.fit.criterion - _WORTHWHILE:
                return found
            point, change = rival, np.inf
            continue
        # Shorten the steps while they overshoot, and any that would move a curve very far.
        share = max(share / 2, 0.2) if change > previous else min(1.5 * share, 1.0)
        length = np.linalg.norm(step, axis=1, keepdims=True)
        curves = curves + share * step * np.minimum(1, _LONGEST_STEP / (length + 1e-300))
        moments = point.fit.reverse(0, 0)[0][1]
        spread = reduction.spread(moments, own_curves)
        covariance = spread if covariance is None else covariance + share * (spread - covariance)
    if found is not None:
        return found
    raise ConvergenceError(
        f"The fit did not converge in {_MAX_PASSES} passes. Use fewer random terms, a smaller "
        "random_basis, residual='white', or fosr with cluster=.",
        code="not_converged",
    )


def _modest_start(
    problem: Problem, structure: Structure, likelihood: Likelihood
) -> tuple[tuple[Component, ...], None] | None:
    """The optimiser's own guess grows with the weighted response, which here can be vast."""
    if not problem.separated and likelihood.total < _VAST * likelihood.n_points:
        return None
    return tuple(c.with_matrix(0.1 * np.eye(len(c.rows))) for c in structure.templates), None


def _adjusted(
    problem: Problem, basis: Basis, covariance: np.ndarray | None
) -> Iterator[tuple[Points, tuple[np.ndarray]]]:
    """The weighted working response less d, with the weighted d."""
    for local in problem.linearisations():
        variance = 0 if covariance is None else link_variance(local.original, basis, covariance)
        points = local.points
        shift = local.skew * variance / 2 * points.channels[0]
        yield points._replace(y=points.y - shift), (shift,)


def link_variance(points: Points, basis: Basis, covariance: np.ndarray) -> np.ndarray:
    """The variance at each point, from every curve's `covariance` over channels and modes."""
    (rows, t, y, channels), size = points, basis.size
    variance, values = np.zeros(y.shape), basis.evaluate(t.ravel()).reshape(*t.shape, size)
    split = covariance[rows].reshape(len(y), len(channels), size, len(channels), size)
    for c, d in np.ndindex(len(channels), len(channels)):
        part = np.einsum("...tk,...tk->...t", values @ split[:, c, :, d], values)
        variance += times(times(part, channels[c]), channels[d])
    return variance


def _criterion(problem: Problem, posterior: Posterior, curves: np.ndarray) -> float:
    """Minus twice the Laplace log-likelihood, with the fixed effects' penalty.

    It is that of the data as they are, without the pull towards their mean. The determinant
    moves with the weights to first order, so the mode is settled by one more step.
    """
    fit, (basis, pieces) = posterior.fit, problem.own_curves or (None, {})
    assert basis is not None and fit.likelihood.penalty is not None
    (last,), family = fit.likelihood.parts, replace(problem.family, pull=0.0)

    def linearised(at: np.ndarray) -> tuple[Problem, Evaluation]:
        split = dict(zip(pieces, np.split(at, len(pieces), axis=1), strict=True))
        exact = replace(problem, own_curves=(basis, split), family=family)
        grams = general_grams(_adjusted(exact, basis, None), len(at), basis)
        part = GeneralPart(last.rows, last.tiers, grams, posterior.span, n_sides=2)
        return exact, Evaluation(replace(fit.likelihood, parts=[part]), fit.roots)

    mode = Posterior(linearised(curves)[1], posterior.span, given=fit.coefficients)
    exact, settled = linearised(mode.fitted(own_curves=True))
    deviance = sum(local.deviance() for local in exact.linearisations())
    # At the mode, the pull on a random curve is its inverse covariance times itself.
    penalty = np.vdot(mode.pulls, mode.random_part(last.tiers, own_curves=True))
    penalty += np.vdot(fit.likelihood.penalty, fit.coefficients**2)
    return float(deviance + penalty + settled.log_determinant)
