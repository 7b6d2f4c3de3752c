"""Penalised least squares for p coefficient curves, with smoothing chosen by REML.

Coefficients are (p, K) arrays over the modes of a `Spectrum`, where the penalty is diagonal.
Matrices over them are in the block form of `mode_blocks`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.errors import ConvergenceError
from curvemix.linalg.batched import add_diagonal, invert
from curvemix.linalg.mode_blocks import from_blocks, multiply, regroup, restrict, to_blocks

# A limit on effort, far above what a converging fit needs.
_MAX_ITERATIONS = 200
_GRADIENT_TOLERANCE = 1e-6
# Smoothing this far past the point where the smoothest mode is halved is as good as infinite.
_MARGIN = 18.0
# Another optimum is worth moving to if it lowers the criterion by this much.
_LEAST_GAIN = 1e-4
# One curve's smoothing moves another's criterion little, so only so near a rival can come to win.
_NEAR_RIVAL = 0.5
# A light fit has at most 1/30 of the smoothing. It also leaves most modes nearly free, because REML
# can mistake a lone peak for noise and smooth it away entirely.
_LIGHTER = 30
_FREE_SHARE = 0.8


@dataclass(frozen=True)
class NormalEquations:
    """Normal equations, with the penalty on each mode."""

    normal: np.ndarray
    rhs: np.ndarray
    """(p, K)"""
    total: float
    """Sum of squared responses."""
    n_points: int
    roughness: np.ndarray
    """(K,)"""
    active: np.ndarray
    """(p, K) mask of the coefficients that are estimated; the rest are zero."""
    gaps: tuple[np.ndarray, np.ndarray] | None = None
    """Where few points are missing: the normal matrix without gaps, in K blocks, and the missing
    points' (point, p, K) design rows. They give the inverse at a fraction of the cost."""
    slant: np.ndarray | None = None
    """(p, K) slope in the coefficients of a further term of the REML criterion."""

    @property
    def information(self) -> np.ndarray:
        """(p,) about each curve's constant mode."""
        return from_blocks(np.einsum("fii->fi", self.normal), len(self.rhs))[:, 0]


@dataclass(frozen=True)
class Smooth:
    """A penalised fit. With N the normal matrix and S the penalty, A = (N + S)^-1."""

    coefficients: np.ndarray
    smoothing: np.ndarray
    """(p,) multiplier of each curve's penalty."""
    inverse: np.ndarray
    """A, in blocks."""
    shrinkage: np.ndarray
    """(p, K) diagonal of S."""
    edf: np.ndarray
    """(p,) effective degrees of freedom."""
    rss: float
    """Residual sum of squares."""
    criterion: float
    """Minus twice the restricted log-likelihood, up to a constant."""


class _Criterion:
    """REML criterion as a function of the log smoothing parameters."""

    def __init__(self, problem: NormalEquations, scale: float | None) -> None:
        self.problem, self.scale = problem, scale
        self.p, self.n_blocks = len(problem.rhs), len(problem.normal)
        self.rhs = to_blocks(problem.rhs * problem.active, self.n_blocks)
        self.roughness = problem.roughness * problem.active
        self.rank = np.count_nonzero(self.roughness, axis=1)
        self.df = max(problem.n_points - problem.active.sum() + self.rank.sum(), 1)

    def solve(self, smoothing: np.ndarray) -> tuple[Smooth, float]:
        """The fit at given smoothing, and its penalised residual sum of squares."""
        shrinkage = smoothing[:, None] * self.roughness
        diagonal = to_blocks(shrinkage, self.n_blocks)
        inverse, log_determinant = self._invert(shrinkage)
        inverse = restrict(inverse, self.problem.active)
        theta = (inverse @ self.rhs[..., None])[..., 0]
        total = self.problem.total
        # The added term stands for rounding: it keeps noiseless data from reaching log(0).
        deviance = max(total - np.vdot(theta, self.rhs), 0) + 1e-12 * total + 1e-300
        misfit = self.df * np.log(deviance) if self.scale is None else deviance / self.scale
        used = smoothing > 0
        criterion = misfit + log_determinant - self.rank[used] @ np.log(smoothing[used])
        shrunk = from_blocks(np.einsum("fii->fi", inverse) * diagonal, self.p).sum(axis=1)
        edf = self.problem.active.sum(axis=1) - shrunk
        coefficients = from_blocks(theta, self.p)
        if self.problem.slant is not None:
            criterion += np.vdot(self.problem.slant, coefficients)
        rss = float(max(total - np.vdot(theta, self.rhs + diagonal * theta), 1e-15 * total))
        return Smooth(coefficients, smoothing, inverse, shrinkage, edf, rss, criterion), deviance

    def _invert(self, shrinkage: np.ndarray) -> tuple[np.ndarray, float]:
        active, gaps = self.problem.active, self.problem.gaps
        normal = restrict(self.problem.normal if gaps is None else gaps[0], active)
        diagonal = to_blocks(shrinkage + ~active, len(normal))
        inverse, log_determinant = invert(add_diagonal(normal, diagonal))
        if gaps is None:
            return inverse, log_determinant
        # Woodbury's identity takes the missing rows back out.
        rows = gaps[1] * active
        solved = multiply(inverse, rows).reshape(len(rows), -1)
        core, change = invert(np.eye(len(rows)) - rows.reshape(len(rows), -1) @ solved.T)
        return solved.T @ (core @ solved) + regroup(inverse, 1), log_determinant + change

    def derivatives(self, fit: Smooth, deviance: float) -> tuple[np.ndarray, np.ndarray]:
        """Gradient and Hessian with respect to the log smoothing parameters."""
        pull = fit.shrinkage * fit.coefficients
        penalty = (pull * fit.coefficients).sum(axis=1)
        scale = deviance / self.df if self.scale is None else self.scale
        slope = penalty / scale + self.problem.active.sum(axis=1) - fit.edf
        hessian = np.diag(slope) - 2 * self._by_term(fit.inverse, pull) / scale
        hessian -= self._by_term(fit.inverse**2, fit.shrinkage)
        if self.scale is None:
            hessian -= np.outer(penalty, penalty) / (scale * deviance)
        if self.problem.slant is not None:
            lean = fit.shrinkage * multiply(fit.inverse, self.problem.slant)
            tilt = (lean * fit.coefficients).sum(axis=1)
            # The products of `lean` with `pull`, by the polarisation identity.
            mixed = self._by_term(fit.inverse, pull + lean) - self._by_term(
                fit.inverse, pull - lean
            )
            slope, hessian = slope - tilt, hessian + mixed / 2 - np.diag(tilt)
        return slope - self.rank, hessian

    def _by_term(self, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(p, p) sums of w_i M_ij w_j over the coefficients i of one curve and j of another."""
        if self.n_blocks > 1:
            return np.einsum("ak,kab,bk->ab", weights, blocks, weights)
        p, size = weights.shape
        rows = (weights[:, None, :] @ blocks.reshape(p, size, -1)).reshape(p, p, size)
        return np.einsum("abk,bk->ab", rows, weights)

    def profiles(self, fit: Smooth, deviance: float, ratio: np.ndarray) -> np.ndarray:
        """The criterion's change if one curve's smoothing alone is multiplied by (p, n) ratios."""
        problem, root = self.problem, np.sqrt(fit.shrinkage)
        pull = root * fit.coefficients
        few_gaps = problem.gaps is not None and 100 * len(problem.gaps[1]) < problem.n_points
        # `kept` is the share of each mode that the penalty lets through: from A N, since I - A S
        # would be all rounding under heavy smoothing.
        if self.n_blocks > 1 or few_gaps:
            kept = from_blocks(np.einsum("fij,fij->fi", fit.inverse, problem.normal), self.p)
            kept *= root > 0
        else:
            shape = (*root.shape, -1)
            hat = fit.inverse.reshape(shape) @ problem.normal.reshape(shape).mT
            kept, axes = np.linalg.eigh(
                hat * root[..., None] / np.where(root, root, np.inf)[:, None]
            )
            pull = (pull[:, None] @ axes)[:, 0]
        kept = np.clip(kept, 0, 1)[:, None]
        spread = ratio[..., None] * (1 - kept) + kept
        misfit = (ratio - 1) * (pull[:, None] ** 2 / spread).sum(axis=2)
        volume = np.log(spread / ratio[..., None]).sum(axis=2)
        if self.scale is not None:
            return volume + misfit / self.scale
        return volume + self.df * np.log(np.maximum(1 + misfit / deviance, 1e-12))

    def displaced(self, fit: Smooth) -> np.ndarray:
        """Mask of the curves that are smoothed to a line, and whose columns the others explain
        over half of. Several of those others may have taken a share of their signal."""
        inflation = np.einsum("fii,fii->fi", fit.inverse, self.problem.normal)
        lines = self.problem.active.sum(axis=1) - fit.edf > self.rank - 0.01
        return lines & (from_blocks(inflation, self.p)[:, 0] > 2)

    def start(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Start and bounds, from a grid search that treats coefficients as independent."""
        information = from_blocks(np.einsum("fii->fi", self.problem.normal), self.p).max(axis=1)
        positive = self.problem.roughness[self.problem.roughness > 0]
        roughest, smoothest = np.log(positive.max()), np.log(positive.min())
        centre = np.log(information) - roughest
        light, deviance = self.solve(np.exp(centre - 3))
        variance = from_blocks(np.einsum("fii->fi", light.inverse), self.p) + ~self.problem.active
        precision = np.maximum(1 / variance - light.shrinkage, 0)[..., None]
        scale = deviance / self.df if self.scale is None else self.scale
        evidence = (light.coefficients / variance)[..., None] ** 2 / scale
        grid = centre[:, None] + np.arange(-12, roughest - smoothest + _MARGIN, 0.5)
        penalised = (self.roughness > 0)[..., None]
        prior = np.where(penalised, self.roughness[..., None] * np.exp(grid)[:, None], np.inf)
        score = (np.log1p(precision / prior) - evidence / (precision + prior)).sum(axis=1)
        return grid[np.arange(self.p), score.argmin(axis=1)], centre - _MARGIN, grid[:, -1]


def fit_penalised(
    problem: NormalEquations, smoothing: np.ndarray | None = None, scale: float | None = None
) -> Smooth:
    """Solve the problem, choosing by REML each smoothing parameter that is not given.

    `smoothing` is (p,), with NaN for those to choose. `scale` is the noise variance, if known.
    Raises `LinAlgError` when the penalised equations are singular.
    """
    criterion = _Criterion(problem, scale)
    given = np.full(criterion.p, np.nan) if smoothing is None else smoothing
    given = np.where(criterion.rank > 0, given, 0.0)
    chosen = np.isnan(given)
    # A curve without smoothing is a fixed effect, and uses up all its degrees of freedom.
    criterion.df = max(criterion.df - criterion.rank[given == 0].sum(), 1)
    if not chosen.any():
        return criterion.solve(given)[0]
    rho, lower, upper = criterion.start()
    fit, deviance = _descend(criterion, given, rho, lower, upper)
    if criterion.displaced(fit)[chosen].any():
        light = _descend(criterion, given, lower + _MARGIN, lower, upper)
        fit, deviance = (
            light if light[0].criterion < fit.criterion - _LEAST_GAIN else (fit, deviance)
        )
    # Newton can rest in a local optimum, or on the plateau of infinite smoothing. So scan each
    # curve's whole range, and descend again from any better point.
    grid = np.linspace(lower, upper, 80, axis=1)
    for _ in range(_MAX_ITERATIONS):
        if (start := _better_start(criterion, chosen, grid, fit, deviance)) is None:
            break
        other, other_deviance = _descend(criterion, given, start, lower, upper)
        if other.criterion > fit.criterion - _LEAST_GAIN:
            break
        fit, deviance = other, other_deviance
    return fit


def _better_start(
    criterion: _Criterion, chosen: np.ndarray, grid: np.ndarray, fit: Smooth, deviance: float
) -> np.ndarray | None:
    """Better log smoothing on the (p, n) grid: for one curve, or for two if one is nearly tied."""
    rho, goal = np.log(np.where(chosen, fit.smoothing, 1)), fit.criterion - _LEAST_GAIN

    def scan(fit: Smooth, deviance: float) -> np.ndarray:
        ratio = np.exp((grid - rho[:, None]) * chosen[:, None])
        return fit.criterion + criterion.profiles(fit, deviance, ratio)

    values = scan(fit, deviance)
    if values.min() > goal:
        # A rival has a ridge between itself and the present smoothing.
        after = grid > rho[:, None]
        right = np.maximum.accumulate(np.where(after, values, -np.inf), axis=1)
        left = np.maximum.accumulate(np.where(after, -np.inf, values)[:, ::-1], axis=1)[:, ::-1]
        rivals = np.where(np.maximum(left, right) > values + _LEAST_GAIN, values, np.inf)
        curve, place = np.unravel_index(rivals.argmin(), rivals.shape)
        if rivals[curve, place] > goal + _NEAR_RIVAL:
            return None
        rho[curve] = grid[curve, place]
        values = scan(*criterion.solve(np.where(chosen, np.exp(rho), fit.smoothing)))
    curve, place = np.unravel_index(values.argmin(), values.shape)
    rho[curve] = grid[curve, place]
    return rho if values[curve, place] < goal else None


def _descend(
    criterion: _Criterion, given: np.ndarray, rho: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[Smooth, float]:
    """Newton's method from the log smoothing parameters `rho`, over those not `given`."""
    chosen = np.isnan(given)
    fit, deviance = criterion.solve(np.where(chosen, np.exp(rho), given))
    for _ in range(_MAX_ITERATIONS):
        gradient, hessian = criterion.derivatives(fit, deviance)
        pinned = ((rho >= upper) & (gradient < 0)) | ((rho <= lower) & (gradient > 0))
        free = chosen & ~pinned & (np.abs(gradient) > _GRADIENT_TOLERANCE)
        if not free.any():
            return fit, deviance
        curvature, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
        step = np.zeros(criterion.p)
        step[free] = -axes @ (gradient[free] @ axes / np.maximum(np.abs(curvature), 1e-9))
        step *= min(1, 4 / np.abs(step).max())
        # Where the criterion only levels off, Newton creeps by one unit a step: stride instead.
        levelling = free & (np.abs(step - 1) < 0.05) & (np.abs(gradient) < 0.05)
        step[levelling] = 6
        rounding = 1e-13 * (abs(fit.criterion) + criterion.df * criterion.problem.total / deviance)
        for _ in range(12):
            trial = np.clip(rho + step, lower, upper)
            candidate, new_deviance = criterion.solve(np.where(chosen, np.exp(trial), given))
            if candidate.criterion < fit.criterion + rounding:
                break
            step /= 3
        else:
            return fit, deviance
        if np.abs(step).max() < 1e-5:
            return candidate, new_deviance
        rho, fit, deviance = trial, candidate, new_deviance
    raise ConvergenceError(
        f"REML did not settle on smoothing parameters in {_MAX_ITERATIONS} steps. "
        "Give fixed values with smoothing=, or use a smaller basis."
    )


def fit_lightly(problem: NormalEquations, smooth: Smooth, detail: np.ndarray) -> Smooth:
    """Refit with so much less smoothing that its bias is small beside its noise.

    `detail` is the number of modes that a lone peak in each curve could occupy.
    """
    if not smooth.smoothing.any():
        return smooth
    roughness = problem.roughness[
        np.minimum(_FREE_SHARE * detail, len(problem.roughness) - 1).astype(int)
    ]
    roughness, most = np.maximum(roughness, 1e-300), smooth.smoothing / _LIGHTER
    first = fit_penalised(problem, np.minimum(most, problem.information / roughness))
    # Other columns may explain a column, and some times may hold few points. What is left to
    # resist a penalty shows in the variance of the curve's mean over time.
    variance = from_blocks(np.einsum("fii->fi", first.inverse), len(detail))[:, 0]
    return fit_penalised(problem, np.minimum(most, 1 / (variance * roughness)))
