"""Fit the parametric process and the free components of curves that thin out.

Given the process, the reduced-rank fit is the usual one on whitened curves. The process may run
through all of time, with the components taking what it cannot explain. Or the components may
explain all the well-observed times, and the process only continue the curves from there. The
information criterion that chooses the ranks also chooses between these.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from curvemix.components.reduced_rank.level import Level
from curvemix.components.reduced_rank.optimise import Solution, evaluate
from curvemix.components.reduced_rank.process import Process
from curvemix.components.reduced_rank.profile import Posterior, Problem, padded
from curvemix.components.reduced_rank.ranks import Search, first_levels, information, prices, search
from curvemix.components.reduced_rank.rows import Rows, as_rows, whitened
from curvemix.components.reduced_rank.smoothing import smooth_mean
from curvemix.linalg.batched import add_diagonal, invert

# A smaller fall in the deviance is not worth another turn.
_SETTLED = 1.0
# A guard against a loop without end.
_MOST_TURNS = 10


class _Alone(NamedTuple):
    process: Process
    mean: Posterior
    criterion: float


class _Candidate(NamedTuple):
    found: Search
    process: Process
    criterion: float


def first_process(
    problem: Problem,
    pooled: Posterior,
    process: Process,
    least_between: int | None,
    with_spread: Callable[[Process, Posterior, np.ndarray], Process],
) -> Process:
    """The likeliest without the curves' own components. It may have a walk or a spread."""
    # Participants get a start, lest the process take their variation for the curves' own.
    least = least_between and min(least_between, len(problem.roughness))
    between, within = first_levels(problem, pooled, (least, None))[0]
    parts, levels = as_rows(problem.sums), (between, within.leading(0))

    def fitted(process: Process, mean: Posterior) -> _Alone:
        process = refit(process, problem, parts, levels, mean)[0]
        sums, log_determinant = whitened(problem.sums, parts, process.covariance)
        mean = smooth_mean(evaluate(replace(problem, sums=sums), levels, mean.smoothing))
        aic = mean.deviance + log_determinant + 2 * mean.mean_edf
        return _Alone(process, mean, aic)

    steady, walking = (fitted(own, pooled) for own in (process.without_walk(), process))
    shared = padded(between.loadings, len(problem.sums.pooled))
    # The walk must earn BIC's price. The spread must earn a component's, where the prior leaves
    # each span about half a parameter.
    price = prices(problem)[1]
    extra = len(process.middles) + 2 * price
    rivals = [(steady, 0), (walking, price)]
    rivals += [
        (fitted(with_spread(own.process, own.mean, shared), own.mean), paid + extra)
        for own, paid in rivals
    ]
    return min(rivals, key=lambda rival: rival[0].criterion + rival[1])[0].process


def search_with_process(
    problem: Problem,
    pooled: Posterior,
    process: Process,
    least: Sequence[int | None],
    count_step: Callable[[], None],
) -> tuple[Search, Process]:
    """From this first `process`, the best one and the components of the curves whitened by it."""
    parts, size = as_rows(problem.sums), len(problem.roughness)
    none = [Level(np.zeros((size, 0)), np.zeros(0), 0.0)] * 2
    # No direction is known better than all the curves together could measure it.
    measured = np.linalg.inv(problem.sums.pooled[:size, :size])
    precision = np.linalg.inv(process.covariance[:size, :size] + measured)

    def beside(
        process: Process, least: Sequence[int | None], near: Solution | None = None
    ) -> _Candidate:
        sums, log_determinant = whitened(problem.sums, parts, process.covariance)
        white = replace(problem, sums=sums, precision=precision if process.throughout else None)
        if near is None:
            start = first_levels(white, smooth_mean(evaluate(white, none, pooled.smoothing)), least)
        else:
            start = list(near.levels), near.posterior.smoothing
        found = search(white, start, least, count_step)
        return _Candidate(found, process, information(found.solution) + log_determinant)

    least = [rank and min(rank, size) for rank in least]
    # Throughout, the process gives the curves' own level every rank that could be asked for.
    best, ends = beside(process, (least[0], None)), beside(process.in_thin_ends(), least)
    price = 2 * (len(process.bounds) + prices(problem)[1])
    if ends.criterion < best.criterion + price:
        # Its parameters are borrowed from all the times. The thin ends must earn their own.
        best, needed = ends, price
    else:
        least, needed = (least[0], None), _SETTLED
    for _ in range(_MOST_TURNS):
        solution = best.found.solution
        process, fall = refit(best.process, problem, parts, solution.levels, solution.posterior)
        if fall < needed:
            break
        best, needed = beside(process, least, solution), _SETTLED
    return best.found, best.process


class Deviance:
    """The criterion as a function of the process, at a given mean and components."""

    def __init__(
        self, problem: Problem, parts: list[Rows], levels: Sequence[Level], mean: Posterior
    ) -> None:
        sums = problem.sums
        between, within = (padded(level.loadings, len(sums.pooled)) for level in levels)
        self.problem, self.parts, self.within = problem, parts, within @ within.T
        self.owners = sums.spread(np.arange(len(sums.sizes)))
        fitted = (sums.x @ mean.coefficients)[..., None]
        self.columns = [
            np.concatenate([r.y[..., None] - r.basis @ fitted[r.curves], r.times(between)], axis=2)
            for r in parts
        ]
        """The residuals, then the participants' components."""
        penalty = (mean.value - mean.deviance) * mean.noise
        self.rest = sums.squares + penalty - sum(np.vdot(rows.y, rows.y) for rows in parts)

    def __call__(self, process: Process) -> tuple[float, np.ndarray]:
        """Its value with the noise profiled out, and its gradient by the process's parameters."""
        problem, sums = self.problem, self.problem.sums
        covariance, width = self.within + process.covariance, self.columns[0].shape[2]
        inner = np.empty((len(sums.x), width, width))
        slopes = np.empty((len(sums.x), width, len(covariance)))
        value, expected = 0.0, np.zeros_like(covariance)
        for rows, columns in zip(self.parts, self.columns, strict=True):
            weights, log_determinant = invert(rows.variance(covariance))
            weighted = (weights @ columns).mT
            inner[rows.curves], slopes[rows.curves] = weighted @ columns, weighted @ rows.basis
            expected += np.tensordot(rows.basis, weights @ rows.basis, ([0, 1], [0, 1]))
            value += log_determinant
        inner = sums.total(inner)
        shared, log_determinant = invert(add_diagonal(inner[:, 1:, 1:], 1))
        scores = inner[:, :1, 1:] @ shared
        squares = self.rest + inner[:, 0, 0].sum() - np.vdot(scores, inner[:, :1, 1:])
        noise = max(0 if problem.noise_known else squares / sums.n_points, problem.least_noise)
        value += log_determinant + sums.n_points * np.log(2 * np.pi * noise) + squares / noise
        residuals = slopes[:, 0] - (scores[self.owners] @ slopes[:, 1:])[:, 0]
        expected -= np.tensordot(slopes[:, 1:], shared[self.owners] @ slopes[:, 1:], ([0, 1],) * 2)
        # By a covariance, the gradient is the residuals' expected square less their observed one.
        gradient = process.gradient(expected - residuals.T @ residuals / noise)
        return float(value), gradient


def refit(
    process: Process, problem: Problem, parts: list[Rows], levels: Sequence[Level], mean: Posterior
) -> tuple[Process, float]:
    """The most likely process beside these components and mean, and the fall in the criterion."""
    deviance, values, n = Deviance(problem, parts, levels, mean), [], len(problem.sums.x)

    def per_curve(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = deviance(replace(process, parameters=parameters))
        values.append(value)
        return (value - values[0]) / n, slope / n

    options, bounds = {"ftol": 0.01 * _SETTLED / n}, process.bounds
    best = optimize.minimize(
        per_curve, process.parameters, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return replace(process, parameters=best.x), float(-n * best.fun)
