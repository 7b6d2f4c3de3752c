"""Minimise the criterion at fixed ranks by trust-region Newton, choosing smoothing on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.components.reduced_rank.derivatives import derivatives
from curvemix.components.reduced_rank.level import Chart, Level, PriorChart
from curvemix.components.reduced_rank.profile import Elimination, Posterior, Problem, inverse
from curvemix.components.reduced_rank.smoothing import smooth_mean
from curvemix.errors import ConvergenceError

# Smoothing parameters that still move after so many updates are circling on a flat criterion.
_MOST_UPDATES = 20
# The largest trust region.
_WIDEST = 2.0


@dataclass(frozen=True, eq=False)
class Solution:
    """A minimum at fixed ranks."""

    levels: tuple[Level, ...]
    posterior: Posterior
    edf: tuple[float, ...]
    """Effective parameters of each level."""
    gap: float
    """The fall in the criterion that one more step promised."""

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(level.rank for level in self.levels)


def evaluate(problem: Problem, levels: Sequence[Level], mean_smoothing: np.ndarray) -> Posterior:
    """The fit of the mean and noise at these levels."""
    parts = Elimination(problem.sums, *(level.loadings for level in levels))
    return Posterior(problem, parts, mean_smoothing)


def criterion(posterior: Posterior, levels: Sequence[Level]) -> float:
    """The penalised deviance, less the least that the levels' penalties can be."""
    problem = posterior.problem
    return posterior.value + sum(
        level.smoothing * level.penalty(problem.roughness, problem.prior(index))
        for index, level in enumerate(levels)
    )


def minimise(
    levels: Sequence[Level],
    posterior: Posterior,
    tolerance: float,
    count_step: Callable[[], None],
    most_steps: int,
    adapt: bool = True,
) -> Solution:
    """Step until the criterion can fall by less than `tolerance`, and smoothing stays put."""
    problem, radius, updates = posterior.problem, 1.0, 0 if adapt else _MOST_UPDATES
    for _ in range(most_steps):
        count_step()
        before = posterior
        if updates < _MOST_UPDATES:
            posterior = smooth_mean(posterior)
        if not any(level.rank for level in levels):
            if posterior is before:
                return Solution(tuple(levels), posterior, (0.0, 0.0), 0.0)
            updates += 1
            continue
        local = _Expansion(posterior, levels)
        model = local.quadratic(levels)
        moved = posterior is not before
        trusted = model.is_convex or model.step(1.0)[1] < 1
        if updates < _MOST_UPDATES and problem.smoothing is None and trusted:
            smoothed = local.resmooth(levels, model)
            if any(a.smoothing != b.smoothing for a, b in zip(levels, smoothed, strict=True)):
                levels, model, moved = smoothed, local.quadratic(smoothed), True
        updates += moved and trusted
        gap = model.step(1.0)[1]
        # The criterion is a difference of sums of squares, which limits how well it is known.
        rounding = 2e-14 * (problem.sums.squares + problem.sums.absorbed) / posterior.noise
        if gap < max(tolerance, rounding):
            if not moved:
                return Solution(tuple(levels), posterior, local.edf(levels, model), gap)
            if gap < rounding:
                continue
        levels, posterior, radius = _descend(local, model, levels, posterior, radius, rounding)
    raise stalled(f"in {most_steps} steps")


def stalled(how: str) -> ConvergenceError:
    """The error for a search that ended short of the maximum."""
    return ConvergenceError(
        f"The likelihood did not reach its maximum {how}. The curves may say too little about so "
        "many components: give a smaller n_components or basis, or give the noise variance."
    )


def _descend(
    local: _Expansion,
    model: _Quadratic,
    levels: Sequence[Level],
    posterior: Posterior,
    radius: float,
    rounding: float,
) -> tuple[Sequence[Level], Posterior, float]:
    """Take one step that lowers the criterion, and adjust the trust region."""
    start = criterion(posterior, levels)
    while radius > 1e-10:
        step, promised = model.step(radius)
        length, trial = float(np.linalg.norm(step)), local.move(levels, step)
        try:
            reached = evaluate(posterior.problem, trial, posterior.smoothing)
            share = (start - criterion(reached, trial) + rounding) / promised
        except np.linalg.LinAlgError:
            share = -1.0
        if share > 0.7:
            radius = min(max(radius, 2 * length), _WIDEST)
        elif not share > 0.25:
            radius = length / 3
        if share > 0.01:
            return trial, reached, radius
    raise stalled("because no step improved it")


class _Quadratic:
    """The change 2 g's + s'Hs in the criterion for a step s."""

    def __init__(self, gradient: np.ndarray, hessian: np.ndarray) -> None:
        self.gradient, self.hessian = gradient, hessian
        try:
            self.covariance, self.is_convex = inverse(hessian), True
        except np.linalg.LinAlgError:
            values, vectors = self._spectrum
            self.covariance, self.is_convex = vectors / (np.abs(values) + 1e-3) @ vectors.T, False
        self.newton = -self.covariance @ gradient

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(self.hessian)

    def step(self, radius: float) -> tuple[np.ndarray, float]:
        """The best step within about `radius`, and the fall that it promises."""
        if self.is_convex and self.newton @ self.newton <= radius**2:
            return self.newton, float(-self.gradient @ self.newton)
        values, vectors = self._spectrum
        slope = self.gradient @ vectors
        shifted = values - min(values[0], 0) + 1e-10
        step = -slope / shifted
        # Newton's method for the damping, on 1 / length, rises to the root without overshooting.
        while (length := np.linalg.norm(step)) > 1.01 * radius:
            shifted = shifted + (length / radius - 1) * length**2 / (step**2 / shifted).sum()
            step = -slope / shifted
        if values[0] < 0 and length < 0.9 * radius:
            # At a saddle the gradient does not show the way down.
            step[0] = np.copysign(np.sqrt(radius**2 - length**2 + step[0] ** 2), step[0])
        return vectors @ step, float(-step @ (2 * slope + values * step))


class _Expansion:
    """The criterion to second order, in the charts of the levels that have components."""

    def __init__(self, posterior: Posterior, levels: Sequence[Level]) -> None:
        problem = self.problem = posterior.problem
        size, sums = len(problem.roughness), problem.sums
        gradient, hessian = derivatives(posterior)
        self.charts: dict[int, tuple[Chart, slice]] = {}
        first = 0
        for index, level in enumerate(levels):
            if level.rank:
                given = level, problem.roughness, sums.pooled[:size, :size] / sums.n_units[index]
                prior = problem.prior(index)
                chart = Chart(*given) if prior is None else PriorChart(*given, prior)
                self.charts[index] = chart, slice(first, first + level.rank * size)
                first += level.rank * size
        charts = [chart for chart, _ in self.charts.values()]
        jacobian = np.concatenate([chart.frame * chart.scale[:, None] for chart in charts])
        for _ in range(2):
            hessian = (jacobian.mT @ hessian.reshape(-1, size, first)).reshape(first, first).T
        self.hessian, self.gradient = hessian, (gradient[:, None] @ jacobian).ravel()
        for chart, own in self.charts.values():
            slopes = gradient.ravel()[own].reshape(-1, size) @ chart.frame
            self.hessian[own, own] += chart.curvature(slopes)
        self.penalties = {index: chart.penalty() for index, (chart, _) in self.charts.items()}
        self.free = np.concatenate([chart.free.ravel() for chart in charts])

    def quadratic(self, levels: Sequence[Level]) -> _Quadratic:
        """With the smoothing that `levels` have."""
        gradient, hessian = self.gradient * self.free, self.hessian * np.outer(self.free, self.free)
        for index, (_, own) in self.charts.items():
            gradient[own] += levels[index].smoothing * self.penalties[index][0]
            hessian[own, own] += levels[index].smoothing * self.penalties[index][1]
        return _Quadratic(gradient, hessian + np.diag(~self.free))

    def resmooth(self, levels: Sequence[Level], model: _Quadratic) -> list[Level]:
        smoothed = list(levels)
        step, sums = model.step(1.0)[0], self.problem.sums
        for index, (chart, own) in self.charts.items():
            alive = levels[index].count_alive(sums.n_points, sums.n_units[index])
            if isinstance(chart, PriorChart) and not alive:
                continue  # the prior has removed every component, and would tighten for ever
            now = levels[index].smoothing
            factor = chart.smoothing_factor(model.covariance[own, own], step[own], now)
            smoothed[index] = replace(levels[index], smoothing=now * factor)
        return smoothed

    def move(self, levels: Sequence[Level], step: np.ndarray) -> list[Level]:
        moved = list(levels)
        for index, (chart, own) in self.charts.items():
            moved[index] = chart.move(step[own] * self.free[own], levels[index].smoothing)
        return moved

    def edf(self, levels: Sequence[Level], model: _Quadratic) -> tuple[float, ...]:
        edf = [0.0] * len(levels)
        for index, (chart, own) in self.charts.items():
            edf[index] = chart.edf(model.covariance[own, own], levels[index].smoothing)
        return tuple(edf)
