"""Standard errors, bands and tests for combinations of coefficient curves."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from curvemix.numerics.bases import Subspace
from curvemix.numerics.leverage import Leverage
from curvemix.numerics.maximum import Multiplicity, multiplicity
from curvemix.numerics.mode_blocks import contract

# Below this share, the residuals say too little about a contrast's own variance to scale up.
_LEAST_CAPTURED = 0.05


@dataclass(frozen=True)
class Uncertainty:
    """The errors of (p, K) coefficients: sampling error, plus the bias of smoothing.

    Sampling error is a sandwich when `influence` is given, and `sampling` otherwise. Its degrees
    of freedom come from `leverage` when that is given, and are `df` otherwise.
    """

    bias: np.ndarray
    """Expected outer product of the smoothing bias, in blocks."""
    influence: np.ndarray | None = None
    """(unit, p, K) contribution of each independent unit."""
    sampling: np.ndarray | None = None
    """Model-based covariance, in blocks."""
    leverage: Leverage | None = None
    df: float = np.inf

    def _sampling(self, contrast: np.ndarray) -> np.ndarray:
        if self.influence is None:
            assert self.sampling is not None
            return contract(self.sampling, contrast)
        influence = contrast @ self.influence
        return influence.T @ influence

    def of(self, contrast: np.ndarray) -> Errors:
        """The errors of one combination of the p curves."""
        sampling, bias = self._sampling(contrast), contract(self.bias, contrast)
        if self.leverage is None:
            return Errors(sampling + bias, 0 * bias, np.zeros(1), np.ones(1), np.array([self.df]))
        captured, df, variance = self.leverage.calibrate(contrast)
        if self.influence is None:
            captured = np.ones_like(captured)
        elif captured.max() < _LEAST_CAPTURED:
            # One unit alone decides this contrast, so borrow the spread of all the others.
            columns = np.eye(len(contrast))
            others = [self.leverage.calibrate(column) for column in columns]
            expected = sum(np.median(share) * size for share, _, size in others)
            sampling = sum(map(self._sampling, columns)) * variance / expected
            captured, df = np.ones_like(captured), np.max([other[1] for other in others], axis=0)
        inflation = 1 / np.maximum(captured, _LEAST_CAPTURED)
        return Errors(sampling, bias, self.leverage.centres, inflation, df)


@dataclass(frozen=True)
class Errors:
    """The errors of one curve's K coefficients."""

    sampling: np.ndarray
    bias: np.ndarray
    centres: np.ndarray
    """Times at which `inflation` of the sampling variance and its `df` are known."""
    inflation: np.ndarray
    df: np.ndarray

    def standard_errors(self, rows: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standard errors and degrees of freedom of `rows` @ coefficients, located at `t`."""
        sampling = np.maximum(np.einsum("tk,tk->t", rows @ self.sampling, rows), 1e-300)
        sampling *= np.interp(t, self.centres, self.inflation)
        total = sampling + np.maximum(np.einsum("tk,tk->t", rows @ self.bias, rows), 0)
        # Only the sampling part is estimated from the units (Satterthwaite).
        noisiness = np.interp(t, self.centres, 1 / self.df) * (sampling / total) ** 2
        return np.sqrt(total), 1 / np.maximum(noisiness, 1e-7)


def t_quantile(df: np.ndarray | float, two_sided: float) -> np.ndarray:
    """The critical value of a t statistic for a two-sided p-value."""
    return -special.stdtrit(df, two_sided / 2)


@dataclass(frozen=True)
class Estimate:
    """One estimated curve, with everything needed for inference along it."""

    modes: Subspace
    coefficients: np.ndarray
    errors: Errors
    times: np.ndarray
    """Where simultaneous statements are calibrated and tests are made."""

    def at(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Estimate, standard error and degrees of freedom."""
        rows = self.modes.evaluate(t)
        return rows @ self.coefficients, *self.errors.standard_errors(rows, t)

    @cached_property
    def _on_times(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.at(self.times)

    @property
    def statistics(self) -> np.ndarray:
        """t statistics at `times`."""
        return self._on_times[0] / self._on_times[1]

    @cached_property
    def p_values(self) -> np.ndarray:
        """Pointwise two-sided p-values at `times`."""
        return 2 * special.stdtr(self._on_times[2], -np.abs(self.statistics))

    @cached_property
    def multiplicity(self) -> Multiplicity:
        # The parent basis has no arbitrary signs or rotations, so neither has this factor.
        turn = self.modes.matrix
        covariance = turn @ (self.errors.sampling + self.errors.bias) @ turn.T
        variance = np.abs(np.diag(covariance))
        jitter = 1e-7 * variance + 1e-12 * variance.max() + 1e-300
        root = np.linalg.cholesky(covariance + np.diag(jitter))
        loadings = self.modes.parent.evaluate(self.times) @ root
        return multiplicity(loadings, float(np.median(self._on_times[2])))

    def average(self, start: float, stop: float) -> tuple[float, float, float]:
        """Mean over a window, its standard error and degrees of freedom."""
        cells = 20 * self.modes.size
        t = start + (np.arange(cells) + 0.5) * ((stop - start) / cells)
        row = self.modes.project(t[None], np.full((1, cells), 1 / cells))
        probes = np.linspace(start, stop, 9)
        se, df = self.errors.standard_errors(np.repeat(row, len(probes), axis=0), probes)
        return float(row[0] @ self.coefficients), float(np.median(se)), float(np.median(df))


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
