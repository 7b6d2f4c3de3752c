"""Intervals, bands and tests for one estimated curve.

Smoothing flattens peaks, so a band around the smoothed curve misses them. Bands and tests here
rest on a second, much more lightly smoothed curve, whose bias is negligible, and on that curve's
own standard error. Pointwise intervals stretch towards it where the two curves clearly differ.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from curvemix.inference.maximum import Multiplicity, multiplicity
from curvemix.inference.uncertainty import Errors
from curvemix.linalg.bases import Subspace

_QUANTILE_NODES = 2048


def t_quantile(df: np.ndarray | float, two_sided: float | np.ndarray) -> np.ndarray:
    """The critical value of a t statistic for a two-sided p-value."""
    if np.size(df) <= 8 * _QUANTILE_NODES or np.ndim(two_sided):
        return -special.stdtrit(df, two_sided / 2)
    # Its logarithm is nearly linear in 1 / df, and a table is far faster.
    nodes = np.linspace(1 / np.max(df), 1 / np.min(df), _QUANTILE_NODES)
    return np.exp(np.interp(1 / df, nodes, np.log(t_quantile(1 / nodes, two_sided))))


@dataclass(frozen=True)
class Values:
    """Linear functionals of a curve, such as its values at some times, under both smoothers."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    light: np.ndarray
    light_se: np.ndarray
    light_df: np.ndarray

    def _blend(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centre, standard error and degrees of freedom of an interval that allows for bias.

        They pass from the estimate's to the light fit's as the gap between the two grows from 1.5
        to 2.5 times what their noise would explain.
        """
        gap = self.light - self.estimate
        noise = np.sqrt(np.maximum(self.light_se**2 - self.se**2, (0.1 * self.se) ** 2))
        weight = np.clip(np.abs(gap) / noise - 1.5, 0, 1)
        return (
            self.estimate + weight * gap,
            self.se + weight * (self.light_se - self.se),
            1 / ((1 - weight) / self.df + weight / self.light_df),
        )

    def _reach(self, half: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """(2, n) distances down and up from the estimate, which always lies inside."""
        return np.maximum([half - shift, half + shift], 0.05 * half)

    def interval(self, level: float) -> np.ndarray:
        """(2, n) distances down and up to the ends of the pointwise interval."""
        centre, se, df = self._blend()
        moved = self._reach(se * t_quantile(df, 1 - level), centre - self.estimate)
        return np.maximum(moved, self.se * t_quantile(self.df, 1 - level))

    def p_value(self) -> np.ndarray:
        """Below 1 - level exactly when the pointwise interval excludes zero."""
        centre, se, df = self._blend()
        moved = 2 * special.stdtr(df, -centre * np.sign(self.estimate) / se)
        return np.clip(moved, 2 * special.stdtr(self.df, -np.abs(self.estimate / self.se)), 1)

    def band(self, pointwise: np.ndarray) -> np.ndarray:
        """(2, n) distances to the edges of a band with this two-sided p-value at each time."""
        half = self.light_se * t_quantile(self.light_df, pointwise)
        return self._reach(half, self.light - self.estimate)


@dataclass(frozen=True)
class Estimate:
    """One curve's K coefficients and their errors, smoothed and lightly smoothed."""

    modes: Subspace
    coefficients: list[np.ndarray]
    errors: list[Errors]
    times: np.ndarray
    """Where simultaneous statements are calibrated and tests are made."""
    known: tuple[np.ndarray, np.ndarray] | None = None
    """Times, and the curve's exact value at those when the data have no variance (else NaN)."""

    def _values(self, rows: np.ndarray, t: np.ndarray) -> Values:
        smoothed, light = (
            (rows @ self.coefficients[i], *self.errors[i].standard_errors(rows, t)) for i in (0, -1)
        )
        return Values(*smoothed, *light)

    def at(self, t: np.ndarray) -> Values:
        return self._on_times if np.array_equal(t, self.times) else self._at(t)

    def _at(self, t: np.ndarray) -> Values:
        values = self._values(self.modes.evaluate(t), t)
        if self.known is None:
            return values
        # Where the data do not vary, the little that smoothing leaks in would look significant.
        exact = np.interp(t, *self.known, left=np.nan, right=np.nan)
        return replace(values, light=np.where(np.isnan(exact), values.light, exact))

    @cached_property
    def _on_times(self) -> Values:
        return self._at(self.times)

    @property
    def statistics(self) -> np.ndarray:
        """t statistics at `times`."""
        return self._on_times.light / self._on_times.light_se

    @cached_property
    def p_values(self) -> np.ndarray:
        """Two-sided p-values at `times`, each over its weight in the `multiplicity`."""
        pointwise = 2 * special.stdtr(self._on_times.light_df, -np.abs(self.statistics))
        return pointwise / self.multiplicity.weights

    def band_levels(self, t: np.ndarray, level: float) -> np.ndarray:
        """The two-sided p-value at each time that makes a simultaneous band."""
        weights = np.interp(t, self.times, self.multiplicity.weights)
        return np.minimum(self.multiplicity.pointwise(1 - level) * weights, 1 - level)

    @cached_property
    def multiplicity(self) -> Multiplicity:
        # The parent basis has no arbitrary signs or rotations, so neither has this factor.
        turn, errors = self.modes.matrix, self.errors[-1]
        covariance = turn @ (errors.sampling + errors.bias) @ turn.T
        variance = np.abs(np.diag(covariance))
        jitter = 1e-7 * variance + 1e-12 * variance.max() + 1e-300
        root = np.linalg.cholesky(covariance + np.diag(jitter))
        loadings = self.modes.parent.evaluate(self.times) @ root
        return multiplicity(loadings, float(np.median(self._on_times.light_df)))

    def average(self, start: float, stop: float) -> Values:
        """The mean over a window."""
        cells = 20 * self.modes.size
        t = start + (np.arange(cells) + 0.5) * ((stop - start) / cells)
        row = self.modes.project(t[None], np.full((1, cells), 1 / cells))
        probes = np.linspace(start, stop, 9)
        values = self._values(np.repeat(row, len(probes), axis=0), probes)
        return Values(*(np.median(field, keepdims=True) for field in vars(values).values()))


def joint_test(estimates: list[Estimate], alpha: float) -> tuple[float, np.ndarray]:
    """Test that all the curves are zero at all times, by their smallest p-value.

    Returns the p-value, and a mask of the times at which some curve differs from zero with
    family-wise error rate `alpha`. Several curves are combined by Sidak's inequality.
    """
    count = len(estimates)
    smallest = min(e.multiplicity.familywise(e.p_values.min()) for e in estimates)
    each = -np.expm1(np.log1p(-alpha) / count)
    significant = np.any([e.p_values < e.multiplicity.pointwise(each) for e in estimates], axis=0)
    return 1.0 if smallest >= 1 else float(-np.expm1(count * np.log1p(-smallest))), significant
