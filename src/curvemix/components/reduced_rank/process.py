"""A parametric process in each curve, which carries the covariance where few curves reach.

Relative to the noise, its covariance at times s and t from the start is

    a + b min(s, t) + c exp(-(|s - t| / range)^power):

a level, a random walk and a stationary part. Its five parameters are learnt wherever there are
data and hold everywhere, whereas a component's value in a thin stretch rests on the few there.

Given the process, the reduced-rank fit is the usual one on whitened curves. The two are fitted in
turn, the process first, so that components are left with what it cannot explain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from curvemix.components.reduced_rank.level import Level
from curvemix.components.reduced_rank.posterior import Elimination, Posterior, Problem, padded
from curvemix.components.reduced_rank.ranks import Search, first_levels, search
from curvemix.components.reduced_rank.smoothing import smooth_mean
from curvemix.components.reduced_rank.sums import CurveSums
from curvemix.linalg.bases import KnotSplines, Subspace

# Whitening loses too many digits if the noise is a smaller share of the variance than this.
LEAST_NOISE_SHARE = 1e-5
# The logs of a, b, c and the range, with all the time as 1; and the power, which is valid up to 2.
_BOUNDS = (-20.0, 14.0), (-20.0, 14.0), (-20.0, 14.0), (-7.0, 3.0), (0.1, 2.0)
_START = 1.0, 1.0, 1.0, -1.5, 1.0
# A smaller fall in the deviance is not worth another turn.
_SETTLED = 1.0
_MOST_TURNS = 10


@dataclass(frozen=True, eq=False)
class Process:
    """The process, as its least-squares image in the modes."""

    nodes: np.ndarray
    """Times, scaled to run from 0 to 1."""
    projector: np.ndarray
    """(function, node) from values to coefficients."""
    parameters: np.ndarray

    @classmethod
    def beside(cls, modes: Subspace) -> Process:
        """At its starting values, in `modes` that span their splines."""
        splines = modes.parent
        assert isinstance(splines, KnotSplines)
        breaks = splines.breaks
        nodes = np.interp(np.arange(4 * len(breaks) - 3) / 4, np.arange(len(breaks)), breaks)
        projector = np.linalg.solve(modes.matrix, np.linalg.pinv(splines.evaluate(nodes)))
        return cls((nodes - breaks[0]) / np.ptp(breaks), projector, np.array(_START))

    def kernel(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance at the nodes, and its derivative by each parameter."""
        (level, walk, variance, reach), power = np.exp(self.parameters[:4]), self.parameters[4]
        lags = np.abs(self.nodes[:, None] - self.nodes) / reach
        decay = variance * np.exp(-(lags**power))
        terms = [np.full_like(lags, level), walk * np.minimum.outer(self.nodes, self.nodes), decay]
        slope = lags**power * decay
        shape = [power * slope, -np.log(np.where(lags > 0, lags, 1)) * slope]
        return np.sum(terms, axis=0), np.array(terms + shape)

    def describe(self, noise: float, span: float) -> str:
        """In the user's units, given the noise variance and the length of all the time."""
        level, walk, variance, reach = np.exp(self.parameters[:4])
        return (
            f"variances of {level * noise:.3g} for a level, {walk * noise / span:.3g} a unit of "
            f"time for a random walk, and {variance * noise:.3g} with correlation "
            f"exp(-(lag / {reach * span:.3g})^{self.parameters[4]:.2g})"
        )

    @property
    def loadings(self) -> np.ndarray:
        """A root of the coefficients' covariance."""
        values, vectors = np.linalg.eigh(self.projector @ self.kernel()[0] @ self.projector.T)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def search_with_process(
    problem: Problem,
    pooled: Posterior,
    process: Process,
    least: Sequence[int | None],
    count_step: Callable[[], None],
) -> tuple[Search, Process]:
    """The process, and the components of the curves whitened by it."""
    size = len(problem.roughness)
    none, smoothing = np.zeros((size, 0)), pooled.smoothing
    # The process gives the curves' own level every rank that could be asked for.
    least = least[0] and min(least[0], size), None
    # Participants get a start, lest the process take their variation for the curves' own.
    between, within = first_levels(problem, pooled, least)[0]
    process = _refit(process, problem, [between, within.leading(0)], smoothing)[0]
    for turn in range(1, _MOST_TURNS + 1):
        white = replace(problem, sums=_whitened(problem.sums, process.loadings))
        start = smooth_mean(Posterior(white, Elimination(white.sums, none, none), smoothing))
        found = search(white, start, least, count_step)
        smoothing = found.solution.posterior.smoothing
        better, fall = _refit(process, problem, found.solution.levels, smoothing)
        if fall < _SETTLED or turn == _MOST_TURNS:
            break
        process = better
    return found, process


def _whitened(sums: CurveSums, loadings: np.ndarray) -> CurveSums:
    """The sums, weighted by the inverse of process plus noise."""
    parts = Elimination(sums, loadings[:, :0], loadings)
    absorbed = np.einsum("nc,nck->nk", sums.projections @ loadings, parts.gain)
    return replace(
        sums,
        grams=parts.grams,
        projections=sums.projections - absorbed,
        squares=float(parts.squares),
        absorbed=float(sums.squares - parts.squares),
    )


def deviance(
    process: Process, problem: Problem, levels: Sequence[Level], smoothing: np.ndarray
) -> tuple[float, np.ndarray]:
    """The profiled criterion, and its gradient by the process's parameters."""
    size = len(process.projector)
    between, within = (padded(level.loadings, size) for level in levels)
    parts = Elimination(problem.sums, between, np.hstack([within, process.loadings]))
    posterior = Posterior(problem, parts, smoothing)
    residuals, gain = posterior.scores.residuals, parts.shared_gain.reshape(-1, size)
    # By a covariance, the gradient is the residuals' expected square less their observed one.
    excess = parts.grams.sum(axis=0) - gain.T @ gain - residuals.T @ residuals
    at_nodes = process.projector.T @ excess @ process.projector
    return posterior.value, np.tensordot(process.kernel()[1], at_nodes)


def _refit(
    process: Process, problem: Problem, levels: Sequence[Level], smoothing: np.ndarray
) -> tuple[Process, float]:
    """The most likely process beside these components, and the fall in the criterion."""
    values, n = [], len(problem.sums.x)

    def per_curve(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = deviance(replace(process, parameters=parameters), problem, levels, smoothing)
        values.append(value)
        return (value - values[0]) / n, slope / n

    options = {"ftol": 0.01 * _SETTLED / n}
    best = optimize.minimize(
        per_curve, process.parameters, jac=True, method="L-BFGS-B", bounds=_BOUNDS, options=options
    )
    return replace(process, parameters=best.x), float(-n * best.fun)
