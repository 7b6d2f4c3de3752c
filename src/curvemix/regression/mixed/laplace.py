"""Mixed models for curves that are not Gaussian, by the Laplace approximation to the likelihood.

Each pass replaces the family by weighted least squares at the current random curves, and improves
the Gaussian criterion of that. On its own this is penalised quasi-likelihood, which is biased
because it overlooks how the weights move the log-determinant. That movement is 2 d'W (fitted
link), with d half the weights' log-slope times the link's posterior variance. It equals fitting
the response less d, and subtracting d's own quadratic form. So the passes end at the optimum of
the Laplace criterion itself.

A curve's own deviation stays out of the link, and only correlates the working residuals. In the
link it could fit runs of one outcome exactly, and make the coefficients arbitrarily large.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from curvemix.errors import ConvergenceError
from curvemix.linalg.bases import Basis
from curvemix.linalg.grids import evenly_chosen
from curvemix.linalg.mode_blocks import add_mode_diagonal, null_projector
from curvemix.linalg.penalised_reml import Smooth
from curvemix.linalg.regressors import Points, combine_channels, times
from curvemix.progress import Progress
from curvemix.regression.dispersion import laplace_step, pearson_step
from curvemix.regression.family import Family, Linearised
from curvemix.regression.generalised import LONGEST_STEP, light_penalty
from curvemix.regression.mixed.blup import Posterior
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.optimise import OptimiserRecord, Point, improve, minimise
from curvemix.regression.mixed.reml import Evaluation, Likelihood
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.mixed.working import WorkingPart
from curvemix.regression.problem import Problem

# Limits on effort, far above what a converging fit needs.
MAX_PASSES = 200
_MAX_RESTARTS = 4
# Of the weighted sum of squared changes in the link, which is on the scale of the criterion.
_TOLERANCE = 1e-5
# Passes that creep, as under separation, settle for 0.03 standard errors after this many.
_PATIENCE, _COARSE = 40, 1e-3
# The gain in the criterion for which the passes begin again from another covariance.
_WORTHWHILE = 2e-4
# A mean square of the working response above this would mislead the first guess. Each
# random term then starts with a modest variance on the link scale.
_VAST, _MODEST = 1e3, 0.1

_LAPLACE = "Laplace approximation, by passes of weighted least squares"
QUASI_LIKELIHOOD = "Laplace approximation for the factors, with a working correlation within curves"
RUNS_NOTE = (
    "Effects are averaged over curves' own deviations, which enter as a working correlation. So "
    "there is no likelihood or AIC; residual='white' has them, if points are independent."
)


def fit_laplace(
    problem: Problem, structure: Structure, smooth: Smooth, tick: Progress
) -> tuple[Problem, Likelihood, Point, OptimiserRecord]:
    """Maximise the likelihood, with light smoothing, from the population-averaged fit `smooth`.

    With weights it is a pseudo-likelihood (Rabe-Hesketh and Skrondal 2006), in which they multiply
    each participant's part. The problem comes back without them, linearised at the predicted
    random curves.
    """
    equations, joint, emphasis = problem.equations, structure.joint, problem.weights
    problem = replace(problem, weights=None)
    exact = structure.options.residual == "white"
    penalty = light_penalty(problem, smooth)
    hidden = null_projector(add_mode_diagonal(equations.normal, penalty), equations.active)
    curves = np.zeros((len(problem.design.rows), structure.n_channels * joint.size))
    for span, weights in structure.tiers[-1].pieces:
        curves[:, span] = weights @ smooth.coefficients
    point, covariance, change, share, start = None, None, np.inf, 1.0, tick.done
    found: tuple[Problem, Likelihood, Point, OptimiserRecord] | None = None
    restarts, before = 0, np.zeros(curves.shape)
    for passes in range(1, MAX_PASSES + 1):
        problem = replace(problem, own_curves=(joint, structure.by_channel(curves)))
        part = _working(problem, structure, covariance)
        likelihood = Likelihood([part], equations.n_points, hidden, False, penalty, emphasis)
        if point is None:
            guess = _modest_start(problem, structure, likelihood)
            point, first = minimise(likelihood, structure.templates, guess, tick, tolerance=1.0)
        else:
            point = improve(likelihood, point, tick)
        posterior, reduction = Posterior(point.fit, structure.span), point.fit.reductions[0]
        step = posterior.fitted(own_curves=False) - curves
        pull = reduction.whiten(0 * step, True) - reduction.whiten(step, True)
        family, gain = problem.family, 0.0
        if family.shape_name and covariance is not None:
            family, gain = _dispersion_step(problem, structure, posterior, covariance)
        previous, change = change, float(np.vdot(step, pull)) + gain
        tolerance = tolerance_after(passes)
        if change < tolerance and covariance is not None:
            record = OptimiserRecord(
                _LAPLACE if exact else QUASI_LIKELIHOOD,
                first.start,
                _criterion(problem, structure, posterior, curves + step) if exact else np.nan,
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
        share, before = next_share(share, change > previous, np.vdot(before, pull)), step
        length = _largest_moves(problem, structure, step)[:, None]
        curves = curves + share * step * np.minimum(1, LONGEST_STEP / (length + 1e-300))
        problem, spread = replace(problem, family=family), part.random_covariance(point.fit)
        covariance = spread if covariance is None else covariance + share * (spread - covariance)
    if found is not None:
        return found
    raise ConvergenceError(
        f"The fit did not converge in {MAX_PASSES} passes. Use fewer random terms, a smaller "
        "random_basis, residual='white', or fosr with cluster=.",
        code="not_converged",
    )


def tolerance_after(passes: int) -> float:
    return _TOLERANCE if passes < _PATIENCE else _COARSE


def next_share(share: float, grew: bool, agreement: float) -> float:
    """How much of a step to take: less while the steps overshoot.

    Then they grow, or turn back, so that a step's `agreement` (product) with the last is negative.
    """
    return max(share / 2, 0.2) if grew or agreement < 0 else min(1.5 * share, 1.0)


def _largest_moves(problem: Problem, structure: Structure, step: np.ndarray) -> np.ndarray:
    """Of each curve's link. The weights are exponential in it, so its mean move matters less."""
    joint = structure.joint
    if not problem.design.channels:
        probes = joint.evaluate(evenly_chosen(problem.times, 2 * joint.size))
        return np.abs(step @ probes.T).max(axis=1)
    # A predictor's coefficient is in its units, and offsets the intercept if it is far from zero.
    moves, by_channel = np.zeros(len(step)), structure.by_channel(step)
    for points, _ in problem.design.points():
        own = np.abs(combine_channels(points, joint, by_channel))
        moves[points.rows] = np.max(own, axis=1, initial=0, where=~np.isnan(points.y))
    return moves


def _dispersion_step(
    problem: Problem, structure: Structure, posterior: Posterior, covariance: np.ndarray
) -> tuple[Family, float]:
    """By the likelihood if there is one; or else from what the curves' own deviations leave."""

    def at(points: Points, curves: np.ndarray) -> np.ndarray:
        return combine_channels(points, structure.joint, structure.by_channel(curves))

    tiers, weights = structure.tiers, problem.design.weights
    blocks = replace(problem, weights=weights).linearisations()
    if structure.options.residual == "white":
        # The shift moves the random curves by half the determinant's derivative in the scores.
        moved = posterior.random_part(tiers) - replace(posterior, adjusted=True).random_part(tiers)
        slopes = (
            (
                own,
                link_variance(own.original, structure.modes, covariance[0]),
                at(own.original, 2 * moved),
            )
            for own in blocks
        )
        return laplace_step(problem.family, slopes)
    # At the best covariance, the random curves' penalty equals their degrees of freedom.
    used = np.vecdot(posterior.pulls, posterior.random_part(tiers, own_curves=True))
    df = float(times(problem.design.counts - used, weights).sum())
    fitted = posterior.fitted(own_curves=True)
    return pearson_step(problem.family, ((own, at(own.original, fitted)) for own in blocks), df)


def _modest_start(
    problem: Problem, structure: Structure, likelihood: Likelihood
) -> tuple[tuple[Component, ...], None] | None:
    """The optimiser's own guess grows with the weighted response, which here can be vast."""
    if not problem.separated and likelihood.total < _VAST * likelihood.n_points:
        return None
    return tuple(c.with_variance(_MODEST * len(c.rows)) for c in structure.templates), None


def _working(problem: Problem, structure: Structure, covariance: np.ndarray | None) -> WorkingPart:
    """The weighted model, with the shift d that the random curves' `covariance` gives."""

    def shifted() -> Iterator[tuple[Points, np.ndarray]]:
        for local in problem.linearisations():
            points, modes = local.points, structure.modes
            d = np.zeros(1) if covariance is None else _shift(local, modes, covariance)
            shift = times(d, points.channels[0])
            yield points._replace(y=points.y - shift), shift

    return WorkingPart.of(problem, structure, shifted())


def _shift(local: Linearised, modes: Basis, covariance: np.ndarray) -> np.ndarray:
    """The working response's bias, to second order in the errors of the factors' curves b.

    The mean's bend adds -(mu'' / mu') var(b) / 2. Weights that follow b add their log-slope times
    cov(b, b + c): only the noise moves with them, and not a curve's own deviation c.
    """
    variance, *with_own = (link_variance(local.original, modes, each) for each in covariance)
    expected = replace(local, newton=False).skew
    if not with_own:
        # As in glmer's criterion, which has the expected curvature in place of the observed one.
        return expected * variance / 2
    return replace(local, newton=True).skew * variance / 2 + expected * with_own[0]


def link_variance(points: Points, basis: Basis, covariance: np.ndarray) -> np.ndarray:
    """The variance at each point, from every curve's `covariance` over channels and modes."""
    (rows, t, y, channels), size = points, basis.size
    variance, values = np.zeros(y.shape), basis.evaluate(t.ravel()).reshape(*t.shape, size)
    split = covariance[rows].reshape(len(y), len(channels), size, len(channels), size)
    for c, d in np.ndindex(len(channels), len(channels)):
        part = np.einsum("...tk,...tk->...t", values @ split[:, c, :, d], values)
        variance += times(times(part, channels[c]), channels[d])
    return variance


def _criterion(
    problem: Problem, structure: Structure, posterior: Posterior, curves: np.ndarray
) -> float:
    """Minus twice the Laplace log-likelihood, with the fixed effects' penalty.

    It is that of the data as they are, without the pull towards their mean. The determinant
    moves with the weights to first order, so the mode is settled by one more step.
    """
    fit, family = posterior.fit, replace(problem.family, pull=0.0)
    assert fit.likelihood.penalty is not None

    def linearised(at: np.ndarray) -> tuple[Problem, Evaluation]:
        own = structure.joint, structure.by_channel(at)
        exact = replace(problem, own_curves=own, family=family)
        part = _working(exact, structure, None)
        return exact, Evaluation(replace(fit.likelihood, parts=[part]), fit.roots)

    mode = Posterior(linearised(curves)[1], posterior.span, given=fit.coefficients)
    exact, settled = linearised(mode.fitted(own_curves=False))
    weights = problem.design.weights
    deviance = sum(local.deviance() for local in replace(exact, weights=weights).linearisations())
    # At the mode, the pull on a random curve is its inverse covariance times itself.
    penalty = times(np.vecdot(mode.pulls, mode.random_part(structure.tiers)), weights).sum()
    penalty += np.vdot(fit.likelihood.penalty, fit.coefficients**2)
    return float(deviance + penalty + settled.log_determinant)
