"""From influence curves to standard errors, intervals and bands.

Smoothing flattens peaks, so each model supplies a second, light fit with negligible bias, and each
unit's influence on it. Bands are centred on that fit. Its distance from the estimate is the
estimate's bias, which enters the standard error.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from curvemix.inference.jackknife import Information
from curvemix.inference.max_t import pointwise_levels, t_quantile
from curvemix.inference.skewness import (
    NEGLIGIBLE,
    Levels,
    own_skewness,
    skewed_quantile,
    units_skewness,
)
from curvemix.inference.support import Support
from curvemix.linalg.bases import Subspace
from curvemix.linalg.batched import add_diagonal, median
from curvemix.linalg.mode_blocks import contract

# Two units give one degree of freedom, and three give two.
LEAST_DF = 1.5
# A family's own variance weighs as much as the sandwich over the units that one span must hold.
_PRIOR_DF = 8
# Relative error of the coefficients. It keeps rounding in noiseless data from being significant.
ROUNDING = 1e-11
# Of the shortest window: short enough to be exact on a spline, and long enough for rounding.
_STEP = 1e-3
# Bounds on the memory of the basis rows that a fit keeps.
_KEPT_GRIDS, _MOST_KEPT_TIMES = 6, 2000


@dataclass(frozen=True)
class Sample:
    """One source of sampling error, as rows whose outer products add up to its covariance."""

    influence: np.ndarray
    """(row, p, K) on the light fit."""
    information: Information | None = None
    """Sets the degrees of freedom, and the times at which anything can be said."""
    sandwich: bool = True
    """Whether the rows are units' residuals, and not a model's covariance or bootstrap draws."""
    df: float = 1e7
    """In the absence of `information`."""
    factor: str | None = None
    """Of crossed factors, the one whose levels are the rows."""
    places: np.ndarray | None = None
    """With several responses, each row's place among the units of them all."""


@dataclass(frozen=True)
class Sampling:
    """p estimated curves with K coefficients each, and how they would vary between studies."""

    basis: Subspace
    estimate: np.ndarray
    light: np.ndarray
    samples: tuple[Sample, ...]
    """One for each crossed factor."""
    support: Support
    model: np.ndarray | None = None
    """For binary and count curves: R in blocks, where R R' is the family's own covariance."""
    overlap: np.ndarray | None = None
    """(cell, p, K) influence that every crossed factor's sample contains."""
    exact: np.ndarray | None = None
    """(p, observed time) values where no residual is left, as at a baseline; NaN elsewhere."""
    unity: np.ndarray | None = None
    """(p,) coefficients that give 1 for every curve. None takes the units to be symmetric."""
    raw_skewness: bool = False
    """Fits saved in format 2 keep their numbers, which took the sample's skewness as it was."""

    @cached_property
    def _levels(self) -> Levels | None:
        sample, *others = self.samples
        if self.unity is None or others or not sample.sandwich or sample.information is None:
            return None
        return Levels(sample.information, self.unity)

    @cached_property
    def _units_skewness(self) -> dict[int, np.ndarray]:
        """At the nodes, for each derivative that has been asked for."""
        return {}

    def skewness(self, curve: Functional, rows: np.ndarray) -> np.ndarray:
        """Of the sampling distribution of a light curve, whose basis at the nodes is `rows`."""
        contrast, t, derivative = curve.contrast, curve.t, curve.derivative
        if (levels := self._levels) is None:
            return np.zeros(len(t))
        nodes, influence = self.support.nodes, self.samples[0].influence
        alike = np.zeros(len(nodes), np.intp), not self.raw_skewness
        if derivative not in self._units_skewness:
            if len(levels.means) == 1:
                own = levels.means[0] @ influence @ rows.T
            else:
                means = (levels.means[:, :, None] * rows[:, None]).reshape(len(nodes), -1)
                own = influence.reshape(len(influence), -1) @ means.T
            self._units_skewness[derivative] = units_skewness(own, levels.sizes, *alike)
        pulls = levels.correlations(contrast[None])[..., 0]
        at_nodes = np.vecdot(pulls**2, pulls) * self._units_skewness[derivative]
        if (within := 1 - np.vecdot(pulls, pulls)).max() > NEGLIGIBLE:
            own = _combined(influence, contrast) @ rows.T
            at_nodes += within * own_skewness(own, levels.shares(contrast), *alike)
        return np.interp(self.support.wrapped(t), nodes, at_nodes)

    @cached_property
    def path(self) -> np.ndarray:
        """The times along which a band is calibrated."""
        return self.support.path(self.basis.size)

    @cached_property
    def rounding(self) -> float:
        return ROUNDING * float(np.abs(self.light).max())

    def rows(self, t: np.ndarray, derivative: int, in_parent: bool = False) -> np.ndarray:
        """(time, K) values of the basis, or its derivative by central differences."""
        if len(t) > _MOST_KEPT_TIMES:
            return self._evaluate(t, derivative, in_parent)
        # Every curve of a table asks for the same few grids.
        key, kept = (t.astype(float).tobytes(), derivative, in_parent), self._kept_rows
        if (rows := kept.get(key)) is None:
            if len(kept) >= _KEPT_GRIDS:
                kept.clear()
            rows = kept[key] = self._evaluate(t, derivative, in_parent)
            rows.flags.writeable = False
        return rows

    @cached_property
    def _kept_rows(self) -> dict[tuple[bytes, int, bool], np.ndarray]:
        return {}

    def _evaluate(self, t: np.ndarray, derivative: int, in_parent: bool) -> np.ndarray:
        basis, nodes = self.basis.parent if in_parent else self.basis, self.support.nodes
        if not derivative:
            return basis.evaluate(t)
        step = _STEP * np.diff(nodes).min()
        t = np.clip(self.support.wrapped(t), nodes[0] + step, nodes[-1] - step)
        values = [basis.evaluate(t + offset) for offset in np.linspace(-step, step, derivative + 1)]
        changes = np.diff(values, derivative, axis=0)[0]
        # What the constant leaves is rounding, and must not pass for a slope.
        changes *= np.abs(changes) > 1e-13 * np.abs(values[0])
        return np.asarray(changes / (2 * step / derivative) ** derivative)

    def pointwise(self, rows: np.ndarray) -> np.ndarray:
        """(time, p, p) uncorrected covariance of the light curves at (time, K) basis `rows`."""
        p, size = self.light.shape
        covariance = np.zeros((len(rows), p, p)) + self.rounding**2 * np.eye(p)
        for influence in (sample.influence for sample in self.samples):
            # One curve at a time, since the joint covariance of many terms would not fit in memory.
            for a in range(p):
                part = rows @ (influence[:, a].T @ influence.reshape(len(influence), -1))
                covariance[:, a] += np.vecdot(part.reshape(-1, p, size), rows[:, None])
        return covariance


@dataclass(frozen=True)
class Functional:
    """The numbers `rows @ (contrast @ coefficients)`: a curve's values, or its mean."""

    contrast: np.ndarray
    rows: np.ndarray
    """(n, K)"""
    t: np.ndarray
    """(n,) the time of each."""
    window: tuple[float, float] | None = None
    """Instead, the stretch of time on which all of them draw."""
    constant: bool = False
    """Whether the curve is held constant, so that every time informs it."""
    derivative: int = 0

    def of(self, coefficients: np.ndarray) -> np.ndarray:
        return self.rows @ (self.contrast @ coefficients)


class Errors(NamedTuple):
    """Of a functional of the light fit."""

    variance: np.ndarray
    df: np.ndarray
    estimable: np.ndarray


class Inference(NamedTuple):
    """A functional's values. Where not `estimable`, errors and limits are infinite."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    estimable: np.ndarray
    light: np.ndarray
    light_se: np.ndarray

    def band(
        self, levels: np.ndarray, skewness: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The edges about the light fit, at these two-sided p-values. They hold the estimate."""
        t = t_quantile(self.df, levels)
        lower, upper = (self.light - self.light_se * skewed_quantile(q, skewness) for q in (t, -t))
        return np.minimum(lower, self.estimate), np.maximum(upper, self.estimate)


def infer(sampling: Sampling, functional: Functional, level: float) -> Inference:
    """Standard errors and pointwise intervals."""
    return Spread(sampling, functional).infer(level)


def with_intervals(
    estimate: np.ndarray, light: np.ndarray, errors: Errors, level: float
) -> Inference:
    """The standard error is the root of the light fit's variance plus the squared bias."""
    variance = np.where(errors.estimable, errors.variance, np.inf)
    se = np.sqrt(variance + (estimate - light) ** 2)
    half = se * t_quantile(errors.df, 1 - level)
    p_value = 2 * special.stdtr(errors.df, -np.abs(estimate) / se)
    ends = estimate - half, estimate + half
    return Inference(
        estimate, se, *ends, errors.df, p_value, errors.estimable, light, variance**0.5
    )


class _Corrections(NamedTuple):
    """Of one sample's variance, at each node or for all."""

    covariance: np.ndarray
    """(K, K) whose variances `inflation` multiplies."""
    inflation: np.ndarray
    df: np.ndarray
    lumpiness: np.ndarray
    """One over the degrees of freedom that the sizes of the units' influences suggest."""


class Spread:
    """The sampling error of one contrast of the light curves."""

    def __init__(self, sampling: Sampling, functional: Functional) -> None:
        self.sampling, self.functional = sampling, functional
        contrast = functional.contrast
        influences = [_combined(sample.influence, contrast) for sample in sampling.samples]
        self.corrections = list(map(self._correct, sampling.samples, influences))
        self.covariances = [each.covariance for each in self.corrections]
        self._cells: np.ndarray | None = None
        self._most_df = Sample.df
        if sampling.overlap is not None:
            cells = _combined(sampling.overlap, contrast)
            self._cells, self._most_df = cells.T @ cells, sum(map(len, influences))
        self.rounding = (sampling.rounding * np.linalg.norm(contrast)) ** 2

    @cached_property
    def _windows(self) -> np.ndarray | None:
        """The weight of each window in a functional that draws on many."""
        nodes, window = self.sampling.support.nodes, self.functional.window
        if window is None and not self.functional.constant:
            return None
        edges = np.concatenate([[-np.inf], (nodes[1:] + nodes[:-1]) / 2, [np.inf]])
        return np.diff(np.clip(edges, *(window or nodes[[0, -1]])))

    @cached_property
    def _at_nodes(self) -> np.ndarray:
        return self.sampling.rows(self.sampling.support.nodes, self.functional.derivative)

    def band(self, values: Inference, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the allowance for skewness. A single number, such as a mean, has a t interval."""
        if self._windows is not None:
            return values.band(levels)
        skewness = self.sampling.skewness(self.functional, self._at_nodes)
        if self.sampling.raw_skewness:
            z, t = -special.ndtri(levels / 2), t_quantile(values.df, levels)
            skewness *= (2 * z + 1 / z) / (2 * t + 1 / t)
        return values.band(levels, skewness)

    def infer(self, level: float) -> Inference:
        """The functional's values, with standard errors and pointwise intervals."""
        errors = self.errors(self.functional.rows, self.functional.t)
        return with_intervals(*self.fits(), errors, level)

    def _correct(self, sample: Sample, influence: np.ndarray) -> _Corrections:
        information, functional, weights = sample.information, self.functional, self._windows
        if information is None:
            return _Corrections(_gram(influence), np.ones(1), np.array([sample.df]), np.zeros(1))
        lone = information.rests_on_one(functional.contrast)
        if functional.constant:
            information = information.overall
        enlargement, df, variance = information.correction(functional.contrast)
        # A lone member's unit may have other curves, whose residuals say nothing about it.
        df = df * (not lone)
        if weights is not None and len(df) > 1:
            enough = df[weights > 0].min() > LEAST_DF
            pooled = information.pooled(weights * variance) if enough else information.overall
            enlargement, df, _ = pooled.correction(functional.contrast)
            df = df * enough
        if not sample.sandwich:
            return _Corrections(_gram(influence), np.ones(len(df)), df, np.zeros(len(df)))
        rows = self._at_nodes if weights is None else functional.rows[:1]
        inflation, lumpiness = np.full(len(rows), 1 - 1 / len(influence)), np.zeros(len(rows))
        if len(enlargement) > 1 or self.sampling.model is not None:
            shares = np.square(rows @ influence.T) + 1e-100
            shares /= shares.sum(axis=1, keepdims=True)
            # Pan and Wall (2002): the variance's own variance, from the spread of its summands.
            lumpiness = np.maximum(np.vecdot(shares, shares) - 1 / len(influence), 0) / 2
        if len(enlargement) > 1:
            # The fit at a node also draws on the windows beside it.
            inflation *= np.vecdot(ndimage.maximum_filter1d(enlargement, 3, axis=0) ** 2, shares)
        else:
            # Leverage is the same at all times, so nothing need be interpolated between nodes.
            influence = influence * enlargement.T
        return _Corrections(_gram(influence), inflation, np.broadcast_to(df, len(rows)), lumpiness)

    def fits(self) -> tuple[np.ndarray, np.ndarray]:
        """The functional of the estimate, and of the light fit or else of what is known exactly."""
        sampling, functional = self.sampling, self.functional
        estimate, light = functional.of(sampling.estimate), functional.of(sampling.light)
        if sampling.exact is not None and self._windows is None and not functional.derivative:
            known = np.interp(
                functional.t, sampling.support.times, functional.contrast @ sampling.exact
            )
            light = np.where(np.isnan(known), light, known)
        return estimate, light

    def errors(self, rows: np.ndarray, t: np.ndarray) -> Errors:
        """Of the (n, K) `rows`, located at the times `t`."""
        variance, df, estimable = self._sampled(rows, t)
        if self._family is not None:
            # Where a group happens to have few events, its residuals cannot show how many it
            # might have had. So the variance is moderated (Smyth 2004) towards the family's.
            support, lumpiness = self.sampling.support, self.corrections[0].lumpiness
            lumpiness = np.interp(support.wrapped(t), support.nodes[: len(lumpiness)], lumpiness)
            df = 1 / np.maximum(1 / df, lumpiness)
            expected = _quadratic(rows, self._family)
            variance = (df * variance + _PRIOR_DF * expected) / (df + _PRIOR_DF)
        return Errors(variance + self.rounding * np.vecdot(rows, rows), df, estimable)

    @cached_property
    def _family(self) -> np.ndarray | None:
        """The family's own covariance, times the curve's average design effect."""
        sampling, functional = self.sampling, self.functional
        if sampling.model is None or not sampling.samples[0].sandwich:
            return None
        covariance, nodes = contract(sampling.model, functional.contrast), sampling.support.nodes
        own = self._windows is not None
        rows, t = (functional.rows[:1], nodes[:1]) if own else (self._at_nodes, nodes)
        expected = np.maximum(_quadratic(rows, covariance), 1e-140)
        return covariance * np.mean(self._sampled(rows, t).variance / expected)

    def _sampled(self, rows: np.ndarray, t: np.ndarray) -> Errors:
        support = self.sampling.support
        t = support.wrapped(t)
        estimable = support.reaches(t) | (self._windows is not None)
        # Each crossed factor's variance holds that of the cells, which must count once (Cameron,
        # Gelbach and Miller 2011). What a factor adds to it cannot be negative.
        shared = 0.0 if self._cells is None else _quadratic(rows, self._cells)
        sampled, noise = shared + np.zeros(len(t)), np.zeros(len(t))
        for covariance, inflation, df, _ in self.corrections:
            nodes = support.nodes[: len(df)]
            estimable = estimable & (df > 0)[support.nearest(t) % len(df)]
            own = _quadratic(rows, covariance) * np.interp(t, nodes, inflation)
            added = np.maximum(own - shared, 1e-140)
            sampled += added
            noise += added * (added + shared) * np.interp(t, nodes, 1 / np.maximum(df, 1))
        # Satterthwaite's degrees of freedom for a sum.
        df = np.minimum(sampled**2 / noise, self._most_df)
        estimable &= (df > LEAST_DF) | (not self.sampling.samples[0].sandwich)
        return Errors(sampled, np.where(estimable, np.maximum(df, 1), 1), estimable)

    def band_levels(self, along: Functional, t: np.ndarray, alpha: float) -> np.ndarray:
        """The two-sided p-values at `t` that give this family-wise error `along` the curve."""
        _, df, estimable = self.errors(along.rows, along.t)
        if not estimable.any() or along.constant:
            return np.full(len(t), alpha)
        # The parent basis has no arbitrary signs or rotations, so neither has this root.
        basis, times = self.sampling.basis, along.t[estimable]
        total = add_diagonal(np.sum(self.covariances, axis=0), self.rounding)
        covariance = basis.matrix @ total @ basis.matrix.T
        variance = np.abs(np.diag(covariance))
        root = np.linalg.cholesky(
            covariance + np.diag(1e-7 * variance + 1e-12 * variance.max() + 1e-300)
        )
        rows = self.sampling.rows(times, along.derivative, in_parent=True)
        levels = pointwise_levels(rows @ root, float(median(df[estimable])), alpha)
        return np.interp(self.sampling.support.wrapped(t), times, levels)


def _combined(influence: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(contrast)
    span = slice(used[0], used[-1] + 1) if len(used) else slice(0)
    return np.einsum("p,gpk->gk", contrast[span], influence[:, span])


def _gram(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows


def _quadratic(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.maximum(np.vecdot(rows @ matrix, rows), 0)
