"""The errors of smoothed coefficient curves: sampling error, and the bias of smoothing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curvemix.inference.leverage import Leverage
from curvemix.linalg.mode_blocks import combine_rows, contract, multiply, pointwise_blocks
from curvemix.linalg.regressors import Outer

# Below this share, the residuals say too little about a contrast's own variance to scale up.
_LEAST_CAPTURED = 0.05
# Relative error of the coefficients. It keeps rounding in noiseless data from being significant.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Smoother:
    """(p, K) coefficients that are a linear function of the data. Matrices are in blocks."""

    coefficients: np.ndarray
    gain: np.ndarray
    """Takes scores, the derivatives of the log-likelihood, to changes in the coefficients."""
    bias: np.ndarray
    """R, where R R' is the expected outer product of the smoothing bias."""
    draws: np.ndarray | None = None
    """(n, p, K) deviations whose products sum to the covariance, to use instead of `gain`."""


@dataclass(frozen=True)
class Errors:
    """The covariance of one curve's K coefficients, in two parts."""

    sampling: np.ndarray
    bias: np.ndarray
    centres: np.ndarray
    """Times at which `inflation` of the sampling variance and its `df` are known."""
    inflation: np.ndarray
    df: np.ndarray
    least: np.ndarray | None = None
    """A floor for the sampling covariance, at each time."""

    def standard_errors(self, rows: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standard errors and degrees of freedom of `rows` @ coefficients, located at `t`."""
        sampling = np.maximum(np.einsum("tk,tk->t", rows @ self.sampling, rows), 1e-300)
        sampling *= np.interp(t, self.centres, self.inflation)
        known = sampling
        if self.least is not None:
            known = np.maximum(sampling, np.vecdot(rows @ self.least, rows))
        total = known + np.maximum(np.einsum("tk,tk->t", rows @ self.bias, rows), 0)
        # Only the sampling part is estimated from the units (Satterthwaite).
        noisiness = np.interp(t, self.centres, 1 / self.df) * (sampling / total) ** 2
        return np.sqrt(total), 1 / np.maximum(noisiness, 1e-7)


@dataclass(frozen=True)
class Uncertainty:
    """How the scores vary: between independent units if `scores` is given, or else by a model.

    Degrees of freedom come from `leverage` if that is given, and are `df` otherwise.
    """

    scores: np.ndarray | Outer | None = None
    """(unit, p, K), corrected for leverage."""
    covariance: np.ndarray | None = None
    """Of the summed scores, in blocks."""
    leverage: Leverage | None = None
    df: float = np.inf
    least: np.ndarray | None = None
    """A covariance of the summed scores that no sampling variance may fall below, in blocks."""
    pooled: float = 0.85
    """The share of the sandwich's overall size to which that floor is raised."""

    @cached_property
    def _full(self) -> np.ndarray:
        assert self.scores is not None
        return self.scores.expanded() if isinstance(self.scores, Outer) else self.scores

    @cached_property
    def _meat(self) -> np.ndarray:
        flat = self._full.reshape(len(self._full), -1)
        return (flat.T @ flat)[None]

    def sampling(self, smoother: Smoother, contrast: np.ndarray) -> np.ndarray:
        """(K, K) sampling covariance of one combination of the p curves."""
        gain = smoother.gain
        if smoother.draws is not None:
            influence = contrast @ smoother.draws
        elif self.scores is None:
            return contract(gain, contrast, self.covariance)
        elif isinstance(self.scores, Outer) and len(gain) > 1:
            influence = (self.scores.weights @ (contrast @ gain).T) * self.scores.values
        elif len(gain) == 1 and len(self._full) > 2 * gain.shape[-1]:
            return contract(gain, contrast, self._meat)
        else:
            influence = combine_rows(gain, contrast, self._full)
        return influence.T @ influence

    def pointwise(self, smoother: Smoother, rows: np.ndarray) -> np.ndarray:
        """(time, p, p) covariance of the curves at (time, K) basis `rows`, bias included."""
        gain, blocks = smoother.gain, smoother.bias @ smoother.bias.mT
        influence = smoother.draws
        if influence is None and self.scores is not None:
            influence = multiply(gain, self._full)
        if influence is None:
            blocks = blocks + gain @ self.covariance @ gain.mT
        covariance = pointwise_blocks(blocks, rows)
        if influence is not None:
            _, p, size = influence.shape
            # One curve at a time, since the joint covariance of many terms would not fit in memory.
            for a in range(p):
                part = rows @ (influence[:, a].T @ influence.reshape(len(influence), -1))
                covariance[:, a] += np.vecdot(part.reshape(-1, p, size), rows[:, None])
        return covariance

    def of(self, smoothers: list[Smoother], contrast: np.ndarray) -> list[Errors]:
        """The errors of one combination of the p curves, under each smoother."""
        pieces = [(contrast, 1.0)]
        centres, inflation, df = np.zeros(1), np.ones(1), np.array([self.df])
        if self.leverage is not None:
            captured, df, variance = self.leverage.calibrate(contrast)
            centres, inflation = self.leverage.centres, np.ones_like(captured)
            if self.covariance is None and captured.max() >= _LEAST_CAPTURED:
                inflation = 1 / np.maximum(captured, _LEAST_CAPTURED)
            elif captured.max() < _LEAST_CAPTURED:
                # One unit alone decides this contrast, so borrow the spread of all the others.
                columns = np.eye(len(contrast))
                others = [self.leverage.calibrate(column) for column in columns]
                df = np.max([other[1] for other in others], axis=0)
                if self.covariance is None:
                    expected = sum(np.median(share) * size for share, _, size in others)
                    pieces = [(column, variance / expected) for column in columns]
        coefficients = smoothers[0].coefficients
        rounding = _ROUNDING * np.abs(coefficients).max() * np.linalg.norm(contrast)
        errors = []
        for smoother in smoothers:
            sampling = np.sum([w * self.sampling(smoother, c) for c, w in pieces], axis=0)
            bias = contract(smoother.bias, contrast) + rounding**2 * np.eye(coefficients.shape[1])
            least = self.floor(smoother, contrast, sampling)
            errors.append(Errors(sampling, bias, centres, inflation, df, least))
        return errors

    def floor(
        self, smoother: Smoother, contrast: np.ndarray, sampling: np.ndarray
    ) -> np.ndarray | None:
        """The covariance from `least`, raised to most of the sandwich's overall size.

        Counts are skewed: where large ones happen to be absent, both an estimate and its
        sandwich are low. The variance pooled over time does not dip with them.
        """
        if self.least is None:
            return None
        least = contract(smoother.gain, contrast, self.least)
        return least * max(1.0, self.pooled * np.trace(sampling) / max(np.trace(least), 1e-300))
