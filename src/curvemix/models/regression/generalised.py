"""Penalised likelihood for binary and count curves, by repeated weighted least squares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from curvemix.errors import ConvergenceError
from curvemix.models.regression.problem import Problem, normal_equations
from curvemix.numerics.mode_blocks import pointwise_blocks
from curvemix.numerics.penalised import Smooth, fit_penalised
from curvemix.numerics.regressors import Points
from curvemix.numerics.time_sums import right_hand_side, sum_points
from curvemix.progress import Progress

_MAX_ITERATIONS = 100
# After this many, the smoothing is held, since its choice and the weights can chase each other.
_SETTLED = 40
_TOLERANCE = 1e-9
_LONGEST_STEP = 3.0
# With more points than this for each effective parameter, the weights' own change is negligible.
_AMPLE = 5000


def fit_generalised(problem: Problem) -> tuple[Problem, Smooth]:
    """The problem linearised at its optimum, and that optimum.

    Smoothing maximises the Laplace approximation to the restricted likelihood, as mgcv's does.
    """
    modes, smoothing, smooth = problem.spectrum.modes, problem.smoothing, None
    problem = replace(problem, linearised=True)
    with Progress("Fitting") as tick:
        for iteration in range(_MAX_ITERATIONS):
            sums = sum_points(problem.points(), problem.columns.regressors)
            equations = normal_equations(sums, problem.spectrum, problem.design)
            if smooth is not None and np.isnan(smoothing).any():
                equations = replace(equations, slant=_slant(problem, smooth))
            smooth = fit_penalised(equations, smoothing, 1.0)
            previous, target = problem.around, smooth.coefficients
            problem = replace(problem, equations=replace(equations, slant=None), around=target)
            tick()
            if previous is None:
                continue
            step = (target - previous).ravel()
            if step @ equations.normal[0] @ step < _TOLERANCE * (1 + smooth.edf.sum()):
                return replace(problem, around=previous), smooth
            size = np.abs(modes.combine(problem.times, target - previous)).max()
            if size > _LONGEST_STEP:
                shorter = previous + (target - previous) * (_LONGEST_STEP / size)
                problem = replace(problem, around=shorter)
            if iteration == _SETTLED:
                smoothing = smooth.smoothing
    raise ConvergenceError(
        f"The fit did not converge in {_MAX_ITERATIONS} iterations. Use fewer terms or a smaller "
        "basis, or leave out times at which the response does not vary.",
        code="not_converged",
    )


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
