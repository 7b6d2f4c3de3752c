"""Components of curves on a common grid, by sandwich smoothing of their coefficients.

One pass reduces each curve to its coefficients on a generous basis. Gaps then enter by EM, through
the expected cross-products of those coefficients.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from curvemix.components.algebra import sandwich
from curvemix.components.algebra.acceleration import Anderson, Support
from curvemix.components.algebra.blup import LEAST_NOISE
from curvemix.components.algebra.bridges import Bridges, autocorrelation, lag_sums, local_variance
from curvemix.components.algebra.completion import Completed, Gaps, mean_weights, squares_beyond
from curvemix.components.algebra.eigen import decompose, spanned
from curvemix.components.algebra.on_grid import Projector, counts_by_time
from curvemix.components.algebra.sandwich import Moments, Smoothed
from curvemix.components.model import ComponentModel, Inputs, Mean
from curvemix.components.reporting import DEFAULT_PVE, choose_rank, quadrature
from curvemix.errors import FitWarning, ModelError, warn
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import map_chunks
from curvemix.linalg.knots import UNITS_PER_SPAN
from curvemix.linalg.penalised_reml import NormalEquations, fit_penalised
from curvemix.linalg.residuals import Projections
from curvemix.linalg.spectrum import diagonalise
from curvemix.progress import Progress
from curvemix.regression.aliasing import warn_of_blind_spots
from curvemix.regression.set_up import set_up
from curvemix.terms import find_units
from curvemix.terms.standardise import standardise

# Splines to try in turn. Each doubling is paid for only if the last was too coarse.
_SIZES = (200, 400, 800)
# A basis is too small if, at some time, its finest quarter holds this share of the mean variance.
_UNRESOLVED = 0.01
# With a smaller share missing, EM needs no pilot fit.
_FEW_GAPS = 0.03
# Up to this many times the noise, a component can be left out of a step without bending the others.
_WEAK = 4
# With a smaller share of cells filled, a sparse product is the faster.
_SPARSE = 0.04
# A guard against a loop without end; most fits take under 30.
_MAX_ITERATIONS = 300
# EM stops this many standard errors short of its limit.
_TOLERANCE = 0.25
# Where few curves remain, EM's limit would fit them too closely. Stopping after n / m steps acts as
# a ridge of m curves (Ali, Kolter and Tibshirani 2019), and m is the number of components, the
# least for which a Wishart prior is proper. Few means under this many for each pair of components.
# The figure is from simulation: with more, even curves of low rank would stop short of their limit.
# Whatever the rank, curves too few for a time to be estimable are few.
_CURVES_PER_PAIR = 0.25
# Further steps cost time, and in simulations they did not bring the covariance closer to the truth.
_MOST_THIN_STEPS = 10


@dataclass(frozen=True)
class Step:
    """The model under which a step of EM fills the gaps, on the modes."""

    mean: np.ndarray
    """(design column, K)"""
    roots: list[np.ndarray]
    noise: float
    counted: np.ndarray | None
    """(curve,) False where the doubt about its gaps was negligible."""


@dataclass(frozen=True)
class FaceDetails:
    """Per level, on the modes: what was smoothed, and how."""

    moments: tuple[Moments, ...]
    smoothed: tuple[Smoothed, ...]
    iterations: int
    """Of EM; 0 without gaps."""
    converged: bool
    roughness: np.ndarray
    mean_smoothing: np.ndarray
    last_step: Step | None


@dataclass(frozen=True)
class _Estimate:
    mean: np.ndarray
    """(p, K) least-squares coefficients of the standardised columns."""
    moments: tuple[Moments, ...]
    noise: float
    variance: float
    """Of one observation about its mean."""
    unit: float
    """A typical residual, the same for every estimate of a fit."""
    smoothed: tuple[Smoothed, ...] = ()

    @property
    def total(self) -> np.ndarray:
        return np.sum([level.matrix for level in self.moments], axis=0)

    @property
    def flat(self) -> np.ndarray:
        """The moments and the mean, in the same units."""
        return np.vstack([*(m.matrix for m in self.moments), self.mean * self.unit]).ravel()

    def at(self, flat: np.ndarray) -> _Estimate:
        """With other moments and another mean."""
        size = self.mean.shape[1]
        *matrices, mean = np.split(
            flat.reshape(-1, size), size * (1 + np.arange(len(self.moments)))
        )
        moments = (replace(m, matrix=new) for m, new in zip(self.moments, matrices, strict=True))
        return replace(self, mean=mean / self.unit, moments=tuple(moments))


def fit_face(inputs: Inputs) -> ComponentModel:
    """Fit, with a larger basis for as long as the finest modes hold clear signal."""
    design = inputs.design
    times, pilot = design.data.grid, None
    if times is None:
        raise ModelError(
            "method='face' needs curves on a common grid, and these have their own times. Use "
            "method='likelihood'."
        )
    few_gaps = design.counts.mean() > (1 - _FEW_GAPS) * len(times) and len(times) > 2
    fitter = _Fitter(inputs, times, _SIZES[0], None) if few_gaps else None
    if fitter is None or not fitter.sees_every_time():
        times, pilot = _pilot(inputs)
        fitter = _Fitter(inputs, times, _SIZES[0], pilot)
    estimate, iterations, converged = fitter.run()
    for size in _SIZES[1:]:
        if not (inputs.basis.k or fitter.resolves(estimate)):
            del fitter
            fitter = _Fitter(inputs, times, size, pilot)
            estimate, iterations, converged = fitter.run()
    if not converged:
        warn(
            f"The gaps' contribution had not settled after {iterations} iterations, so the "
            "components are approximate. With so much missing, use method='likelihood'.",
            FitWarning,
        )
    return fitter.record(estimate, iterations, converged)


def _pilot(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The observed times, and on them the (p, time) regression that EM starts from."""
    problem = set_up(inputs.design, inputs.basis, "reml", find_units(inputs.design, False))
    warn_of_blind_spots(problem)
    coefficients = problem.unshifted(fit_penalised(problem.equations).coefficients)
    return problem.times, problem.spectrum.modes.combine(problem.times, coefficients)


class _Fitter:
    """The curves' coefficients on one basis, about a first guess at their mean."""

    def __init__(
        self, inputs: Inputs, times: np.ndarray, size: int, pilot: np.ndarray | None
    ) -> None:
        self.inputs, self.times, self.columns = inputs, times, standardise(inputs.design)
        self.x, codes = self.columns.x, inputs.participants
        self.finest = int(min(np.ptp(times) / np.diff(times).min(), 1e6) + 3.5)
        spectrum = diagonalise(inputs.basis.on(times, min(size, self.finest)), times)
        self.modes = spectrum.modes.leading(spectrum.n_resolved)
        self.roughness = spectrum.roughness[: self.modes.size] / len(times)
        self.active = inputs.design.active(self.modes.size)
        self.last_step: Step | None = None
        self._read(pilot)
        n, p = self.x.shape
        self.df: tuple[int, ...] = (n - p,)
        if codes is not None:
            self.sizes = np.bincount(codes)
            self.leak = np.average(1 / self.sizes, weights=mean_weights(self.sizes))
            self.average = sparse.csr_array((1 / self.sizes[codes], (codes, np.arange(n))))
            deviations = self.x - (self.average @ self.x)[codes]
            varying = int(np.linalg.matrix_rank(deviations.T @ deviations / n, 1e-10))
            self.df = (len(self.sizes) - (p - varying), n - len(self.sizes) - varying)
        if min(self.df) < 1:
            raise ModelError(
                f"The {p} columns of the mean leave no variation to decompose "
                f"{'between' if self.df[0] < 1 else 'within'} participants. Use fewer terms."
            )

    def _read(self, pilot: np.ndarray | None) -> None:
        inputs, x, n_times, turn = self.inputs, self.x, len(self.times), self.modes.matrix
        local = self.modes.parent.evaluate(self.times)
        project, scaled = Projector(local), turn / n_times
        times, shift, on_grid = self.times, 0.0, None
        if pilot is None:
            shift = inputs.level() if self.columns.unity.any() else 0.0
            self.start = np.outer(shift * self.columns.unity, self.modes.constant)
        else:
            self.start = project(pilot) @ scaled * self.active
            on_grid = self.start @ turn.T @ local.T
        gappy = bool((inputs.design.counts < n_times).any())

        def reduce(blocks: Iterable[Block]) -> Iterator[tuple[Any, ...]]:
            work: np.ndarray = np.empty(0)
            for rows, grid, (values,) in blocks:
                if len(grid) > n_times:
                    values = values[:, np.searchsorted(grid, times)]
                work = work if work.shape == values.shape else np.empty(values.shape)
                guess = shift if on_grid is None else np.dot(x[rows], on_grid, out=work)
                values, gaps = np.subtract(values, guess, out=work), None
                if gappy:
                    lost = np.isnan(values)
                    np.copyto(values, 0, where=lost)
                    by_time = np.einsum("nt,nt->t", values, values)
                    gaps = lost, Bridges.find(values, lost), lag_sums(values, lost), by_time
                yield rows, project(values) @ scaled, np.vecdot(values, values), gaps

        missing = np.zeros((len(x) * gappy, n_times), dtype=bool)
        coefficients, self.by_curve = np.empty((len(x), self.modes.size)), np.empty(len(x))
        bridges, pairs, spread = [], [], np.zeros(n_times)
        with Progress("Reading curves", len(x), inputs.progress) as tick:
            for rows, own, squares, gaps in map_chunks(reduce, inputs.blocks()):
                coefficients[rows], self.by_curve[rows] = own, squares
                if gaps is not None:
                    missing[rows] = gaps[0]
                    bridges.append((rows, gaps[1]))
                    pairs.append(gaps[2])
                    spread += gaps[3]
                tick(len(own))
        self.squares = float(self.by_curve.sum())
        self.gaps = None
        if not gappy:
            beyond = squares_beyond(coefficients, self.squares, n_times)
            self.completed = Completed(coefficients, beyond)
            return
        self.gaps = Gaps(coefficients, self.squares, missing, inputs.participants, local, turn)
        whole, squares, unexplained = coefficients.copy(), self.squares, np.zeros(n_times)
        correlation = autocorrelation(np.sum(pairs, axis=0), n_times)
        self.copied = min(sum(runs.copied for _, runs in bridges) / missing.size, _WEAK)
        for rows, runs in bridges:
            guess, lacking = runs.guess(correlation)
            squares += guess.data @ guess.data
            unexplained += lacking
            if guess.nnz < _SPARSE * np.prod(guess.shape):
                whole[rows] += guess @ self.gaps.modes / n_times
            else:
                whole[rows] += project(guess.toarray()) @ scaled
        lack = unexplained * local_variance(spread, len(x) - counts_by_time(missing), correlation)
        self.completed = self.gaps.stationary(whole, squares, lack)

    def sees_every_time(self) -> bool:
        """Whether the gaps leave each time at least half of its information about the mean."""
        if self.gaps is None:
            return True
        leverage = np.vecdot(self.x @ np.linalg.inv(self.x.T @ self.x), self.x)
        curve, time = np.divmod(np.flatnonzero(self.gaps.missing), len(self.times))
        return bool(np.bincount(time, leverage[curve]).max() < 0.5)

    def run(self) -> tuple[_Estimate, int, bool]:
        """The estimate, the number of EM iterations, and whether they converged."""
        fit = self._smoothed(self._estimate(self.completed))
        if self.gaps is None:
            return fit, 0, True
        n, leap = len(self.x), Anderson()
        support = Support(self.gaps.modes, n - self.gaps.counts)
        # The start's weakest components may be only the noise that its guesses copied.
        roots = [
            level.root[:, level.values > level.threshold + self.copied * own.floor]
            for level, own in zip(fit.smoothed, fit.moments, strict=True)
        ]
        with Progress("Allowing for gaps", shown=self.inputs.progress) as tick:
            for iteration in range(1, _MAX_ITERATIONS + 1):
                loadings = np.hstack(roots)
                n_shared = loadings.shape[1] - roots[-1].shape[1]
                noise = max(fit.noise, LEAST_NOISE * fit.variance)
                completed = self.gaps.expect(self.x, fit.mean, loadings, n_shared, noise)
                mean = self.columns.transform @ (self.start + fit.mean)
                self.last_step = Step(mean, roots, noise, completed.counted)
                after = self._estimate(completed)
                tick()
                seen = support.behind(after.total - fit.total)
                # Steps shrink by the missing share (Dempster, Laird and Rubin 1977), which gives
                # the distance left. Its standard error is that of the curves seen.
                left = _change(fit, after) * (n - seen) / np.sqrt(n * max(seen, 1))
                rank = sum(len(level.values) for level in fit.smoothed)
                thin = seen < min(n / 2, max(UNITS_PER_SPAN, _CURVES_PER_PAIR * rank**2 / 2))
                if left < _TOLERANCE or (thin and iteration >= min(n / rank, _MOST_THIN_STEPS)):
                    return self._smoothed(after), iteration, True
                # The start is off EM's path, and so says nothing about where that leads.
                plain = thin or iteration == 1
                ahead = after if plain else after.at(leap(fit.flat, after.flat))
                # Each step smooths all n curves again, and only those seen undo that. On the way to
                # the limit, the full smoothing would so count n / seen times, and bend a thin end.
                fit = self._smoothed(ahead, 1 if thin else seen / n)
                roots = [level.root for level in fit.smoothed]
        return self._smoothed(after), _MAX_ITERATIONS, False

    def _fit_mean(
        self, products: np.ndarray, noise: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients from x'c, and their smoothing: by REML against the `noise`, or else none."""
        normal = np.broadcast_to(self.x.T @ self.x, (self.modes.size, len(products), len(products)))
        total, n_times = float((products**2).sum()), len(self.times)
        equations = NormalEquations(normal, products, total, 1, self.roughness, self.active)
        if noise is None:
            fit = fit_penalised(equations, np.zeros(len(products)), 1.0)
            return fit.coefficients, fit.smoothing
        # In units of the noise, and without the level, which would swamp the criterion.
        level = np.zeros_like(products)
        level[:, 0] = np.linalg.solve(normal[0], products[:, 0])
        unit = np.sqrt(noise / n_times)
        rhs = (products - normal[0] @ level) / unit
        total = float(np.vdot(rhs, np.linalg.solve(normal[0], rhs))) + rhs.size
        equations = NormalEquations(normal, rhs, total, rhs.size, self.roughness, self.active)
        fit = fit_penalised(equations, scale=1.0)
        return level + unit * fit.coefficients, fit.smoothing

    def _estimate(self, completed: Completed) -> _Estimate:
        inputs, x, n_times, size = self.inputs, self.x, len(self.times), self.modes.size
        coefficients, products = completed.coefficients, x.T @ completed.coefficients
        mean = self._fit_mean(products)[0]
        # Least-squares residuals are orthogonal to the fit only in the active coefficients.
        left = products - x.T @ x @ mean
        within = coefficients.T @ coefficients - mean.T @ products - left.T @ mean
        beyond_df = len(x) * (n_times - size)
        beyond = max(completed.beyond, 0) * (beyond_df > 0)
        variance = (np.trace(within) + beyond) / len(x)
        if variance <= 1e-13 * self.squares / (len(x) * n_times) + 1e-28 * (self.start**2).sum():
            raise ModelError(
                f"The curves of {inputs.design.responses[0]!r} do not differ from their mean, so "
                "they have no components. Check that the formula names the right response."
            )
        if inputs.participants is not None:
            means = self.average @ coefficients - self.average @ x @ mean
            within -= means.T * self.sizes @ means
        within = (within + completed.within) / self.df[-1]
        if inputs.noise_variance is None:
            floor = sandwich.estimate_floor(within, self.df[-1], beyond, beyond_df, n_times)
        else:
            floor = inputs.noise_variance / n_times
        noise, floor = max(floor, 0) * n_times, max(floor, 1e-13 * variance / n_times)
        moments = [Moments(within, self.df[-1], floor)]
        if inputs.participants is not None:
            weights = mean_weights(self.sizes)
            outer = (means.T * weights @ means + completed.means) / (weights.mean() * self.df[0])
            moments.insert(0, Moments(outer, self.df[0], self.leak * floor))
        unit = np.sqrt(self.squares / (len(x) * n_times))
        return _Estimate(mean, tuple(moments), noise, variance, unit)

    def _smoothed(self, estimate: _Estimate, share: float = 1) -> _Estimate:
        inputs, moments, within = self.inputs, estimate.moments, estimate.moments[-1]
        signals = [level.matrix - self.leak * within.matrix for level in moments[:-1]]
        signals.append(within.matrix - within.floor * np.eye(self.modes.size))
        smoothed = tuple(
            sandwich.smooth(signal, own, self.roughness, inputs.smoothing, wanted or 0, share)
            for signal, own, wanted in zip(signals, moments, inputs.n_components, strict=True)
        )
        return replace(estimate, smoothed=smoothed)

    def resolves(self, estimate: _Estimate) -> bool:
        """Whether the finest modes hold nothing clear, of the mean or of either level."""
        size, n_times = self.modes.size, len(self.times)
        if size > 0.9 * n_times or self.modes.parent.size >= self.finest - 1:
            return True
        fine = slice(3 * size // 4, None)
        count = size - fine.start
        for moments, level in zip(estimate.moments, estimate.smoothed, strict=True):
            excess = moments.matrix.diagonal()[fine].sum() - count * moments.floor
            chance = 5 * moments.floor * np.sqrt(2 * count / moments.df)
            if excess > chance:
                detail = spanned(self.modes, level.root * (np.arange(size) >= fine.start)[:, None])
                variance = (detail.evaluate(self.times) ** 2).sum(axis=1)
                if variance.max() > _UNRESOLVED * level.values.sum():
                    return False
        power = ((self.start + estimate.mean)[:, fine] ** 2).sum()
        chance = 2 * count * self.x.shape[1] / (len(self.x) * n_times)
        return bool(power < (chance + 0.02) * estimate.noise + 1e-4 * estimate.variance)

    def record(self, estimate: _Estimate, iterations: int, converged: bool) -> ComponentModel:
        inputs, x, n_times = self.inputs, self.x, len(self.times)
        noise = max(estimate.noise, LEAST_NOISE * estimate.variance)
        mean, smoothing = self._fit_mean(x.T @ x @ (self.start + estimate.mean), noise)
        search = iterations, converged, self.roughness, smoothing, self.last_step
        details = FaceDetails(estimate.moments, estimate.smoothed, *search)
        projections = None
        if self.gaps is None:
            products = self.completed.coefficients
            squares = self.by_curve - n_times * np.vecdot(products, products)
            blas.dgemm(-1.0, (mean - self.start).T, x.T, 1.0, products.T, overwrite_c=True)
            squares += n_times * np.vecdot(products, products)
            projections = Projections(np.multiply(products, n_times, out=products), squares)
        grid, weights = quadrature(inputs.design.data, self.times)
        on_grid = self.modes.parent.evaluate(grid)
        ranks = []
        for position, level in enumerate(estimate.smoothed):
            values = decompose(self.modes.matrix @ level.root, on_grid, weights).values
            clear = max(self._clear(estimate, position), 1)
            ranks.append(choose_rank(inputs, position, values, clear))
        chosen = "fixed" if inputs.smoothing is not None else "by estimated risk"
        facts = {
            "Basis": str(self.modes),
            "Smoothing": ", ".join(f"{level.smoothing:.3g}" for level in estimate.smoothed)
            + f", {chosen}",
        }
        if None in inputs.n_components and inputs.pve is None:
            facts["Components"] = f"those above the noise, up to {DEFAULT_PVE:.0%} of the variance"
        if ranks[0] and not self._clear(estimate, 0):
            facts["Caution"] = "the variation between participants is no more than chance gives"
        if details.iterations:
            state = "converged" if details.converged else "NOT converged"
            facts["Gaps"] = f"by EM, {state} after {details.iterations} iterations"
        return ComponentModel(
            inputs,
            "face",
            self.times,
            Mean(self.modes, self.columns.transform @ mean),
            self.modes,
            tuple(level.root @ level.root.T for level in estimate.smoothed),
            tuple(ranks),
            estimate.noise,
            facts,
            details,
            projections,
        )

    def _clear(self, estimate: _Estimate, position: int) -> int:
        """The number of components that chance cannot explain.

        Participants' means also vary by the average of their own curves' components.
        """
        level, within = estimate.smoothed[position], estimate.moments[-1]
        if estimate.moments[position] is within:
            return len(level.values)
        vectors = level.vectors
        spread = self.leak * np.einsum("kr,kr->r", vectors, within.matrix @ vectors)
        chance = level.threshold + 2.5 * spread * np.sqrt(2 / self.df[0] + 2 / self.df[1])
        return 1 + int(np.flatnonzero(level.values > chance).max(initial=-1))


def _change(before: _Estimate, after: _Estimate) -> float:
    """The largest change, in standard errors: of a level's components, the mean or the noise."""
    changes = []
    for level, old, new in zip(before.smoothed, before.moments, after.moments, strict=True):
        vectors = level.vectors
        sd = np.sqrt(np.vecdot(vectors.T, vectors.T @ old.matrix).clip(level.values))
        step = vectors.T @ (new.matrix - old.matrix) @ vectors / sd / sd[:, None]
        changes.append(np.sqrt(new.df * np.vdot(step, step) / max(2 * len(step), 1)))
    df = sum(level.df for level in after.moments)
    moved = np.linalg.norm(after.mean - before.mean) * np.sqrt(df / after.variance)
    noise = abs(after.noise - before.noise) / (after.noise + 1e-6 * after.variance) * np.sqrt(df)
    return float(max(*changes, moved, noise))
