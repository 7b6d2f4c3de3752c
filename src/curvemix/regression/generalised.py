"""Penalised likelihood for curves that are not Gaussian, by repeated weighted least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from curvemix.errors import ConvergenceError, FitWarning, warn
from curvemix.linalg.mode_blocks import multiply, pointwise_blocks
from curvemix.linalg.penalised_reml import NormalEquations, Smooth, fit_lightly, fit_penalised
from curvemix.linalg.regressors import Points
from curvemix.linalg.time_sums import normal_matrix, right_hand_side, sum_points
from curvemix.progress import Progress
from curvemix.regression.dispersion import laplace_step
from curvemix.regression.family import Family
from curvemix.regression.problem import Problem
from curvemix.regression.separation import describe_separation
from curvemix.regression.set_up import normal_equations

# A limit on effort, far above what a converging fit needs.
_MAX_ITERATIONS = 100
# After this many, the smoothing is held, since its choice and the weights can chase each other.
_SETTLED = 40
_TOLERANCE = 1e-9
# In the criterion: a change in the dispersion of a thousandth of its standard error.
_SHAPE_TOLERANCE = 2e-6
# On the link scale. A longer step leaves the region where the weights hold.
LONGEST_STEP = 3.0
# With more points than this for each effective parameter, the weights' own change is negligible.
_AMPLE = 5000
# No fit is checked for separation unless its terms move the link this far ...
_EXTREME = 4.0
# ... and it is separated where a proportional change in the family's pull moves it this far.
_HELD_BY_PULL = 0.3
# The usual rule for logistic regression.
_EVENTS_PER_PARAMETER = 10
# A penalty this far above the information already holds a mode at zero.
_STIFFEST = 1e3


def fit_generalised(problem: Problem) -> tuple[Problem, Smooth]:
    """The problem linearised at its optimum, and that optimum.

    Smoothing and dispersion maximise the Laplace approximation to the restricted likelihood, as
    mgcv's do.
    """
    fitted, smooth = _fit(problem)
    bounded = problem.separated or not problem.family.discrete
    loose = np.zeros(0) if bounded else _unbounded_times(fitted, smooth)
    if not len(loose):
        return fitted, smooth
    design, family = problem.design, problem.family
    finding = f"predicted exactly for some curves, between {loose[0]:.4g} and {loose[-1]:.4g}"
    note = describe_separation(design, family, finding)
    warn(note, FitWarning)
    return _fit(replace(problem, separated=note, family=family.bounded(len(design.rows))))


def fit_under_null(
    problem: Problem,
    smoothing: np.ndarray,
    contrasts: np.ndarray,
    null: Callable[[np.ndarray], np.ndarray],
) -> Problem:
    """The problem linearised at the best fit whose (r, p) `contrasts` equal the curve `null`.

    It need not be exact, since the test's local regressions take one more step.
    """
    modes, times, active = problem.spectrum.modes, problem.times, problem.equations.active
    curve = np.linalg.lstsq(modes.evaluate(times), null(times))[0] * problem.spectrum.energy.round()
    held = np.outer(np.linalg.pinv(contrasts).sum(axis=1), curve)
    free = linalg.null_space(np.kron(contrasts, np.eye(modes.size))[:, active.ravel()])
    free = np.eye(active.size)[:, active.ravel()] @ free
    lightest = np.minimum(
        smoothing, problem.equations.information / problem.spectrum.roughness.max(initial=1e-300)
    )
    penalty = np.diag(np.outer(lightest, problem.spectrum.roughness).ravel())
    problem = replace(problem, around=None, newton=bool(problem.family.shape_name))
    for _ in range(_SETTLED):
        sums = sum_points(problem.points(), problem.columns.regressors)
        normal, rhs = normal_matrix(sums, modes) + penalty, right_hand_side(sums, modes).ravel()
        step = np.linalg.solve(free.T @ normal @ free, free.T @ (rhs - normal @ held.ravel()))
        previous, target = problem.around, held + (free @ step).reshape(held.shape)
        if previous is not None:
            change = (target - previous).ravel()
            if change @ normal @ change < 1:
                return replace(problem, around=target, newton=False)
            size = np.abs(modes.combine(times, target - previous)).max()
            target = previous + (target - previous) * min(1, LONGEST_STEP / size)
        problem = replace(problem, around=target)
    return replace(problem, newton=False)


def light_penalty(problem: Problem, smooth: Smooth) -> np.ndarray:
    """The penalty of a mixed model's first stage: as light as the number of events allows.

    A fit that can chase single events has all its weight at them, and smoothing it afterwards
    would raise the whole curve, by about its parameters over twice the events.
    """
    light = fit_lightly(problem.equations, smooth, problem.detail)
    lightest = light.shrinkage.max()
    most = smooth.edf.sum() + problem.family.events / _EVENTS_PER_PARAMETER
    for share in (0.1, 0.3, 1.0):
        if light.edf.sum() <= most:
            break
        smoothing = light.smoothing ** (1 - share) * smooth.smoothing**share
        light = fit_penalised(problem.equations, smoothing, 1.0)
    # A stiffer penalty would change nothing, but drown the unpenalised modes in rounding.
    return np.minimum(light.shrinkage, max(_STIFFEST * problem.equations.normal.max(), lightest))


def _unbounded_times(problem: Problem, smooth: Smooth) -> np.ndarray:
    """The times at which only the family's pull towards the mean keeps the link finite.

    This finds what counting cannot: separation by a numeric covariate or a combination of terms.
    """
    modes, times = problem.spectrum.modes, problem.times
    curves = modes.combine(times, smooth.coefficients)
    unity = problem.columns.unity
    level = np.outer(unity, np.median(unity @ curves) / max(unity @ unity, 1e-300))
    if np.abs(curves - level).sum(axis=0).max() < _EXTREME:
        return times[:0]
    unpulled = replace(problem, family=replace(problem.family, pull=0.0))
    pulls = (
        own.original._replace(y=own.weights * (own.working - plain.working))
        for own, plain in zip(problem.linearisations(), unpulled.linearisations(), strict=True)
    )
    score = right_hand_side(sum_points(pulls, problem.columns.regressors), modes)
    moved = modes.combine(times, multiply(smooth.inverse, score))
    return times[np.linalg.norm(moved, axis=0) > _HELD_BY_PULL]


def _fit(problem: Problem) -> tuple[Problem, Smooth]:
    try:
        return _maximise(problem, slanted=True)
    except ConvergenceError:
        # With a handful of events the weights change too fast for a first-order account of them.
        return _maximise(problem, slanted=False)


def _maximise(problem: Problem, slanted: bool) -> tuple[Problem, Smooth]:
    modes, smoothing, smooth = problem.spectrum.modes, problem.smoothing, None
    dispersed, gain = bool(problem.family.shape_name), 0.0
    problem = replace(problem, linearised=True, newton=dispersed)
    with Progress("Fitting") as tick:
        for iteration in range(_MAX_ITERATIONS):
            slant = None
            if slanted and smooth is not None and (dispersed or np.isnan(smoothing).any()):
                slant = _slant(problem, smooth)
            if dispersed and smooth is not None:
                family, gain = _dispersion_step(problem, smooth, slant)
                problem = replace(problem, family=family)
            equations = replace(working_equations(problem), slant=slant)
            smooth = fit_penalised(equations, smoothing, 1.0)
            previous, target = problem.around, smooth.coefficients
            problem = replace(problem, equations=replace(equations, slant=None), around=target)
            tick()
            if previous is None:
                continue
            step = (target - previous).ravel()
            settled = step @ equations.normal[0] @ step < _TOLERANCE * (1 + smooth.edf.sum())
            if settled and gain < _SHAPE_TOLERANCE:
                problem = replace(problem, around=previous, newton=False)
                if dispersed:
                    # Errors rest on the expected weights, which do not depend on the residuals.
                    problem = replace(problem, equations=working_equations(problem))
                    smooth = fit_penalised(problem.equations, smooth.smoothing, 1.0)
                return problem, smooth
            size = np.abs(modes.combine(problem.times, target - previous)).max()
            if size > LONGEST_STEP:
                shorter = previous + (target - previous) * (LONGEST_STEP / size)
                problem = replace(problem, around=shorter)
            if iteration == _SETTLED:
                smoothing = smooth.smoothing
    raise ConvergenceError(
        f"The fit did not converge in {_MAX_ITERATIONS} iterations. Use fewer terms or a smaller "
        "basis, or leave out times at which the response does not vary.",
        code="not_converged",
    )


def working_equations(problem: Problem) -> NormalEquations:
    """Of the weighted least squares at which the problem is linearised."""
    sums = sum_points(problem.points(), problem.columns.regressors)
    return normal_equations(sums, problem.spectrum, problem.design)


def _dispersion_step(
    problem: Problem, smooth: Smooth, slant: np.ndarray | None
) -> tuple[Family, float]:
    regressors, modes = problem.columns.regressors, problem.spectrum.modes
    covariance = pointwise_blocks(smooth.inverse, modes.evaluate(problem.times))
    moved = regressors.fitter(modes, multiply(smooth.inverse, slant)) if slant is not None else None
    blocks = (
        (
            local,
            regressors.quadratic(local.original, problem.times, covariance),
            0.0 if moved is None else moved(local.original),
        )
        for local in problem.linearisations()
    )
    return laplace_step(problem.family, blocks)


def _slant(problem: Problem, smooth: Smooth) -> np.ndarray | None:
    """Derivative of log|X'WX + S| with respect to the coefficients, through the weights."""
    if problem.equations.n_points > _AMPLE * smooth.edf.sum():
        return None
    regressors, modes = problem.columns.regressors, problem.spectrum.modes
    covariance = pointwise_blocks(smooth.inverse, modes.evaluate(problem.times))

    def pulls() -> Iterator[Points]:
        for local in problem.linearisations():
            leverage = regressors.quadratic(local.original, problem.times, covariance)
            pull = np.where(np.isnan(local.y), np.nan, local.weights * local.skew * leverage)
            yield local.original._replace(y=pull)

    return right_hand_side(sum_points(pulls(), regressors), modes)
